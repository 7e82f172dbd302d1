"""From an image's bytes to the pictures that a person would see in it."""

import io
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile
from pillow_heif import HeifImageFile

from detector.errors import Unjudgeable
from detector.media import failures, files, pixels
from detector.media.files import Seen
from detector.media.scenes import SKETCH_SIDE, SURE_SECONDS, Frame, FrameChooser
from detector.media.settings import MediaSettings
from detector.messages import Problem

_PARSERS: dict[str, Callable[[io.BytesIO], ImageFile]] = {
    "jpeg": JpegImageFile,
    "png": PngImageFile,
    "webp": WebPImageFile,
    "avif": AvifImageFile,
    "heic": HeifImageFile,
}
"""Chosen here, not by `Image.open`, so that no other parser ever sees a stranger's bytes."""
_MAX_JPEG_SCANS = 100
"""Encoders write about ten. Each takes a pass over the whole image, however few bytes it has."""
_JPEG_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e][\x01-\x04]")
_SHORTEST_MS, _DEFAULT_MS = 10, 100
"""Browsers show a frame for the second of these if it asks for no more than the first."""
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What makes an image upright, by its EXIF orientation."""


def decode(data: bytes, settings: MediaSettings, most: int) -> Seen:
    """Gives at most `most` pictures, and never raises for a bad image. Call it off the event loop."""
    seen = _Decoder(data, settings, most).decode()
    if seen.problem and seen.problem.code == failures.DAMAGED and _is_jpeg_with_every_scan(data):
        # A JPEG lacks only its end marker if no pixel depends on what is put before that marker.
        ended, padded = (_Decoder(each, settings, most).decode() for each in _jpeg_endings(data))
        if ended == padded and not ended.problem:
            return ended
    return seen


class _Decoder:
    def __init__(self, data: bytes, settings: MediaSettings, most: int) -> None:
        self._data, self._settings, self._most = data, settings, most
        self._seen = Seen()

    def decode(self) -> Seen:
        try:
            with _open(self._data, self._settings.max_pixels) as image:
                if getattr(image, "is_animated", False):
                    self._see_animation(image)
                else:
                    self._see_still(image)
        except Exception as error:  # On damaged files the parsers raise anything from SyntaxError to struct.error.
            self._seen.problem = _problem(error)
        return self._seen

    def _see_still(self, image: ImageFile) -> None:
        side = self._settings.longest_side
        scale = side / max(image.size)
        is_large_jpeg = image.format == "JPEG" and pixels.may_need_close_ups(image.size, side)
        # With one view it can be decoded small. A grey copy and a smaller one in colour tell, in far less memory.
        if is_large_jpeg and self._jpeg_has_one_view("L", 1) and self._jpeg_has_one_view("RGB", 2 * scale):
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            image.load()
            small = pixels.turned(pixels.shrink(image, side), self._upright_turn(image))
            self._seen.pictures = [pixels.encode_picture(small)]
            return
        image.load()
        still = pixels.turned(image, self._upright_turn(image))
        boxes = pixels.views(still, side)
        pictures = pixels.draw(still, boxes[: self._most], side)
        self._seen.pictures = pictures[: self._most]
        if (needed := len(pictures) + len(boxes[self._most :])) > self._most:
            self._note_lack_of_room(f"it takes {needed} pictures to be readable")

    def _jpeg_has_one_view(self, mode: str, scale: float) -> bool:
        """As a copy in that mode tells, decoded at that scale or more."""
        with _open(self._data, self._settings.max_pixels) as image:
            image.draft(mode, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            return len(pixels.views(image, self._settings.longest_side)) == 1

    def _see_animation(self, image: ImageFile) -> None:
        chooser = FrameChooser(self._most, self._settings.longest_side)
        turn = self._upright_turn(image)
        showing: Frame | None = None
        for _ in self._load_frames(image):
            if showing:
                chooser.add(showing)
            showing = _frame(image, turn)
        if showing:
            chooser.add(replace(showing, seconds=SURE_SECONDS))
        self._seen.pictures = chooser.pictures
        if chooser.overflowed:
            self._note_lack_of_room("some of its frames were left out")

    def _load_frames(self, image: ImageFile) -> Iterator[None]:
        """Puts each frame in `image` in turn. It stops at a bad one, as those before it are still worth judging."""
        settings, scanned_pixels = self._settings, 0
        try:
            for index in count():
                if not _seek(image, index):
                    return
                _check_size(image.size, settings.max_pixels)
                scanned_pixels += image.width * image.height
                if index >= settings.max_scanned_frames:
                    raise _too_long(f"media.max_scanned_frames ({settings.max_scanned_frames:,})")
                if index > 0 and scanned_pixels > settings.max_scanned_pixels:
                    raise _too_long(f"media.max_scanned_pixels ({settings.max_scanned_pixels:,})")
                image.load()
                yield
        except Exception as error:
            problem = _problem(error)
            self._seen.note(problem.code, f"from frame {index + 1:,} on, {problem.message}")

    def _upright_turn(self, image: ImageFile) -> Image.Transpose | None:
        try:
            # Parsed afresh: `getexif` returns nothing, and no error, once opening a JPEG has tripped over the block.
            exif = Image.Exif()
            exif.load(image.info.get("exif") or b"")
            return _TURNS.get(exif.get(ExifTags.Base.Orientation, 1))
        except Exception:  # Whatever is wrong with the metadata, every pixel is still shown.
            self._seen.warnings.append("its EXIF data is damaged, so it is taken as stored and may not be upright")
            return None

    def _note_lack_of_room(self, cause: str) -> None:
        message = f"{cause}, and media.max_frames and the post's other files leave it room for {self._most}"
        self._seen.note(failures.TOO_MANY_PICTURES, message)


def _open(data: bytes, max_pixels: int) -> ImageFile:
    """The image with no pixel decoded yet. Raises Unjudgeable, or whatever the parser does on a damaged header."""
    name = files.format_of(data)
    if name in files.VIDEOS:
        raise Unjudgeable(failures.UNSUPPORTED, "it is a video, which belongs in the post's `videos`")
    if not files.is_image(data):
        cause = "it is not a JPEG, PNG, GIF, WebP, AVIF or HEIC image" if data else "it is empty"
        raise Unjudgeable(failures.UNSUPPORTED, cause)
    if name == "jpeg" and any(islice(_JPEG_SCAN.finditer(data), _MAX_JPEG_SCANS, None)):
        raise Unjudgeable(failures.UNSUPPORTED, f"it is a JPEG with more than {_MAX_JPEG_SCANS} scans")
    image = _BoundedGif(data, max_pixels) if name == "gif" else _PARSERS[name](io.BytesIO(data))
    if name == "png" and image.info.get("transparency") is not None:
        _scale_colour_key(image, depth=data[24])
    _check_size(image.size, max_pixels)
    return image


def _check_size(size: tuple[int, int], max_pixels: int) -> None:
    width, height = size
    shape = f"{width:,} × {height:,} pixels"
    if width * height > max_pixels:
        raise Unjudgeable(failures.TOO_MANY_PIXELS, f"{shape} is more than media.max_pixels ({max_pixels:,})")
    if max(size) > 65_535:  # A decoder's row pointers and the resampler's weights grow with the side alone.
        raise Unjudgeable(failures.TOO_MANY_PIXELS, f"{shape} has a side longer than 65,535")


class _BoundedGif(GifImageFile):
    """A GIF frame may enlarge the canvas, and Pillow fills that much memory before `seek` returns."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        super().__init__(io.BytesIO(data))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_size":
            _check_size(value, self._max_pixels)
        super().__setattr__(name, value)


