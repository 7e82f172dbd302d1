"""From a video's bytes to its chosen frames, its sound and its subtitles.

The viewer runs this module as a process of its own, one for each video, so it imports little. FFmpeg reads a stranger's
bytes here with bounded memory and processor time, and its crash is not the worker's.
"""

import io
import math
import pickle
import re
import resource
import signal
import sys
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream
from av.subtitles.subtitle import AssSubtitle
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from detector.errors import Unjudgeable
from detector.media import failures, files, pixels
from detector.media.files import SAMPLE_RATE, Recording, Sound
from detector.media.scenes import SKETCH_SIDE, SURE_SECONDS, Frame, FrameChooser
from detector.media.settings import MediaSettings
from detector.messages import Problem

MAX_MEMORY_BYTES = 2**30
MAX_TRACKS, MAX_SOUND_TRACKS = 8, 2
MAX_FRAMES_A_SECOND = 120
"""On average over `max_video_seconds`. A shorter video may have more."""
_SHORTFALL_SECONDS = 0.5
"""A file that ends more than this before its header says was cut short."""
_USUAL_SECONDS = 1 / 25
"""For a frame whose time is no later than the last one's. Some players then keep to a usual rate."""

_CODECS = {
    "video": "h263 h264 hevc libdav1d mjpeg mpeg4 png prores vp8 vp9",
    "audio": "aac ac3 alac amrnb eac3 flac mp3float opus pcm_f32le pcm_s16be pcm_s16le pcm_s24be pcm_s24le vorbis",
    "subtitle": "ass mov_text srt ssa subrip webvtt",
}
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
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
"""The ids of the Matroska elements that hold the tracks' data."""
_SPATIAL_AUDIO = re.compile(rb"stsd\0{7}\x01....apac", re.DOTALL)
"""The description of a track in Apple's codec, for which FFmpeg has neither a decoder nor a name."""
_OPAQUE = 250
_CAPTION_DATA = re.compile(rb"GA94\x03(.).(.{0,93})", re.DOTALL)
"""ATSC A/53: a count in five bits, a spare byte, and that many triples of a kind and two characters."""


def decode_video(data: bytes, settings: MediaSettings, most: int) -> Recording:
    """Never raises for a bad video. One past a limit gives nothing, and a damaged one what came before the damage."""
    try:
        with _open(data, settings) as file:
            _check_limits(file, settings)
        with _open(data, settings) as file:
            recording = _Player(file, settings, most, bool(_SPATIAL_AUDIO.search(data))).play()
    except Exception as error:
        return Recording(problem=_problem(error))
    if not recording.problem and files.format_of(data) == "matroska" and _is_cut_matroska(data):
        recording.problem = _problem(ValueError("it ends before the size that it declares"))
    return recording


def _open(data: bytes, settings: MediaSettings) -> InputContainer:
    """So that it can refer to nothing else. Raises Unjudgeable, or FFmpeg's error on a damaged header."""
    options = {
        # A MOV's tracks may name other files, and with no protocol allowed none can be opened.
        "protocol_whitelist": "none",
        "enable_drefs": "0",
        # An edit list hides frames only from the players that obey it.
        "ignore_editlist": "1",
        "codec_whitelist": ",".join(" ".join(_CODECS.values()).split()),
        **_decoding(settings),
    }
    # The demuxer is named, as FFmpeg would otherwise take a playlist or a script and open what that lists.
    file = av.open(io.BytesIO(data), "r", files.video_demuxer(data), options, metadata_errors="replace")
    for track in filter(_is_readable, _tracks(file)):
        track.codec_context.options = _decoding(settings)
    return file


def _decoding(settings: MediaSettings) -> dict[str, str]:
    """A frame may be larger than the header says. The margin is for decoders, which round each side up."""
    return {"max_pixels": str(2 * settings.max_video_pixels + 2**16), "threads": "1"}


def _tracks(file: InputContainer) -> list[Stream]:
    """Those that a player can show or play. The others hold timecodes, fonts and the like."""
    return [track for track in file.streams if track.type in _CODECS]


