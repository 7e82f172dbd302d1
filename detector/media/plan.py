"""What a post's files refer to, and what of it is within the limits, worked out before anything is fetched."""

import base64
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from detector.content import MAX_PICTURES
from detector.errors import Unjudgeable
from detector.jsontext import well_formed
from detector.media import failures
from detector.media.settings import MediaSettings
from detector.messages import Context, Post, Problem

_URL = re.compile(r"\s*https?://", re.IGNORECASE)
_DATA_URI = re.compile(r"\s*data:", re.IGNORECASE)
_OTHER_SCHEME = re.compile(r"\s*(file:|[a-z][a-z0-9+.-]{1,30}://)", re.IGNORECASE)
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")
_LONGEST_NAME = 400


def is_url(reference: str) -> bool:
    return _URL.match(reference) is not None


def describe(reference: str, folder: Path | None) -> str | None:
    """A name for messages. It leaves out a data URI's content and a URL's credentials, query and fragment."""
    if _DATA_URI.match(reference):
        return "a data URI"
    if is_url(reference):
        try:
            parts = urlsplit(reference.strip())
            _ = parts.port  # Raises if a password with a slash in it was taken for the port.
        except ValueError:
            return None
        name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    elif folder is not None and not _OTHER_SCHEME.match(reference):
        name = str(folder / reference)
    else:
        return None
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME // 2]}…{name[-_LONGEST_NAME // 2 :]}"
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in name)


def read(reference: str, folder: Path | None, max_bytes: int) -> bytes:
    """The bytes of a data URI or, given a folder, of a path. Call it off the event loop. Raises Unjudgeable."""
    if _DATA_URI.match(reference):
        return _read_data_uri(reference, max_bytes)
    if folder is None:
        raise Unjudgeable(
            failures.BAD_REFERENCE, "it is neither an http(s) URL nor a data URI; paths work only for posts in a file"
        )
    if _OTHER_SCHEME.match(reference) or not reference.strip():
        raise Unjudgeable(failures.BAD_REFERENCE, "it is not an http(s) URL, a data URI or a path")
    return _read_file(folder / reference, max_bytes)


def _read_data_uri(uri: str, max_bytes: int) -> bytes:
    # No spelling takes more than four characters a byte, so a longer one is refused before it is copied.
    if len(uri) > 4 * max_bytes + 1024:
        raise failures.too_many_bytes(max_bytes)
    header, comma, payload = uri.partition(",")
    if not comma:
        raise Unjudgeable(failures.BAD_REFERENCE, "it has no comma before its data")
    data = _unquote(well_formed(payload).encode())
    if header.rstrip().lower().endswith("base64"):
        letters = data.translate(_TO_STANDARD_BASE64, b" \t\r\n\f").rstrip(b"=")
        try:
            data = base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
        except ValueError:
            raise Unjudgeable(failures.BAD_REFERENCE, "its base64 is not valid") from None
    if len(data) > max_bytes:
        raise failures.too_many_bytes(max_bytes)
    return data


def _unquote(payload: bytes) -> bytes:
    # In pieces, as `unquote_to_bytes` holds about 50 bytes for each escape in what it is given.
    pieces, start = [], 0
    while start < len(payload):
        end = payload.find(b"%", start + 65_536)
        end = len(payload) if end < 0 else end
        pieces.append(unquote_to_bytes(payload[start:end]))
        start = end
    return b"".join(pieces)


def _read_file(path: Path, max_bytes: int) -> bytes:
    try:
        status = path.stat()
        # Opening a pipe or a device could block for ever.
        if not stat.S_ISREG(status.st_mode):
            raise Unjudgeable(failures.FILE_UNREADABLE, "it is not a regular file")
        if status.st_size > max_bytes:
            raise failures.too_many_bytes(max_bytes)
        with path.open("rb") as file:
            return file.read(status.st_size)
    except OSError as error:
        raise Unjudgeable(failures.FILE_UNREADABLE, f"the file can't be read ({error.strerror})") from None
    except ValueError:
        raise Unjudgeable(failures.BAD_REFERENCE, "it has characters that no path can have") from None


