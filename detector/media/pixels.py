"""From decoded pixels to the pictures that a model takes: opaque, of a moderate size, and still readable.

A long image is shown in parts. Small print that shrinking would blur is shown again in close-ups.
"""

import io
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from detector.content import Picture

Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""

_MID_GREY = 128
_BACKDROPS = (_MID_GREY, 192, 64)
_SAME_TONE = 24
"""A colour this near the backdrop's doesn't show against it. None is so near two backdrops."""
_LEAST_OUTLINE = 24
"""A short word in small print has more pixels of outline than this."""
_MIN_SIDE = 64
"""Some models' processors fail on tiny images and on aspect ratios above 200 (vllm#15080)."""
_STRIP_PIXELS = 2_000_000

_LONG_ASPECT = 3
"""A longer image is cut into parts. A phone's screenshot is about 2.2 to 1."""
_OVERLAP = 0.05
"""Of a view's side, so that each line of text is whole in one view."""
_HARMLESS_SHRINK = 1.5
"""Shrinking by this much leaves a screen's smallest print, of 12 pixels, readable."""

_BLOCK = 12
"""Print is looked for in squares of this many pixels of the shrunk picture: a few letters that are hard to read."""
_LEAST_CONTRAST = 8
"""The standard deviation of a block with something written in it, out of 255."""
_BLURRED = 0.8
"""Letters that are shrunk to under about 10 pixels keep less than this share of their contrast."""
_PAPER_TONES, _PAPER_SHARE = 0.15, 0.5
"""Paper is half of a block or more, and strays at most that share as far as the ink. Grass and gravel have none."""