def _is_readable(track: Stream) -> bool:
    return bool(track.codec_context) and track.codec_context.name in _CODECS[track.type].split()


def _spatial_twin(file: InputContainer) -> Stream | None:
    """An iPhone records its sound twice: in AAC, and in a spatial track that only Apple's players read."""
    heard = [track for track in file.streams.audio if _is_readable(track) and track.codec_context.name == "aac"]
    return next((track for track in file.streams.audio if heard and not _is_readable(track)), None)


def _check_limits(file: InputContainer, settings: MediaSettings) -> None:
    """Reads the file through without decoding, as its header may lie. Raises Unjudgeable."""
    tracks = _tracks(file)
    if not tracks:
        raise Unjudgeable(failures.VIDEO_UNSUPPORTED, "it has neither pictures nor sound")
    if len(tracks) > MAX_TRACKS or len(file.streams.audio) > MAX_SOUND_TRACKS:
        message = f"it has more than {MAX_TRACKS} tracks, or more than {MAX_SOUND_TRACKS} of sound"
        raise Unjudgeable(failures.VIDEO_TOO_LARGE, message)
    for video in file.streams.video:
        if video.codec_context:
            _check_frame(video.codec_context.width, video.codec_context.height, settings)
    starts: dict[int, int] = {}
    frames, most_frames = 0, round(MAX_FRAMES_A_SECOND * settings.max_video_seconds)
    for packet in file.demux(tracks):
        frames += packet.stream.type == "video" and packet.size > 0
        if frames > most_frames:
            limit = f"{MAX_FRAMES_A_SECOND} for each of media.max_video_seconds"
            raise Unjudgeable(failures.VIDEO_TOO_LONG, f"it has more than {most_frames:,} frames, which is {limit}")
        if packet.pts is not None:
            ticks = packet.pts + (packet.duration or 0) - starts.setdefault(packet.stream.index, packet.pts)
            _check_length(float(ticks * packet.time_base), settings)


def _check_frame(width: int, height: int, settings: MediaSettings) -> None:
    if width * height > settings.max_video_pixels:
        limit = f"media.max_video_pixels ({settings.max_video_pixels:,})"
        raise Unjudgeable(failures.VIDEO_TOO_LARGE, f"{width:,} × {height:,} pixels is more than {limit}")


def _check_length(seconds: float, settings: MediaSettings) -> None:
    if seconds > settings.max_video_seconds + 0.5:  # Encoders pad the sound a little.
        limit = f"media.max_video_seconds ({settings.max_video_seconds:g})"
        raise Unjudgeable(failures.VIDEO_TOO_LONG, f"it is longer than {limit}")