def _scale_colour_key(png: ImageFile, depth: int) -> None:
    """Pillow scales these samples to 8 bits, but not the colour key that they are compared with."""
    key = png.info["transparency"]
    if png.mode == "L" and depth in (2, 4) and key < 2**depth:
        png.info["transparency"] = key * 255 // (2**depth - 1)
    elif png.mode == "RGB" and depth == 16:
        png.info["transparency"] = tuple(sample >> 8 for sample in key)


def _is_jpeg_with_every_scan(data: bytes) -> bool:
    """False for a progressive one in which the scan for some coefficient's last bit hasn't begun."""
    if files.format_of(data) != "jpeg":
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


def _jpeg_endings(data: bytes) -> Iterator[bytes]:
    """The file with an end marker, and with made-up data before that, which shows wherever its last scan was cut."""
    body, end, filler = data.removesuffix(b"\xff"), b"\xff\xd9", bytes(range(255))
    yield body + end
    restarts = sum(body.count(bytes([0xFF, 0xD0 + number]), body.rfind(b"\xff\xda")) for number in range(8))
    yield body + filler + bytes([0xFF, 0xD0 + restarts % 8]) + filler + end


def _seek(image: ImageFile, index: int) -> bool:
    try:
        image.seek(index)
    except EOFError:
        # A GIF just ends. The other formats declare how many frames they have.
        if image.format != "GIF" and index < getattr(image, "n_frames", 0):
            raise
        return False
    return True


def _frame(image: ImageFile, turn: Image.Transpose | None) -> Frame:
    still = pixels.turned(pixels.shrink(image, max(image.size)), turn)
    small = still.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BOX)
    planes = [*pixels.opaque(small).convert("YCbCr").split(), small.convert("RGBA").getchannel("A")]
    milliseconds = image.info.get("duration") or 0
    seconds = (milliseconds if milliseconds > _SHORTEST_MS else _DEFAULT_MS) / 1000
    if image.format == "HEIF":  # Its images are an album, and each can be looked at for any time.
        seconds = SURE_SECONDS
    return Frame(np.array(planes, np.int16), seconds, lambda: still)


def _too_long(limit: str) -> Unjudgeable:
    return Unjudgeable(failures.ANIMATION_TOO_LONG, f"the animation is past {limit}")


def _problem(error: Exception) -> Problem:
    if isinstance(error, Unjudgeable):
        return Problem.of(error)
    if isinstance(error, Image.DecompressionBombError):
        return Problem(code=failures.TOO_MANY_PIXELS, message="it has more pixels than media.max_pixels")
    cause = " ".join(str(error).split())[:200] or type(error).__name__
    return Problem(code=failures.DAMAGED, message=f"it is damaged or cut short ({cause})")
