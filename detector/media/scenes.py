"""Chooses the frames of an animation or a video, in one pass and in constant memory.

Whatever stays on the screen for a second is in a chosen frame, however small it is and however it moves: that rests
on the clock alone. Briefer things are found by what changes in each frame's sketch, a small YUV copy.
Differences are out of 255.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageChops

from detector.content import Picture, digest
from detector.media import pixels

SKETCH_SIDE = 384
Sketch = NDArray[np.int16]
"""Three planes of SKETCH_SIDE by SKETCH_SIDE, and for an animation a fourth with its opacity."""

SURE_SECONDS = 1.0
"""What is on the screen for this long is always in a chosen frame. Players leave the last frame up for longer."""
_READING_SECONDS = 0.2
"""What stands still for this long can be read: a word, at 300 words a minute."""
_PLAIN_READING_SECONDS, _PLAIN_SHARE = 0.1, 0.8
"""Less will do on a frame that is mostly of one tone, where nothing distracts."""
_ROUNDING = 1e-6
"""Ten frames of 0.1 seconds add up to a little less than 1."""

_NOISE = 12
"""Compression alone moves a sketch's pixels this much."""
_CLEAR = 48
"""A pixel that differs by more has changed, even at full size, where compression moves it further."""
_BLANK = 6
"""A frame with no greater range of tones shows nothing."""

_TILES = 16
_TILE_SIDE = SKETCH_SIDE // _TILES
_JUMP, _JUMP_FACTOR = 8, 3
"""A tile jumps if its mean difference from the last frame is above the first, and that many times the usual."""
_CUT, _OVERLAY = 0.25, 0.01
"""The shares of the tiles that jump at a cut, and where something is put on a calm part of the picture."""
_LETTER_EDGES = 24
"""A short word has more pixels of edge than this in each direction."""
_MOST_WAITING = 48
"""The frames of _READING_SECONDS at 240 a second."""
_STAYING_SHARE = 0.5
"""Of a tile's new edges, in each direction. The others may be the footage's."""

_SHAPE_GAP, _SHAPE_SIDE = 6, 8
"""Marks that are nearer than the first are one shape. One smaller than the second is too coarse to be recognised."""
_SHAPE_EDGES = 8
"""A line across a face meets this many edges. One across a word meets more."""
_MOST_SHAPES = 4
_SHAPE_CELLS, _SHAPE_ERROR = 8, 0.3
"""Shapes are compared on a grid with so many cells a side, and are alike within this share of their contrast."""


@dataclass(frozen=True)
class Frame:
    sketch: Sketch
    seconds: float
    """For how long it is shown."""
    image: Callable[[], Image.Image]
    """Gives it upright, in RGB or RGBA and at full size. That is slow, and needed for few frames."""


class FrameChooser:
    """Keeps the frames that count, as at most `most` pictures: none blank, and no two alike."""

    def __init__(self, most: int, longest_side: int) -> None:
        self._most, self._longest_side = most, longest_side
        self._tracks: dict[int, _Track] = {}
        self._time = 0.0
        self._chosen: list[_Chosen] = []
        self._blank: list[Picture] = []
        self._offered: set[str] = set()
        self.overflowed = False
        """Whether something that counts was left out for lack of room."""

    @property
    def pictures(self) -> list[Picture]:
        """In order. If all frames are blank, the first one."""
        return [picture for each in self._chosen for picture in each.pictures] or self._blank

    def add(self, frame: Frame, track: int = 0) -> None:
        """Takes a track's next frame. Its `image` is called before this returns, or never."""
        if track not in self._tracks:
            self._tracks[track] = _Track(frame.sketch)
        appears_at = self._tracks[track].time
        if self._tracks[track].counts(frame) and not self._is_too_soon():
            self._offer(frame, appears_at)
        self._time += frame.seconds

    def _is_too_soon(self) -> bool:
        """Once frames are being lost, the rest need only span the whole, which spares drawing most of them."""
        return self.overflowed and self._time - self._chosen[-1].time <= self._time / len(self._chosen)

    def _offer(self, frame: Frame, appears_at: float) -> None:
        image = frame.image()
        identity = digest(image.tobytes())
        if identity in self._offered:
            return
        self._offered.add(identity)
        if all(high - low <= _BLANK for low, high in image.getextrema()):  # type: ignore[misc]
            self._blank = self._blank or pixels.draw(image, [(0, 0, *image.size)], self._longest_side)
            return
        boxes = pixels.views(image, self._longest_side)
        pictures = pixels.draw(image, boxes[: self._most], self._longest_side)
        self.overflowed |= max(len(boxes), len(pictures)) > self._most
        timed = [replace(each, seconds=round(appears_at, 2)) for each in pictures[: self._most]]
        new = _Chosen(frame.sketch, self._time, timed)
        # Only with the nearest, as comparing pictures is slow.
        nearest = min(self._chosen, key=new.rough_distance, default=None)
        if nearest and new.is_like(nearest):
            return
        self._chosen.append(new)
        while len(self.pictures) > self._most:
            # The one that follows another most closely goes, so that the rest span the whole.
            gaps = np.diff([each.time for each in self._chosen])
            del self._chosen[1 + int(gaps.argmin())]
            self.overflowed = True


