"""Tells a file's format by its content, and reads an image's header."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from PIL import ExifTags, Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile
from pillow_heif import HeifImageFile

from detector.errors import Unjudgeable
from detector.media import failures

MAX_JPEG_SCANS = 100
"""Encoders write about ten. Each takes a pass over the whole image, however few bytes it has."""

_IMAGES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "avif": rb"....ftyp(avi[fs]|(mif1|msf1)(....){1,8}avi[fs])",
    "heic": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
}
_VIDEOS = {"mov": rb"....(ftyp|moov|mdat|wide|free|skip)", "matroska": rb"\x1a\x45\xdf\xa3"}
_PLAYLIST = rb".{0,3}#EXTM3U|.{0,1000}<MPD"
"""HLS and DASH."""

_FILE_TYPE_BOX = re.compile(rb"\0\0\0[\x10-\xff]ftyp")
"""The start of an MP4 or MOV."""
_MOVIE_BOX = re.compile(rb"moov\0\0\0[\x6c\x78]mvhd")

_JPEG_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e][\x01-\x04]")

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_image(data: bytes, max_pixels: int) -> ImageFile:
    """The image with no pixel decoded yet. Raises Unjudgeable, or whatever the parser does on a damaged header."""
    # Chosen here, not by `Image.open`, so that no other parser ever sees a stranger's bytes.
    image: ImageFile
    match _format(data):
        case "jpeg":
            image = _open_jpeg(data)
        case "png":
            image = _open_png(data)
        case "gif":
            image = _BoundedGif(data, max_pixels)
        case "webp":
            image = WebPImageFile(io.BytesIO(data))
        case "avif":
            image = AvifImageFile(io.BytesIO(data))
        case "heic":
            image = HeifImageFile(io.BytesIO(data))
        case "mov" | "matroska":
            raise Unjudgeable(failures.UNSUPPORTED, "it is a video, which belongs in the post's `videos`")
        case _:
            cause = "it is not a JPEG, PNG, GIF, WebP, AVIF or HEIC image" if data else "it is empty"
            raise Unjudgeable(failures.UNSUPPORTED, cause)
    check_size(image.size, max_pixels)
    return image


def is_image(data: bytes) -> bool:
    return _format(data) in _IMAGES


def clips_in(image: bytes) -> Iterator[bytes]:
    """The videos that an image file carries, as a motion photo does.

    Google and Samsung append one to a JPEG, or box it in a HEIC. Their metadata differs by maker and by year, so
    the clip is found by its own header. A HEIC image sequence is itself a video.
    """
    if not is_image(image):
        return
    start = None
    for header in _FILE_TYPE_BOX.finditer(image, 1):
        if _format(image[header.start() : header.start() + 256]) == "mov":
            if start:
                yield image[start : header.start()]
            start = header.start()
    if start:
        yield image[start:]
    elif _format(image) == "heic" and _MOVIE_BOX.search(image):
        yield image[:8] + b"isom" + image[12:]  # With its own brand it would be taken for an image again.


def video_demuxer(data: bytes) -> str:
    """FFmpeg's name for the reader of this video. Raises Unjudgeable."""
    name = _format(data)
    if name in _VIDEOS:
        return name
    if name == "playlist":
        raise Unjudgeable(failures.LEFT_OUT, "it is a stream's playlist, and only whole files are fetched")
    raise Unjudgeable(failures.VIDEO_UNSUPPORTED, "it is not an MP4, MOV or WebM video" if data else "it is empty")


def _format(data: bytes) -> str:
    starts = {**_IMAGES, **_VIDEOS, "playlist": _PLAYLIST}
    return next((name for name, start in starts.items() if re.match(start, data, re.DOTALL)), "")


def is_jpeg_with_every_scan(data: bytes) -> bool:
    """False for a progressive one in which the scan for some coefficient's last bit hasn't begun."""
    if _format(data) != "jpeg":
        return False
    finished: dict[int, set[int]] = {}
    for scan in _JPEG_SCAN.finditer(data):
        count = scan[0][-1]
        # ITU T.81, B.2.3: two bytes for each component, the range of coefficients, and the range of their bits.
        *components, first, last, bits = data[scan.end() : scan.end() + 2 * count + 3].ljust(2 * count + 3, b"\1")
        if (first, last) != (0, 63):  # That is a sequential scan, perhaps an embedded thumbnail's.
            for component in components[::2]:
                finished.setdefault(component, set()).update(range(first, last + 1) if bits % 16 == 0 else ())
    return all(len(coefficients) == 64 for coefficients in finished.values())


def jpeg_endings(data: bytes) -> Iterator[bytes]:
    """The file with an end marker, and with made-up data before that, which shows wherever its last scan was cut."""
    body, end, filler = data.removesuffix(b"\xff"), b"\xff\xd9", bytes(range(255))
    yield body + end
    restarts = sum(body.count(bytes([0xFF, 0xD0 + number]), body.rfind(b"\xff\xda")) for number in range(8))
    yield body + filler + bytes([0xFF, 0xD0 + restarts % 8]) + filler + end


def check_size(size: tuple[int, int], max_pixels: int) -> None:
    width, height = size
    if width * height > max_pixels:
        raise Unjudgeable(
            failures.TOO_MANY_PIXELS, f"{width:,} × {height:,} pixels is more than media.max_pixels ({max_pixels:,})"
        )
    # A decoder's row pointers and the resampler's weights grow with the side alone.
    if max(size) > 65_535:
        raise Unjudgeable(failures.TOO_MANY_PIXELS, f"{width:,} × {height:,} pixels has a side longer than 65,535")


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What makes the image upright. Raises whatever the parser does on damaged EXIF."""
    # Parsed afresh: `getexif` returns nothing, and no error, once opening a JPEG has tripped over the block.
    exif = Image.Exif()
    exif.load(image.info.get("exif") or b"")
    return _TURNS.get(exif.get(ExifTags.Base.Orientation, 1))


class _BoundedGif(GifImageFile):
    """A GIF frame may enlarge the canvas, and Pillow fills that much memory before `seek` returns."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        super().__init__(io.BytesIO(data))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_size":
            check_size(value, self._max_pixels)
        super().__setattr__(name, value)


def _open_jpeg(data: bytes) -> ImageFile:
    if any(islice(_JPEG_SCAN.finditer(data), MAX_JPEG_SCANS, None)):
        raise Unjudgeable(failures.UNSUPPORTED, f"it is a JPEG with more than {MAX_JPEG_SCANS} scans")
    return JpegImageFile(io.BytesIO(data))


def _open_png(data: bytes) -> ImageFile:
    image = PngImageFile(io.BytesIO(data))
    depth = data[24]
    # Pillow scales these samples to 8 bits, but not the colour key that they are compared with.
    key = image.info.get("transparency")
    if key is not None and image.mode == "L" and depth in (2, 4) and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif key is not None and image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(sample >> 8 for sample in key)
    return image