class _Player:
    def __init__(self, file: InputContainer, settings: MediaSettings, most: int, has_spatial_audio: bool) -> None:
        self._file, self._most = file, most
        self._spatial = _spatial_twin(file) if has_spatial_audio else None
        self._chooser = FrameChooser(most, settings.longest_side)
        self._readable = list(filter(_is_readable, _tracks(file)))
        videos, sounds = filter(_is_readable, file.streams.video), filter(_is_readable, file.streams.audio)
        self._pictures = {track.index: _PictureTrack(track, self._chooser, settings) for track in videos}
        self._sounds = {track.index: _SoundTrack(settings) for track in sounds}
        self._subtitles: list[str] = []
        self._decoded = set[int]()
        self._reached = 0.0
        self._has_captions = False

    def play(self) -> Recording:
        recording = Recording()
        try:
            for packet in self._file.demux(self._readable) if self._readable else ():
                self._decode(packet)
            self._check_whole()
        except Exception as error:  # What came before it is still worth judging.
            recording.problem = _problem(error)
        for track in self._pictures.values():
            track.end()
        recording.pictures = self._chooser.pictures
        recording.sounds = [sound for track in self._sounds.values() for sound in track.sounds]
        recording.speech = "\n".join(dict.fromkeys(self._subtitles))
        if self._spatial:
            recording.warnings.append("its spatial sound was heard by the stereo track beside it")
        if self._chooser.overflowed:
            limits = "media.max_video_frames and the post's other files"
            message = f"it shows more than fits in the {self._most} pictures that {limits} leave it"
            recording.note(failures.TOO_MANY_SCENES, message)
        return recording

    def _decode(self, packet: "av.Packet[Any]") -> None:
        index = packet.stream.index
        if packet.is_corrupt:
            raise ValueError("a packet is incomplete")
        if index in self._pictures:
            self._has_captions |= _has_closed_captions(bytes(packet))
            self._pictures[index].check_alpha(packet)
        for piece in packet.decode():
            self._decoded.add(index)
            if isinstance(piece, av.VideoFrame):
                self._pictures[index].add(piece)
            elif isinstance(piece, av.AudioFrame):
                self._sounds[index].add(piece)
            elif isinstance(piece, AssSubtitle):
                self._subtitles.append(piece.dialogue.decode(errors="replace"))
        if packet.pts is not None:
            end = (packet.pts + (packet.duration or 0)) * packet.time_base
            self._reached = max(self._reached, float(end))

    def _check_whole(self) -> None:
        for track in _tracks(self._file):
            name = f"its {track.type} track {track.index + 1}"
            if track is self._spatial:
                continue
            if track not in self._readable:
                codec = track.codec_context.name if track.codec_context else "an unknown one"
                raise Unjudgeable(failures.VIDEO_UNSUPPORTED, f"{name} has a codec that isn't read ({codec})")
            if track.type != "subtitle" and track.index not in self._decoded:
                raise Unjudgeable(failures.VIDEO_DAMAGED, f"{name} has nothing in this file")
            if track.index in self._pictures and self._pictures[track.index].is_transparent:
                raise Unjudgeable(failures.VIDEO_UNSUPPORTED, f"{name} has transparency, which isn't read")
        if self._has_captions:
            raise Unjudgeable(failures.VIDEO_UNSUPPORTED, "it has closed captions (CEA-608 or 708), which aren't read")
        declared = (self._file.duration or 0) / av.time_base
        if self._reached < declared - _SHORTFALL_SECONDS:
            raise ValueError(f"it ends after {self._reached:.1f} of its {declared:.1f} seconds")


class _PictureTrack:
    """Hands each frame to the chooser once the next one tells for how long it is shown."""

    def __init__(self, track: av.VideoStream, chooser: FrameChooser, settings: MediaSettings) -> None:
        self._index, self._chooser, self._settings = track.index, chooser, settings
        self._pixel_shape = float(track.sample_aspect_ratio or 1)
        self._sketcher = VideoReformatter()
        self._showing: av.VideoFrame | None = None
        self.is_transparent = any(component.is_alpha for component in (track.format.components if track.format else ()))
        self._alpha: Any = None
        if any(name.lower() == "alpha_mode" for name in track.metadata):
            self._alpha = av.CodecContext.create(track.codec_context.name, "r")
            self._alpha.options = _decoding(settings)

    def check_alpha(self, packet: "av.Packet[Any]") -> None:
        """WebM keeps it beside each frame, as a grey video. Browsers record one even if all is opaque."""
        if self._alpha and not self.is_transparent and packet.has_sidedata("matroska_block_additional"):
            beside = bytes(packet.get_sidedata("matroska_block_additional"))[8:]  # After its id.
            for frame in self._alpha.decode(av.Packet(beside)):
                plane = frame.planes[0]
                rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
                is_opaque = frame.format.components[0].bits == 8 and rows[:, : plane.width].min() >= _OPAQUE
                self.is_transparent |= not is_opaque

    def add(self, frame: av.VideoFrame) -> None:
        _check_frame(frame.width, frame.height, self._settings)
        if self._showing:
            seconds = (frame.time or 0) - (self._showing.time or 0)
            self._hand_over(self._showing, seconds if seconds > 0 else _USUAL_SECONDS)
        self._showing = frame

    def end(self) -> None:
        if self._showing:
            self._hand_over(self._showing, SURE_SECONDS)

    def _hand_over(self, frame: av.VideoFrame, seconds: float) -> None:
        small = self._sketcher.reformat(frame, SKETCH_SIDE, SKETCH_SIDE, "yuv444p", interpolation="AREA", threads=1)
        sketch = small.to_ndarray().astype(np.int16, order="C")  # PyAV's order is far slower to compare.
        self._chooser.add(Frame(sketch, seconds, lambda: self._image(frame)), self._index)

    def _image(self, frame: av.VideoFrame) -> Image.Image:
        shown = frame.width * self._pixel_shape, frame.height
        # Wide pixels may stretch a frame to any size.
        scale = min(1, math.sqrt(self._settings.max_video_pixels / math.prod(shown)))
        width, height = (max(1, round(side * scale)) for side in shown)
        rgb = frame.reformat(width, height, "rgb24", interpolation="LANCZOS", threads=1)
        image = Image.fromarray(rgb.to_ndarray())
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if not matrix:
            return image
        a, b, _, c, d, *_ = np.sign(np.frombuffer(bytes(matrix), np.int32)).tolist()
        return pixels.turned(image, _TURNS.get((a, b, c, d)))


