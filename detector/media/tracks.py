"""Takes from each kind of track what a viewer gets: pictures or sound."""

import math

import numpy as np
from av import AudioFrame, AudioResampler, VideoFrame
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray
from PIL import Image

from detector.media import containers
from detector.media.scenes import SKETCH_SIDE, SURE_SECONDS, Frame, FrameChooser
from detector.media.settings import MediaSettings
from detector.media.video_process import SAMPLE_RATE, Sound

_USUAL_SECONDS = 1 / 25
"""For a frame whose time is no later than the last one's. Some players then keep to a usual rate."""
_TURNS = {
    # By the signs of the display matrix's upper left four entries.
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class PictureTrack:
    """Hands each frame to the chooser once the next one tells for how long it is shown."""

    def __init__(self, track: VideoStream, chooser: FrameChooser, settings: MediaSettings) -> None:
        self._index, self._chooser, self._settings = track.index, chooser, settings
        self._pixel_shape = float(track.sample_aspect_ratio or 1)
        self._sketcher = VideoReformatter()
        self._showing: VideoFrame | None = None

    def add(self, frame: VideoFrame) -> None:
        containers.check_frame(frame.width, frame.height, self._settings)
        if self._showing:
            seconds = (frame.time or 0) - (self._showing.time or 0)
            self._hand_over(self._showing, seconds if seconds > 0 else _USUAL_SECONDS)
        self._showing = frame

    def end(self) -> None:
        if self._showing:
            self._hand_over(self._showing, SURE_SECONDS)

    def _hand_over(self, frame: VideoFrame, seconds: float) -> None:
        small = self._sketcher.reformat(frame, SKETCH_SIDE, SKETCH_SIDE, "yuv444p", interpolation="AREA", threads=1)
        sketch = small.to_ndarray().astype(np.int16, order="C")  # PyAV's order is far slower to compare.
        self._chooser.add(Frame(sketch, seconds, lambda: self._image(frame)), self._index)

    def _image(self, frame: VideoFrame) -> Image.Image:
        shown = frame.width * self._pixel_shape, frame.height
        # Wide pixels may stretch a frame to any size.
        scale = min(1, math.sqrt(self._settings.max_video_pixels / math.prod(shown)))
        width, height = (max(1, round(side * scale)) for side in shown)
        rgb = frame.reformat(width, height, "rgb24", interpolation="LANCZOS", threads=1)
        image = Image.fromarray(rgb.to_ndarray())
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix:
            a, b, _, c, d, *_ = np.sign(np.frombuffer(bytes(matrix), np.int32)).tolist()
            image = image.transpose(_TURNS[a, b, c, d]) if (a, b, c, d) in _TURNS else image
        return image


class SoundTrack:
    def __init__(self, settings: MediaSettings) -> None:
        self._settings = settings
        self._resampler = AudioResampler("fltp", "stereo", SAMPLE_RATE)
        self._pieces: list[NDArray[np.generic]] = [np.zeros((2, 0), np.float32)]
        self._seconds = 0.0

    def add(self, frame: AudioFrame) -> None:
        self._seconds += frame.samples / frame.sample_rate
        containers.check_length(self._seconds, self._settings)
        self._pieces += [piece.to_ndarray() for piece in self._resampler.resample(frame)]

    @property
    def sounds(self) -> list[Sound]:
        """The two sides' sum. Their difference too if that is louder, as opposite sides cancel in the sum."""
        left, right = np.nan_to_num(np.concatenate(self._pieces, axis=1), posinf=0, neginf=0).clip(-1, 1)
        both, apart = (left + right) / 2, (left - right) / 2
        return [both, apart] if apart @ apart > 2 * (both @ both) else [both]
