"""Chooses the frames of an animation that differ most, in one pass and in constant memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SKETCH_SIZE = (64, 64)
_NOISE = 3
"""Differences up to this, out of 255, come from compression and can't be seen."""


@dataclass(eq=False)
class _Frame:
    still: Image.Image
    sketch: NDArray[np.float32]
    shown_ms: float


class FrameSampler:
    """Keeps at most `most` frames: none blank, no two alike, and always the one that is shown longest.

    Without the last rule, a few flashes of noise would crowd out the frame that a person actually reads.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._kept: list[_Frame] = []
        self._blank: Image.Image | None = None
        self.left_out = False
        """Whether a frame was dropped that was neither blank nor like one that is kept."""

    @property
    def stills(self) -> list[Image.Image]:
        """In the order of the animation. One that is blank throughout gives its first frame."""
        return [frame.still for frame in self._kept] or ([self._blank] if self._blank else [])

    def add(self, still: Image.Image, shown_ms: float) -> None:
        if all(high - low <= _NOISE for low, high in still.getextrema()):  # type: ignore[misc]
            self._blank = self._blank or still
            return
        sketch = np.asarray(still.resize(_SKETCH_SIZE, Image.Resampling.BOX), dtype=np.float32).ravel()
        for frame in self._kept:
            if np.abs(frame.sketch - sketch).max() <= _NOISE and _alike(frame.still, still):
                frame.shown_ms += shown_ms
                return
        self._kept.append(_Frame(still, sketch, shown_ms))
        if len(self._kept) > self._most:
            longest = max(self._kept, key=lambda frame: frame.shown_ms)
            self._kept.remove(min((frame for frame in self._kept if frame is not longest), key=self._distances))
            self.left_out = True

    def _distances(self, frame: _Frame) -> list[float]:
        # Nearest first: of the two most similar frames, the one that is also nearer to a third goes.
        return sorted(float(np.square(frame.sketch - other.sketch).sum()) for other in self._kept if other is not frame)


def _alike(one: Image.Image, other: Image.Image) -> bool:
    # At full size, since a sketch doesn't show a changed word.
    return one.size == other.size and int(np.abs(np.asarray(one, np.int16) - np.asarray(other)).max()) <= 8 * _NOISE