class _SoundTrack:
    def __init__(self, settings: MediaSettings) -> None:
        self._settings = settings
        self._resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
        self._pieces: list[NDArray[np.generic]] = [np.zeros((2, 0), np.float32)]
        self._seconds = 0.0

    def add(self, frame: av.AudioFrame) -> None:
        self._seconds += frame.samples / frame.sample_rate
        _check_length(self._seconds, self._settings)
        self._pieces += [piece.to_ndarray() for piece in self._resampler.resample(frame)]

    @property
    def sounds(self) -> list[Sound]:
        """The two sides' sum. Their difference too if that is louder, as opposite sides cancel in the sum."""
        samples = np.concatenate(self._pieces, axis=1)
        left, right = np.nan_to_num(samples, posinf=0, neginf=0).clip(-1, 1)
        both, apart = (left + right) / 2, (left - right) / 2
        return [both, apart] if apart @ apart > 2 * (both @ both) else [both]


def _is_cut_matroska(data: bytes) -> bool:
    """Whether an element runs past the end of the file. FFmpeg takes that for an ordinary end.

    The duration doesn't tell: a live recording declares none, and a cut may lose less than a second.
    """
    position = 0
    while position < len(data):
        # RFC 8794: an id and a size, whose first bytes tell their lengths by the place of their first set bit.
        size_start = position + 9 - data[position].bit_length()
        if size_start >= len(data):
            return True
        size_length = 9 - data[size_start].bit_length()
        start = size_start + size_length
        unknown = (1 << 7 * size_length) - 1
        size = int.from_bytes(data[size_start:start]) & unknown
        name = data[position:size_start]
        if size == unknown and name in (_SEGMENT, _CLUSTER):
            position = start
        elif name == _SEGMENT:
            return start + size > len(data)
        else:
            position = start + size
    return position > len(data)


def _has_closed_captions(packet: bytes) -> bool:
    """Whether a picture's packet carries characters for a player to draw. Many carry only padding."""
    for count, triples in _CAPTION_DATA.findall(packet):
        for start in range(0, min(3 * (count[0] & 0x1F), len(triples) - 2), 3):
            kind, first, _ = triples[start : start + 3]
            is_valid = kind & 0x04
            if is_valid and first & 0x7F > ord(" "):
                return True
    return False


def _problem(error: Exception) -> Problem:
    if isinstance(error, Unjudgeable):
        return Problem.of(error)
    if isinstance(error, MemoryError):
        return Problem(code=failures.VIDEO_TOO_LARGE, message="decoding it takes too much memory")
    cause = error.strerror if isinstance(error, av.FFmpegError) else str(error)[:200] or type(error).__name__
    return Problem(code=failures.VIDEO_DAMAGED, message=f"it is damaged or cut short ({cause})")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A supervisor may send it to all, and the worker then drains.
    data, settings, most = pickle.load(sys.stdin.buffer)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (settings.video_cpu_seconds, settings.video_cpu_seconds + 1))
    if sys.platform == "linux":  # Elsewhere the limit doesn't cover mapped memory, or is refused.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES + len(data),) * 2)
    pickle.dump(decode_video(data, settings, most), sys.stdout.buffer)
