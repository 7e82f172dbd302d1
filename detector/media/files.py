"""One file of a post: what its reference names, which format its bytes have, and what was seen in it."""

import base64
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import numpy as np
from numpy.typing import NDArray

from detector.content import Picture
from detector.errors import Unjudgeable
from detector.jsontext import well_formed
from detector.media import failures
from detector.messages import Problem

SAMPLE_RATE = 16_000
Sound = NDArray[np.float32]
"""One channel at SAMPLE_RATE, from -1 to 1."""

_URL = re.compile(r"\s*https?://", re.IGNORECASE)
_DATA_URI = re.compile(r"\s*data:", re.IGNORECASE)
_OTHER_SCHEME = re.compile(r"\s*(file:|[a-z][a-z0-9+.-]{1,30}://)", re.IGNORECASE)
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")
_LONGEST_NAME = 400

_IMAGES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "avif": rb"....ftyp(avi[fs]|(mif1|msf1)(....){1,8}avi[fs])",
    "heic": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
}
VIDEOS = {"mov": rb"....(ftyp|moov|mdat|wide|free|skip)", "matroska": rb"\x1a\x45\xdf\xa3", "ogg": rb"OggS"}
_FORMATS = {**_IMAGES, **VIDEOS, "playlist": rb".{0,3}#EXTM3U|.{0,1000}<MPD"}
"""How each starts. The playlists are HLS and DASH."""
_FILE_TYPE_BOX = re.compile(rb"\0\0\0[\x10-\xff]ftyp")
"""The start of an MP4 or MOV."""
_MOVIE_BOX = re.compile(rb"moov\0\0\0[\x6c\x78]mvhd")


@dataclass
class Seen:
    """What one file gave. It may have both pictures and a problem."""

    source: str = ""
    """A digest of its bytes, or of its reference if they couldn't be had."""
    pictures: list[Picture] = field(default_factory=list)
    problem: Problem | None = None
    warnings: list[str] = field(default_factory=list)
    speech: str = ""

    def note(self, code: str, message: str) -> None:
        """Only a file's first problem is kept."""
        self.problem = self.problem or Problem(code=code, message=message)

    def add(self, later: "Seen") -> None:
        """Takes in a later part of the same file."""
        self.pictures += later.pictures
        self.problem = self.problem or later.problem
        self.speech = "\n".join(filter(None, [self.speech, later.speech]))


@dataclass
class Recording(Seen):
    """What a video's decoder gave. Its `speech` holds only the subtitles."""

    sounds: list[Sound] = field(default_factory=list)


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
        message = "it is neither an http(s) URL nor a data URI; paths work only for posts in a file"
        raise Unjudgeable(failures.BAD_REFERENCE, message)
    if _OTHER_SCHEME.match(reference) or not reference.strip():
        raise Unjudgeable(failures.BAD_REFERENCE, "it is not an http(s) URL, a data URI or a path")
    return _read_file(folder / reference, max_bytes)


def format_of(data: bytes) -> str:
    """Told by content. Empty if it is none that patmd knows."""
    return next((name for name, start in _FORMATS.items() if re.match(start, data, re.DOTALL)), "")


def is_image(data: bytes) -> bool:
    return format_of(data) in _IMAGES


def video_demuxer(data: bytes) -> str:
    """FFmpeg's name for the reader of this video. Raises Unjudgeable."""
    name = format_of(data)
    if name in VIDEOS:
        return name
    if name == "playlist":
        raise Unjudgeable(failures.LEFT_OUT, "it is a stream's playlist, and only whole files are fetched")
    raise Unjudgeable(failures.VIDEO_UNSUPPORTED, "it is not MP4, MOV, WebM or Ogg" if data else "it is empty")


def clips_in(image: bytes) -> Iterator[bytes]:
    """The videos that an image file carries, as a motion photo does.

    Google and Samsung append one to a JPEG, or box it in a HEIC. Their metadata differs by maker and by year, so
    the clip is found by its own header. A HEIC image sequence is itself a video.
    """
    if not is_image(image):
        return
    start = None
    for header in _FILE_TYPE_BOX.finditer(image, 1):
        if format_of(image[header.start() : header.start() + 256]) == "mov":
            if start:
                yield image[start : header.start()]
            start = header.start()
    if start:
        yield image[start:]
    elif format_of(image) == "heic" and _MOVIE_BOX.search(image):
        yield image[:8] + b"isom" + image[12:]  # With its own brand it would be taken for an image again.


def _read_data_uri(uri: str, max_bytes: int) -> bytes:
    # No spelling takes more than four characters a byte, so a longer one is refused before it is copied.
    failures.check_bytes((len(uri) - 1024) // 4, max_bytes)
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
    failures.check_bytes(len(data), max_bytes)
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
        failures.check_bytes(status.st_size, max_bytes)
        with path.open("rb") as file:
            return file.read(status.st_size)
    except OSError as error:
        raise Unjudgeable(failures.FILE_UNREADABLE, f"the file can't be read ({error.strerror})") from None
    except ValueError:
        raise Unjudgeable(failures.BAD_REFERENCE, "it has characters that no path can have") from None