@dataclass(frozen=True, eq=False)
class _Chosen:
    sketch: Sketch
    time: float
    pictures: list[Picture]
    """Several, if the frame is long, has small print or needs two backdrops."""

    def rough_distance(self, other: "_Chosen") -> int:
        return int(np.abs(self.sketch[0, ::3, ::3] - other.sketch[0, ::3, ::3]).sum())

    def is_like(self, other: "_Chosen") -> bool:
        if len(self.pictures) != len(other.pictures) or _distance(self.sketch, other.sketch) > _CLEAR:
            return False
        pairs = zip(self.pictures, other.pictures, strict=True)
        return all(_look_alike(ours.open(), theirs.open()) for ours, theirs in pairs)


class _Track:
    """Tells which frames of one sequence a viewer must be taken to have seen."""

    def __init__(self, first: Sketch) -> None:
        self._jumps, self._captions, self._slides = _Jumps(first), _Captions(first), _Slides(first)
        self.time = 0.0
        self._covered_until = -SURE_SECONDS
        """When the last frame that counted left the screen."""
        self._last_counted = first

    def counts(self, frame: Frame) -> bool:
        start, end = self.time, self.time + frame.seconds
        reasons = [
            end - self._covered_until >= SURE_SECONDS - _ROUNDING,
            _can_be_read_alone(frame, self._last_counted),
            self._jumps.follow(frame.sketch),
            self._captions.follow(frame.sketch, start, end),
            self._slides.follow(frame.sketch, start, end),
        ]
        self.time = end
        if any(reasons):
            self._covered_until, self._last_counted = end, frame.sketch
        return any(reasons)


class _Jumps:
    """Finds cuts and overlays, even of one frame: places that change far more than they have been changing."""

    def __init__(self, first: Sketch) -> None:
        self._previous = first
        self._usual = np.full((_TILES, _TILES), 2.0 * _JUMP)  # So that a shot which starts in motion is no cut.

    def follow(self, sketch: Sketch) -> bool:
        step = _by_tile(np.abs(sketch - self._previous)).sum(axis=0) / _TILE_SIDE**2
        # What merely moves into a tile was moving near it before.
        usual_nearby = sliding_window_view(np.pad(self._usual, 2), (5, 5)).max(axis=(2, 3))
        is_cut = (step > np.maximum(_JUMP, _JUMP_FACTOR * self._usual)).mean() >= _CUT
        is_overlay = (step > np.maximum(_JUMP, _JUMP_FACTOR * usual_nearby)).mean() >= _OVERLAY
        self._previous, self._usual = sketch, np.maximum(step, 0.7 * self._usual)
        return bool(is_cut or is_overlay)


class _Captions:
    """Finds words that are put over moving footage: sharp edges that appear at once and then keep their place."""

    def __init__(self, first: Sketch) -> None:
        self._previous = self._slopes(first)
        self._waiting: deque[tuple[float, NDArray[np.bool], NDArray[np.int32]]] = deque(maxlen=_MOST_WAITING)
        """For each recent frame: when it came, which of its new edges are still there, and how many each tile had."""

    def follow(self, sketch: Sketch, start: float, end: float) -> bool:
        slopes = self._slopes(sketch)
        change, is_edge = np.abs(slopes - self._previous), np.abs(slopes) > _CLEAR
        self._previous = slopes
        stays, new = is_edge & (change <= 2 * _NOISE), is_edge & (change > _CLEAR)
        for _, edges, _ in self._waiting:
            edges &= stays
        if np.count_nonzero(new) >= 2 * _LETTER_EDGES:
            self._waiting.append((start, new, _by_tile(new)))
        found = False
        while self._waiting and end - self._waiting[0][0] >= _READING_SECONDS - _ROUNDING:
            _, edges, appeared = self._waiting.popleft()
            stayed = _by_tile(edges)
            # In a moving texture a few edges stay by chance. An edge also stays while it slides along itself.
            lettered = (stayed > _STAYING_SHARE * appeared).all(axis=0)
            found |= bool(stayed[:, lettered].sum(axis=1).min() >= _LETTER_EDGES)
        return found

    @staticmethod
    def _slopes(sketch: Sketch) -> NDArray[np.int16]:
        """How brightness changes rightwards and downwards."""
        # Opacity stands in where it changes more, for words as grey as the backdrop.
        slopes = [np.stack([np.roll(plane, -1, axis) - plane for axis in (1, 0)]) for plane in (sketch[0], *sketch[3:])]
        return reduce(lambda one, other: np.where(np.abs(one) >= np.abs(other), one, other), slopes)