_MOST_DECODED = 4 * MAX_PICTURES
"""The pictures that a post's files may give together before they are cut down to MAX_PICTURES. It bounds memory."""


@dataclass(frozen=True)
class File:
    name: str
    """For messages, such as `image 2`."""
    reference: str
    is_video: bool = False


@dataclass(frozen=True)
class Part:
    """What one author wrote and attached."""

    text: str
    cuts: Sequence[Problem]
    """What was cut from the text."""
    files: Sequence[File]
    surplus: Sequence[File]
    """The files past the limits."""

    @property
    def surplus_problems(self) -> list[Problem]:
        if not self.surplus:
            return []
        files = [*self.files, *self.surplus]
        videos = sum(file.is_video for file in files)
        which = f"those after {self.files[-1].name}" if self.files else "them all"
        if videos:
            has = f"images: {len(files) - videos:,}, videos: {videos:,}"
            message = f"the post has too many files ({has}); media.max_images and max_videos left out {which}"
        else:
            message = f"the post has {len(files):,} images; media.max_images left out {which}"
        return [Problem(code=failures.TOO_MANY_IMAGES, message=message)]


@dataclass(frozen=True)
class OthersPart(Part):
    name: str
    entry: Context


def has_content(entry: Context) -> bool:
    return bool(entry.text.strip() or entry.images)


def split(post: Post, settings: MediaSettings) -> tuple[Part, list[OthersPart], list[Problem]]:
    """The author's part, those of its context, and what is in neither. The author's files are counted first."""
    problems = failures.left_out(post)
    room = min(settings.max_images, MAX_PICTURES)
    files = [*_files("image", post.images), *_files("video", post.videos)]
    count = min(room, len(post.images) + settings.max_videos)
    own = Part(*cut(post.text, settings.max_text_chars, "max_text_chars"), files[:count], files[count:])
    room -= len(own.files)

    # Lazily, as a post may have any number of entries.
    entries = ((number, entry) for number, entry in enumerate(post.context, 1) if has_content(entry) or entry.id)
    others = []
    for number, entry in islice(entries, settings.max_context):
        text, cuts = cut(entry.text, settings.max_context_chars, "max_context_chars")
        images = _files("image", entry.images)
        taken, surplus = images[:room], images[room:]
        others.append(OthersPart(text, cuts, taken, surplus, f"context {number} ({entry.relation})", entry))
        room -= len(taken)
    if next(entries, None):
        message = f"the context has {len(post.context):,} entries; media.max_context kept the first {len(others)}"
        problems.append(Problem(code=failures.TOO_MUCH_CONTEXT, message=message))
    return own, others, problems


def picture_limits(files: Sequence[File], settings: MediaSettings) -> tuple[int, int]:
    """The most pictures to decode from each image, and from each video."""
    most = _MOST_DECODED // max(1, len(files))
    return min(settings.max_frames, most), min(settings.max_video_frames, most)


def picture_share(counts: Sequence[int]) -> int:
    """The most pictures that a file may keep, given how many each has. What one doesn't need goes to the others."""
    shares = range(MAX_PICTURES, 0, -1)
    return next(share for share in shares if sum(min(count, share) for count in counts) <= MAX_PICTURES)


def _files(kind: str, references: Sequence[str]) -> list[File]:
    return [File(f"{kind} {number}", reference, kind == "video") for number, reference in enumerate(references, 1)]


def cut(text: str, limit: int, setting: str, name: str = "the text") -> tuple[str, list[Problem]]:
    if len(text) <= limit:
        return text, []
    message = f"{name} has {len(text):,} characters; media.{setting} cut it at {limit:,}"
    return text[:limit], [Problem(code=failures.TEXT_TOO_LONG, message=message)]
