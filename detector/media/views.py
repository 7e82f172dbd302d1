"""Cuts an image that would be unreadable if shrunk whole into views: the boxes that are shown as pictures.

A long image is shown in parts. Small print that shrinking would blur is shown again in close-ups.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from detector.content import Picture
from detector.media import pixels

Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""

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
_PAPER_TONES, _PAPER_SHARE = 0.1, 0.5
"""Paper is half of a block or more, within a tenth of the block's range of tones. Grass and gravel have none."""
_INK_FACTOR = 2
"""Ink strays this many times further from the paper's tone than anything does in the other direction."""


def views(image: Image.Image, longest_side: int) -> list[Box]:
    """The parts in reading order, then the close-ups. An ordinary photo has one view, which is all of it."""
    parts = _parts(image.size, longest_side)
    shrink = _longest(parts[0]) / longest_side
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
    whole = (0, 0, *image.size)
    crops = (image if box == whole else image.crop(box) for box in boxes)  # Cropping copies, even all of an image.
    return [pixels.encode_picture(pixels.shrink(crop, longest_side)) for crop in crops]


def _longest(box: Box) -> int:
    left, top, right, bottom = box
    return max(right - left, bottom - top)


def _parts(size: tuple[int, int], longest_side: int) -> list[Box]:
    short, long = sorted(size)
    if long <= _LONG_ASPECT * short:
        return [(0, 0, *size)]
    return _grid(size, max(longest_side, 2 * short))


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
    """Whether three blocks in a row or a column hold marks on a plain ground that shrinking would blur."""
    grey = pixels.grey(image)
    sharp = _blocks(grey, _BLOCK * shrink)
    rows, columns, _ = sharp.shape
    shrunk = _blocks(grey.reduce(shrink), _BLOCK)[:rows, :columns]
    contrast = sharp.std(axis=2, dtype=np.float32)
    blurred = (contrast > _LEAST_CONTRAST) & (shrunk.std(axis=2) < _BLURRED * contrast)

    printed = np.zeros_like(blurred)
    printed[blurred] = _is_ink_on_paper(sharp[blurred].astype(np.int16))
    return any((lines[:-2] & lines[1:-1] & lines[2:]).any() for lines in (printed, printed.T))


def _is_ink_on_paper(blocks: NDArray[np.int16]) -> NDArray[np.bool]:
    # The paper's tone is the median and not an extreme, since JPEG rings around letters.
    from_paper = blocks - np.median(blocks, axis=1, keepdims=True).astype(np.int16)
    lighter, darker = from_paper.max(axis=1), -from_paper.min(axis=1)
    is_paper = np.abs(from_paper) <= _PAPER_TONES * (lighter + darker)[:, None]
    has_ink = np.maximum(lighter, darker) >= _INK_FACTOR * np.minimum(lighter, darker)
    found: NDArray[np.bool] = has_ink & (is_paper.mean(axis=1) >= _PAPER_SHARE)
    return found


def _blocks(grey: Image.Image, side: int) -> NDArray[np.uint8]:
    """By row and column, each block's pixels. The last blocks are filled up with the image's edge."""
    padded = np.pad(np.asarray(grey), ((0, -grey.height % side), (0, -grey.width % side)), "edge")
    rows, columns = padded.shape[0] // side, padded.shape[1] // side
    return padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)
