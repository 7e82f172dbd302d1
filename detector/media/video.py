"""From a video's bytes to its chosen frames, its sound and its subtitles. Run by `video_process.decode_apart`."""

import pickle
import resource
import signal
import sys
from collections import Counter
from typing import Any

import av
from av.container import InputContainer
from av.stream import Stream
from av.subtitles.subtitle import AssSubtitle

from detector.errors import Unjudgeable
from detector.media import containers, failures
from detector.media.scenes import FrameChooser
from detector.media.settings import MediaSettings
from detector.media.tracks import PictureTrack, SoundTrack
from detector.media.video_process import Recording
from detector.messages import Problem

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