def encode_picture(image: Image.Image, *, lossless: bool = False) -> Picture:
    """The image as models get it: opaque RGB, padded if tiny or thin, with no metadata. JPEG, or PNG if lossless."""
    # Always a new canvas, which leaves behind the comments and profiles that Pillow would save with the original.
    canvas = Image.new("RGB", (max(image.width, _MIN_SIDE), max(image.height, _MIN_SIDE)), (_MID_GREY,) * 3)
    canvas.paste(opaque(image), ((canvas.width - image.width) // 2, (canvas.height - image.height) // 2))
    buffer = io.BytesIO()
    if lossless:
        canvas.save(buffer, "PNG", compress_level=3)
    else:
        canvas.save(buffer, "JPEG", quality=90, subsampling=0)  # Subsampled chroma smears small coloured text.
    return Picture(buffer.getvalue())


def shrink(image: Image.Image, longest_side: int) -> Image.Image:
    """A copy in RGB or RGBA, never larger than the original.

    `Image.thumbnail` won't do: for HEIC it decodes the embedded thumbnail, which may show something else.
    """
    scale = longest_side / max(image.size)
    if scale >= 1:
        return _eight_bit(image)
    factor = max(image.size) // longest_side
    reduced = _reduce(image, factor) if factor > 1 else _eight_bit(image)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return reduced.resize(size, Image.Resampling.LANCZOS)


def opaque(image: Image.Image, backdrop: int = _MID_GREY) -> Image.Image:
    """A copy in RGB, at full size. What is transparent lies on a grey against which both black and white show."""
    copy = _eight_bit(image)
    if copy.mode == "RGB":
        return copy
    flat = Image.new("RGB", copy.size, (backdrop,) * 3)
    flat.paste(copy, mask=copy)
    return flat


def turned(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    return image if turn is None else image.transpose(turn)


def views(image: Image.Image, longest_side: int) -> list[Box]:
    """The parts in reading order, then the close-ups. An ordinary photo has one view, which is all of it."""
    short, long = sorted(image.size)
    part_side = long if long <= _LONG_ASPECT * short else max(longest_side, 2 * short)
    parts = _grid(image.size, part_side)
    _, _, width, height = parts[0]
    shrink = max(width, height) / longest_side
    if shrink <= _HARMLESS_SHRINK:
        return parts
    close_ups = _grid(image.size, int(longest_side * _HARMLESS_SHRINK))
    return parts + [box for box in close_ups if _has_small_print(image.crop(box), round(shrink))]


def may_need_close_ups(size: tuple[int, int], longest_side: int) -> bool:
    return max(size) > longest_side * _HARMLESS_SHRINK


def loses_print(picture: Picture, longest_side: int) -> bool:
    """Whether the picture has print that shrinking it to that size would blur."""
    image = picture.open()
    shrink = max(image.size) / longest_side
    return shrink > _HARMLESS_SHRINK and _has_small_print(image, round(shrink))


def draw(image: Image.Image, boxes: Iterable[Box], longest_side: int) -> list[Picture]:
    """A picture for each box, or two if it is transparent and no one backdrop shows all of it."""
    whole = (0, 0, *image.size)
    crops = (image if box == whole else image.crop(box) for box in boxes)  # Cropping copies, even all of an image.
    shrunk = (shrink(crop, longest_side) for crop in crops)
    return [encode_picture(opaque(view, backdrop)) for view in shrunk for backdrop in _backdrops(view)]


def _eight_bit(image: Image.Image) -> Image.Image:
    if not image.mode.startswith("I"):
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    # `convert` clips 16-bit grey at 255, which leaves it white.
    samples = np.asarray(image)
    scaled = Image.fromarray((samples >> 8).astype(np.uint8)).convert("RGB")
    if "transparency" in image.info:
        scaled.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return scaled


def _reduce(image: Image.Image, factor: int) -> Image.Image:
    # In strips, since converting a 70-megapixel image whole takes two more copies of 280 MB.
    size = math.ceil(image.width / factor), math.ceil(image.height / factor)
    reduced = Image.new("RGBA" if image.has_transparency_data else "RGB", size)
    rows = factor * max(1, _STRIP_PIXELS // (image.width * factor))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        reduced.paste(_eight_bit(strip).reduce(factor), (0, top // factor))
    return reduced


def _backdrops(image: Image.Image) -> list[int]:
    """A grey that hides nothing, or else the two that hide least. A shape is hidden if its outline is."""
    if image.mode == "RGB":
        return [_MID_GREY]
    red, green, blue, alpha = map(np.asarray, image.split())
    darkest, lightest = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    is_drawn = alpha > _SAME_TONE
    is_outline = is_drawn & _is_near(alpha < alpha.max() / 2)
    area, hidden = {}, {}
    for tone in _BACKDROPS:
        contrast = np.maximum(lightest.astype(np.int32) - tone, tone - darkest.astype(np.int32))
        blends, shows = is_drawn & (contrast <= _SAME_TONE), contrast * alpha > _SAME_TONE * 255
        area[tone] = np.count_nonzero(blends)
        hidden[tone] = np.count_nonzero(is_outline & blends & ~_is_near(shows))
    clear = [tone for tone in _BACKDROPS if hidden[tone] < _LEAST_OUTLINE]
    if _MID_GREY in clear and area[_MID_GREY] <= np.count_nonzero(is_drawn) / 4:
        return [_MID_GREY]
    return sorted(clear, key=area.__getitem__)[:1] or sorted(hidden, key=hidden.__getitem__)[:2]


def _is_near(mask: NDArray[np.bool]) -> NDArray[np.bool]:
    """Which pixels are in the mask or next to it."""
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(1))) > 0


def _grid(size: tuple[int, int], side: int) -> list[Box]:
    """Equal, overlapping boxes that cover the image, and have no side longer than `side`."""
    columns, rows = (_spans(length, side) for length in size)
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _spans(length: int, longest: int) -> list[tuple[int, int]]:
    if length <= longest:
        return [(0, length)]
    overlap = round(longest * _OVERLAP)
    count = math.ceil((length - overlap) / (longest - overlap))
    span = math.ceil((length - overlap) / count) + overlap
    starts = [(length - span) * number // (count - 1) for number in range(count)]
    return [(start, start + span) for start in starts]


def _has_small_print(image: Image.Image, shrink: int) -> bool:
    """In any channel, since words may differ from their ground only in colour, or only in opacity."""
    is_grey = image.mode == "L" and not image.has_transparency_data
    channels = [image] if is_grey else list(opaque(image).convert("YCbCr").split())
    if image.has_transparency_data:
        channels.append(_eight_bit(image).getchannel("A"))
    return any(_has_fine_marks(channel, shrink) for channel in channels)


def _has_fine_marks(tones: Image.Image, shrink: int) -> bool:
    """Whether three blocks in a row or a column hold marks on a plain ground that shrinking would blur."""
    sharp = _blocks(tones, _BLOCK * shrink)
    rows, columns, _ = sharp.shape
    shrunk = _blocks(tones.reduce(shrink), _BLOCK)[:rows, :columns]
    contrast = sharp.std(axis=2, dtype=np.float32)
    blurred = (contrast > _LEAST_CONTRAST) & (shrunk.std(axis=2) < _BLURRED * contrast)

    printed = np.zeros_like(blurred)
    printed[blurred] = _is_ink_on_paper(sharp[blurred].astype(np.int16))
    return any((lines[:-2] & lines[1:-1] & lines[2:]).any() for lines in (printed, printed.T))


def _is_ink_on_paper(blocks: NDArray[np.int16]) -> NDArray[np.bool]:
    # The paper's tone is the median and not an extreme, since JPEG rings around letters.
    from_paper = np.abs(blocks - np.median(blocks, axis=1, keepdims=True).astype(np.int16))
    is_paper = from_paper <= _PAPER_TONES * from_paper.max(axis=1, keepdims=True)
    found: NDArray[np.bool] = is_paper.mean(axis=1) >= _PAPER_SHARE
    return found


def _blocks(grey: Image.Image, side: int) -> NDArray[np.uint8]:
    """By row and column, each block's pixels. The last blocks are filled up with the image's edge."""
    padded = np.pad(np.asarray(grey), ((0, -grey.height % side), (0, -grey.width % side)), "edge")
    rows, columns = padded.shape[0] // side, padded.shape[1] // side
    return padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)
