"""Tells an image's format by its content, and reads its header."""

import io
import re
import struct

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

# Chosen here, not by `Image.open`, so that no other parser ever sees a stranger's bytes.
_READERS: list[tuple[bytes, type[ImageFile]]] = [
    (rb"\xff\xd8\xff", JpegImageFile),
    (rb"\x89PNG\r\n\x1a\n", PngImageFile),
    (rb"GIF8[79]a", GifImageFile),
    (rb"RIFF....WEBP", WebPImageFile),
    (rb"....ftyp(avi[fs]|(mif1|msf1)(....){1,8}avi[fs])", AvifImageFile),
    (rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", HeifImageFile),
]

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
    reader = next((reader for magic, reader in _READERS if re.match(magic, data, re.DOTALL)), None)
    if reader is None:
        cause = "it is not a JPEG, PNG, GIF, WebP, AVIF or HEIC image" if data else "it is empty"
        raise Unjudgeable(failures.UNSUPPORTED, cause)
    if reader is PngImageFile:
        return _open_png(data, max_pixels)
    image = reader(io.BytesIO(data))
    check_size(image.size, max_pixels)
    return image


def check_size(size: tuple[int, int], max_pixels: int) -> None:
    width, height = size
    if width * height > max_pixels:
        raise Unjudgeable(
            failures.TOO_MANY_PIXELS, f"{width:,} × {height:,} pixels is more than media.max_pixels ({max_pixels:,})"
        )
    # Only PNG can be longer. Its decoder's row pointers and the resampler's weights grow with the side alone.
    if max(size) > 65_535:
        raise Unjudgeable(failures.TOO_MANY_PIXELS, f"{width:,} × {height:,} pixels has a side longer than 65,535")


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What makes the image upright. Raises whatever the parser does on damaged EXIF."""
    # Parsed afresh: `getexif` returns nothing, and no error, once opening a JPEG has tripped over the block.
    exif = Image.Exif()
    exif.load(image.info.get("exif") or b"")
    return _TURNS.get(exif.get(ExifTags.Base.Orientation, 1))


def _open_png(data: bytes, max_pixels: int) -> ImageFile:
    # Opening an animated PNG already fills a canvas, so its size is checked first.
    chunk, width, height, depth = struct.unpack_from(">4sIIB", data, 12)
    if chunk == b"IHDR":
        check_size((width, height), max_pixels)
    image = PngImageFile(io.BytesIO(data))
    check_size(image.size, max_pixels)
    # Pillow scales these samples to 8 bits, but not the colour key that they are compared with.
    key = image.info.get("transparency")
    if key is not None and image.mode == "L" and depth in (2, 4) and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif key is not None and image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(sample >> 8 for sample in key)
    return image
