"""What a file's cells hold: images and videos, ids, context and times, however they are spelled."""

import ast
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

from dateutil import parser

from detector import jsontext
from detector.content import digest
from detector.errors import BadInput
from detector.messages import Post
from detector.post_fields import MAX_CONTEXT_ENTRIES

_AFTER_IMAGE_NAME = re.compile(r"(?i)(\.(?:jpe?g|png|gif|webp|avif|heic|bmp|tiff?|mp4|m4v|mov|webm))\s*[,;|]\s*")
_BEFORE_ADDRESS = re.compile(r"(?i)[\s|](?=https?://|data:)|[,;](?=https?://)")

_MAX_LITERAL_CHARS = 100_000


_DAY_AND_MONTH = re.compile(r"\s*(\d{1,2})([/.-])(\d{1,2})\2\d")
_YEAR_AND_CLOCK = re.compile(r"\d{4}.{1,20}\d:\d\d")
# A spreadsheet's count of days, for the years 2009 to 2064.
_SERIAL = re.compile(r"[45]\d{4}([.,]\d+)?")
_SERIAL_START = datetime(1899, 12, 30, tzinfo=UTC)


def is_address(image: str) -> bool:
    """Whether this is a URL or a data URI, and so no path."""
    return bool(re.match(r"\s*(?:data:|[a-z][a-z0-9+.-]+://)", image, re.IGNORECASE))


def images_in_cell(cell: str) -> list[str]:
    """One image, a list in brackets, or several with a line break, `,`, `;` or `|` between."""
    cell = cell.strip()
    if cell.startswith("[") and cell.endswith("]"):
        # pandas writes a list with single quotes.
        for spelling in (cell, cell.replace("'", '"')):
            with suppress(BadInput):
                return [str(image) for image in jsontext.loads(spelling)]
    parts = _BEFORE_ADDRESS.split(cell) if is_address(cell) else _AFTER_IMAGE_NAME.sub("\\1\n", cell).split("\n")
    return [name for part in parts if (name := part.strip(" \t\r\n,;|"))]


def locate(image: str, folder: Path, *, by_name: bool) -> str:
    """The path that `folder` has, or else as written. `by_name` also tries the name alone."""
    spellings = [image, image.replace("\\", "/"), PureWindowsPath(image).name if by_name else image]
    # Unlike Path.is_file, this never raises on a name that is too long.
    found = (spelling for spelling in spellings if os.path.isfile(folder / spelling))
    return image if is_address(image) else next(found, image)


def read_id(value: object, *, in_table: bool) -> object:
    """Reads `12.0` as `12`. Raises BadInput for no id, or one that may have lost digits."""
    if isinstance(value, float):
        value = f"{value:.15g}"  # Beyond the 15 digits that a float keeps, this gives an exponent.
    elif value is not None and not in_table:
        return value
    cell = str(value or "").strip()
    if not cell:
        raise BadInput("it has no id, and other rows have one. Fill it in")
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", cell):
        raise BadInput(f"the id {cell} was rounded as a number. Export the column as text")
    return re.sub(r"^(\d+)[.,]00?$", r"\1", cell)


def make_id(post: Post, first_use: dict[str, str]) -> str:
    """The image's file name, or else a digest. `first_use` remembers the names given out."""
    context = [entry.to_json() for entry in post.context]
    content = digest(post.text, *post.images, *post.videos, *context)[:16]
    if not post.images or is_address(post.images[0]):
        return content
    name = PureWindowsPath(post.images[0]).name[:200] or content
    # One template under two captions is two posts, and the second is no edit of the first.
    return name if first_use.setdefault(name, content) == content else f"{name}-{content}"


def read_context(value: object) -> list[dict[str, Any]]:
    """The entries of `Post.context`, from a parent's text, an entry or a list of those. Raises BadInput."""
    if isinstance(value, str):
        value = _unpacked(value)
    items = value if isinstance(value, list) else [value]
    # One more than a post takes, so that it can tell that some are left out.
    return list(islice(filter(None, map(_entry, items)), MAX_CONTEXT_ENTRIES + 1))


class TimeColumn:
    """One date with a day past 12 tells how the others are written."""

    def __init__(self, cells: Iterable[str]) -> None:
        dates = filter(None, map(_DAY_AND_MONTH.match, cells))
        self._day_first = {int(date[1]) > 12 for date in dates if max(int(date[1]), int(date[3])) > 12}

    def fits(self, text: str) -> bool:
        """Whether it is a time, if perhaps an unclear one."""
        with suppress(BadInput):
            return bool(_DAY_AND_MONTH.match(text) or _YEAR_AND_CLOCK.search(text) or self.read(text))
        return False

    def read(self, text: str) -> datetime:
        """A time with no zone is UTC. A long number counts seconds, or milliseconds, since 1970."""
        date = _DAY_AND_MONTH.match(text)
        day_first = bool(date) and (self._day_first == {True} or "." in text[:3])
        if date and not day_first and len(self._day_first) != 1 and int(date[1]) != int(date[3]):
            raise BadInput(f"the time {text[:40]!r} may have the day or the month first. Write it as 2026-01-31")
        if _SERIAL.fullmatch(text):
            return _SERIAL_START + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        with suppress(ValueError, OverflowError):
            if re.fullmatch(r"\d{9,13}(\.\d+)?", text):
                return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
            # dateutil takes `GMT+1` for an hour behind, as POSIX does. JavaScript and people mean ahead.
            plain = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)$", "", text[:200])
            time = parser.parse(plain, dayfirst=day_first, default=datetime(1, 1, 1, tzinfo=UTC), tzinfos=_offset)
            if time.year > 1970:
                return time.astimezone(UTC)
        raise BadInput(f"the time {text[:40]!r} isn't a date. Write it as 2026-01-31 or 2026-01-31T12:00Z")


def _unpacked(cell: str) -> object:
    """The entries that a cell spells as JSON, or as pandas writes them. Any other, such as `[deleted]`, is text."""
    spelling = cell.strip()
    if spelling != "[]" and not spelling.removeprefix("[").lstrip().startswith(('{"', "{'")):
        return cell
    with suppress(BadInput):
        return jsontext.loads(spelling)
    if len(spelling) <= _MAX_LITERAL_CHARS:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(spelling)
    return cell


def _entry(item: object) -> dict[str, Any] | None:
    if isinstance(item, str):
        return {"text": item} if item.strip() else None
    if item is None or item == {}:
        return None
    if not isinstance(item, dict) or not item.keys() & {"text", "images", "videos", "id"}:
        raise BadInput("its context must be the parent's text, or objects with `text`, `images` or `id`")
    entry = {str(name): field for name, field in item.items()}
    is_filled = any(field for name, field in entry.items() if name != "relation")
    return entry if is_filled or entry.get("id") is not None else None


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:
        raise BadInput(f"the time zone {zone} is unclear. Write its offset, as in 2026-01-31T12:00-05:00")
    return seconds or 0
