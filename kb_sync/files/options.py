"""What the user tells us about a file, and the rows that can't be used."""

import codecs
import csv
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from detector import jsontext
from detector.bytetext import check_encoding
from detector.errors import UsageError
from detector.messages import LABELS, Label

FIELDS = ("id", "text", "images", "videos", "context", "label", "author", "policy", "rule", "note", "reviewer", "time")
_ALIASES = {"image": "images", "video": "videos", "parent": "context"}

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
T = TypeVar("T")


@dataclass(frozen=True)
class FileOptions:
    """The values of `--map`, `--label`, `--images`, `--policy` and `--encoding`."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, Label] = field(default_factory=dict)
    images: Path | None = None
    policy: str | None = None
    encoding: str | None = None
    ignored: Collection[str] = ()
    """Columns that are no part of the post, whatever their names suggest: `--map ignore=COLUMN`."""

    def __post_init__(self) -> None:
        columns = {_ALIASES.get(key, key): name for key, name in self.columns.items()}
        object.__setattr__(self, "columns", columns)

    @classmethod
    def from_flags(
        cls,
        maps: list[str],
        labels: list[str],
        images: Path | None = None,
        policy: str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Reads the command line's flags, or raises UsageError."""
        if images is not None and not images.is_dir():
            raise UsageError(f"--images {images}: no such folder. Give the images' folder.")
        check_encoding(encoding)
        columns: dict[str, str] = {}
        ignored = []
        for flag in maps:
            name, _, column = map(str.strip, flag.partition("="))
            name = _ALIASES.get(name.lower(), name.lower())
            if name == "ignore" and column:
                ignored.append(column)
            elif name not in FIELDS or not column or columns.setdefault(name, column) != column:
                raise UsageError(f"--map {flag}: write FIELD=COLUMN, once for any of {', '.join(FIELDS)}.")
        meanings: dict[str, Any] = {}
        for flag in labels:
            word, equals, label = map(str.strip, flag.lower().rpartition("="))
            if label not in LABELS or not equals or meanings.setdefault(word, label) != label:
                raise UsageError(f"--label {flag}: write VALUE=harmful or VALUE=benign, once for each value.")
        return cls(columns, meanings, images, policy, encoding, tuple(ignored))


@dataclass(frozen=True)
class Reject:
    """A row that can't be used. `raw` is its fields, or its text where it couldn't be parsed."""

    number: int
    reason: str
    raw: Any

    @classmethod
    def undecodable(cls, number: int, raw: str, encoding: str) -> Self:
        reason = f"it has bytes that aren't {encoding}. Name its encoding with --encoding"
        return cls(number, reason, jsontext.well_formed(raw))


def usable(items: Iterable[T | Reject], on_reject: Callable[[Reject], None]) -> Iterator[T]:
    """Yields the items that aren't rejects, and reports the others."""
    for item in items:
        if isinstance(item, Reject):
            on_reject(item)
        else:
            yield item


def write_rejects(path: Path, rejects: Iterable[Reject]) -> None:
    """Writes `row`, `reason` and `original` as JSON Lines, or as CSV if the name ends in .csv."""
    rows = ({"row": each.number, "reason": each.reason, "original": each.raw} for each in rejects)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() != ".csv":
            path.write_bytes(b"".join(jsontext.dumps(row) + b"\n" for row in rows))
            return
        with path.open("wb") as file:
            write_table(file, ["row", "reason", "original"], rows)
    except OSError as error:
        raise UsageError(f"--rejects {path}: {error.strerror}. Give another path.") from None


def write_table(file: BinaryIO, headings: list[str], rows: Iterable[Mapping[str, object]]) -> None:
    """As CSV in which users' text stays text. Without the BOM, Excel reads UTF-8 as Windows-1252."""
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file, "backslashreplace"), quoting=csv.QUOTE_ALL)
    writer.writerow(headings)
    writer.writerows(map(_inert, row.values()) for row in rows)


def _inert(value: object) -> str:
    """The value as a cell. A leading apostrophe stops a spreadsheet from running it."""
    if value is None or isinstance(value, datetime):
        return jsontext.time_text(value) if value else ""
    cell = value if isinstance(value, str) else jsontext.dumps(value).decode()
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS)
    return "'" + cell if is_formula else cell
