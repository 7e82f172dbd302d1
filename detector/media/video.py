"""From a video's bytes to its chosen frames, its sound and its subtitles. Run by `video_process.decode_apart`."""

import math
import pickle
import resource
import signal
import sys
from collections import Counter
from typing import Any

import av
import numpy as np
from av import AudioFrame, AudioResampler, VideoFrame
from av.container import InputContainer
from av.stream import Stream
from av.subtitles.subtitle import AssSubtitle
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray
from PIL import Image

from detector.errors import Unjudgeable
from detector.media import containers, failures
from detector.media.scenes import SKETCH_SIDE, SURE_SECONDS, Frame, FrameChooser
from detector.media.settings import MediaSettings
from detector.media.video_process import SAMPLE_RATE, Recording, Sound
from detector.messages import Problem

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


MAX_MEMORY_BYTES = 2**30
_SHORTFALL_SECONDS = 0.5
"""A file that ends more than this before its header says was cut short."""


def decode_video(data: bytes, settings: MediaSettings, most: int) -> Recording:
    """Never raises for a bad video. One past a limit gives nothing, and a damaged one what came before the damage."""
    try:
        with containers.open_video(data, settings) as file:
            containers.check_limits(file, settings)
        with containers.open_video(data, settings) as file:
            recording = _Player(file, settings, most).play()
    except Exception as error:
        return Recording(problem=_problem(error))
    if not recording.problem and containers.is_cut_matroska(data):
        recording.problem = _problem(ValueError("it ends before the size that it declares"))
    return recording


class _Player:
    def __init__(self, file: InputContainer, settings: MediaSettings, most: int) -> None:
        self._file, self._most = file, most
        self._chooser = FrameChooser(most, settings.longest_side)
        self._tracks = containers.readable_tracks(file)
        self._pictures = {
            track.index: PictureTrack(track, self._chooser, settings)
            for track in file.streams.video
            if track in self._tracks
        }
        self._sounds = {track.index: SoundTrack(settings) for track in file.streams.audio if track in self._tracks}
        self._subtitles: list[str] = []
        self._decoded = Counter[int]()
        self._reached = 0.0
        self._has_captions = False

    def play(self) -> Recording:
        recording = Recording()
        try:
            for packet in self._file.demux(self._tracks) if self._tracks else ():
                self._decode(packet)
            self._check_whole()
        except Exception as error:  # What came before it is still worth judging.
            recording.problem = _problem(error)
        for track in self._pictures.values():
            track.end()
        recording.pictures = self._chooser.pictures
        recording.sounds = [sound for track in self._sounds.values() for sound in track.sounds]
        recording.speech = "\n".join(dict.fromkeys(self._subtitles))
        if self._chooser.overflowed and not recording.problem:
            limits = "media.max_video_frames and the post's other files"
            message = f"it shows more than fits in the {self._most} pictures that {limits} leave it"
            recording.problem = Problem(code=failures.TOO_MANY_SCENES, message=message)
        return recording

    def _decode(self, packet: "av.Packet[Any]") -> None:
        index = packet.stream.index
        if packet.is_corrupt:
            raise ValueError("a packet is incomplete")
        if index in self._pictures and containers.has_closed_captions(bytes(packet)):
            self._has_captions = True
        for piece in packet.decode():
            self._decoded[index] += 1
            if isinstance(piece, av.VideoFrame):
                self._pictures[index].add(piece)
            elif isinstance(piece, av.AudioFrame):
                self._sounds[index].add(piece)
            elif isinstance(piece, AssSubtitle):
                self._subtitles.append(piece.dialogue.decode(errors="replace"))
        if packet.pts is not None:
            self._reached = max(self._reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))

    def _check_whole(self) -> None:
        if not containers.tracks(self._file):
            raise Unjudgeable(failures.VIDEO_UNSUPPORTED, "it has neither pictures nor sound")
        for track in containers.tracks(self._file):
            name = f"its {track.type} track {track.index + 1}"
            if track not in self._tracks:
                codec = track.codec_context.name if track.codec_context else "an unknown one"
                raise Unjudgeable(failures.VIDEO_UNSUPPORTED, f"{name} has a codec that isn't read ({codec})")
            if track.type != "subtitle" and not self._decoded[track.index]:
                raise Unjudgeable(failures.VIDEO_DAMAGED, f"{name} has nothing in this file")
            if _is_transparent(track):
                raise Unjudgeable(failures.VIDEO_UNSUPPORTED, f"{name} has transparency, which isn't read")
        if self._has_captions:
            raise Unjudgeable(failures.VIDEO_UNSUPPORTED, "it has closed captions (CEA-608 or 708), which aren't read")
        declared = (self._file.duration or 0) / av.time_base
        if self._reached < declared - _SHORTFALL_SECONDS:
            raise ValueError(f"it ends after {self._reached:.1f} of its {declared:.1f} seconds")


def _is_transparent(track: Stream) -> bool:
    if not isinstance(track, av.VideoStream):
        return False
    # WebM keeps it beside each frame, where FFmpeg's own decoders don't look.
    beside = any(name.lower() == "alpha_mode" for name in track.metadata)
    return beside or any(component.is_alpha for component in (track.format.components if track.format else ()))


def _problem(error: Exception) -> Problem:
    if isinstance(error, Unjudgeable):
        return Problem.of(error)
    if isinstance(error, MemoryError):
        return Problem(code=failures.VIDEO_TOO_LARGE, message="decoding it takes too much memory")
    cause = error.strerror if isinstance(error, av.FFmpegError) else str(error)[:200] or type(error).__name__
    return Problem(code=failures.VIDEO_DAMAGED, message=f"it is damaged or cut short ({cause})")


def _main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A supervisor may send it to all, and the worker then drains.
    data, settings, most = pickle.load(sys.stdin.buffer)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (settings.video_cpu_seconds, settings.video_cpu_seconds + 1))
    if sys.platform == "linux":  # Elsewhere the limit doesn't cover mapped memory, or is refused.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES + len(data),) * 2)
    pickle.dump(decode_video(data, settings, most), sys.stdout.buffer)


if __name__ == "__main__":
    _main()