class _Slides:
    """Finds where the whole picture comes to rest with a new look, as after a fade."""

    def __init__(self, first: Sketch) -> None:
        self._anchor = self._last_slide = first
        self._since = 0.0

    def follow(self, sketch: Sketch, start: float, end: float) -> bool:
        if _distance(sketch, self._anchor) > _NOISE:
            self._anchor, self._since = sketch, start
        if end - self._since < _READING_SECONDS or _distance(sketch, self._last_slide) <= _CLEAR:
            return False
        self._last_slide = sketch
        return True


def _can_be_read_alone(frame: Frame, last_counted: Sketch) -> bool:
    seconds = frame.seconds + _ROUNDING
    if seconds < _PLAIN_READING_SECONDS:
        return False
    if seconds >= _READING_SECONDS:
        return True
    sample = frame.sketch[:, ::4, ::4]
    ground = np.median(sample, axis=(1, 2), keepdims=True).astype(np.int16)
    is_plain = (np.abs(sample - ground)[0] <= _BLANK).mean() >= _PLAIN_SHARE
    return bool(is_plain) and not _has_only_moved(last_counted - ground, frame.sketch - ground)


def _has_only_moved(before: Sketch, after: Sketch) -> bool:
    """Whether all that changed is the place or size of a few simple shapes. In both sketches the ground is zero."""
    changed = np.abs(after - before).max(axis=0) > _NOISE
    if not changed.any():
        return False  # Only the full size can tell.
    rows, columns = (np.flatnonzero(changed.any(axis=axis)) for axis in (1, 0))
    box = np.s_[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    old, new = _shapes(before[box]), _shapes(after[box])
    if not 0 < len(old) == len(new) <= _MOST_SHAPES or not all(map(_is_simple, old + new)):
        return False
    alike = np.array([[_are_alike(one, other) for other in new] for one in old])
    return bool(alike.any(axis=0).all() and alike.any(axis=1).all())


def _shapes(area: Sketch) -> list[Sketch]:
    """What is drawn there, trimmed, and cut apart along empty rows and columns."""
    ink = np.abs(area).max(axis=0) > _NOISE
    if not ink.any():
        return []
    lines = (np.flatnonzero(ink.any(axis=axis)) for axis in (1, 0))
    rows, columns = (np.split(each, np.flatnonzero(np.diff(each) > _SHAPE_GAP) + 1) for each in lines)
    parts = [area[:, ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1] for ys in rows for xs in columns]
    return parts if len(parts) == 1 else [shape for part in parts for shape in _shapes(part)]


def _is_simple(shape: Sketch) -> bool:
    """Large enough to be recognised, and with too little detail to bear words."""
    padded = np.pad(shape, ((0, 0), (1, 1), (1, 1)))
    for lines in (padded, padded.swapaxes(1, 2)):
        slopes = np.diff(lines)
        directions = np.sign(slopes) * (np.abs(slopes) > _NOISE)
        edges = (directions != 0) & (np.diff(directions, prepend=0) != 0)
        if edges.sum(axis=2).max() > _SHAPE_EDGES:
            return False
    return bool(min(shape.shape[1:]) >= _SHAPE_SIDE)


def _are_alike(one: Sketch, other: Sketch) -> bool:
    size = _SHAPE_CELLS, _SHAPE_CELLS
    ours, theirs = (
        np.array([Image.fromarray(plane.astype(np.float32)).resize(size, Image.Resampling.BILINEAR) for plane in shape])
        for shape in (one, other)
    )
    return bool(np.abs(ours - theirs).max() <= _SHAPE_ERROR * np.abs(ours).max())


def _distance(one: Sketch, other: Sketch) -> int:
    return int(np.abs(one - other).max())


def _by_tile(planes: NDArray[np.int16] | NDArray[np.bool]) -> NDArray[np.int32]:
    """Each plane's sum in each tile."""
    rows = planes.reshape(-1, _TILES, _TILE_SIDE, SKETCH_SIDE).sum(axis=2, dtype=np.int16)
    tiles: NDArray[np.int32] = rows.reshape(-1, _TILES, _TILES, _TILE_SIDE).sum(axis=3, dtype=np.int32)
    return tiles


def _look_alike(one: Image.Image, other: Image.Image) -> bool:
    """At full size for a changed word in small print, and with the noise averaged out for a faint one."""
    if one.size != other.size:
        return False
    sharp = ImageChops.difference(one, other).convert("L")
    smooth = ImageChops.difference(one.reduce(4), other.reduce(4))
    return bool(np.asarray(sharp).max() <= _CLEAR and np.asarray(smooth).max() <= _NOISE)
