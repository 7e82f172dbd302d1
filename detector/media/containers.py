"""Tells a video's format by its content, opens it so that it can refer to nothing else, and checks its limits."""

import io
import re
from collections import Counter

import av
from av.container import InputContainer
from av.stream import Stream

from detector.errors import Unjudgeable
from detector.media import failures, formats
from detector.media.settings import MediaSettings

MAX_TRACKS, MAX_SOUND_TRACKS = 8, 2
MAX_FRAMES_A_SECOND = 120
"""On average over `max_video_seconds`. A shorter video may have more."""

_CODECS = {
    "video": "h263 h264 hevc libdav1d mjpeg mpeg4 png prores vp8 vp9",
    "audio": "aac ac3 alac amrnb eac3 flac mp3float opus pcm_f32le pcm_s16be pcm_s16le pcm_s24be pcm_s24le vorbis",
    "subtitle": "ass mov_text srt ssa subrip webvtt",
}

_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
"""The ids of the Matroska elements that hold the tracks' data."""
_CAPTION_DATA = re.compile(rb"GA94\x03(.).(.{0,93})", re.DOTALL)
"""ATSC A/53: a count in five bits, a spare byte, and that many triples of a kind and two characters."""


def open_video(data: bytes, settings: MediaSettings) -> InputContainer:
    """Raises Unjudgeable, or FFmpeg's error on a damaged header."""
    options = {
        # The demuxer is named, as FFmpeg would otherwise take a playlist or a script and open what that lists.
        # A MOV's tracks may name other files too, and with no protocol allowed none can be opened.
        "protocol_whitelist": "none",
        "enable_drefs": "0",
        # An edit list hides frames only from the players that obey it.
        "ignore_editlist": "1",
        "codec_whitelist": ",".join(" ".join(_CODECS.values()).split()),
        **_decoder_options(settings),
    }
    file = av.open(io.BytesIO(data), "r", formats.video_demuxer(data), options, metadata_errors="replace")
    for track in readable_tracks(file):
        track.codec_context.options = _decoder_options(settings)
    return file


def _decoder_options(settings: MediaSettings) -> dict[str, str]:
    # A frame may be larger than the header says. The margin is for decoders, which round each side up.
    return {"max_pixels": str(2 * settings.max_video_pixels + 2**16), "threads": "1"}


def tracks(file: InputContainer) -> list[Stream]:
    """Those that a player can show or play. The others hold timecodes, fonts and the like."""
    return [track for track in file.streams if track.type in _CODECS]


def readable_tracks(file: InputContainer) -> list[Stream]:
    return [
        track
        for track in tracks(file)
        if track.codec_context and track.codec_context.name in _CODECS[track.type].split()
    ]


def check_frame(width: int, height: int, settings: MediaSettings) -> None:
    if width * height > settings.max_video_pixels:
        limit = f"media.max_video_pixels ({settings.max_video_pixels:,})"
        raise Unjudgeable(failures.VIDEO_TOO_LARGE, f"{width:,} × {height:,} pixels is more than {limit}")


def check_limits(file: InputContainer, settings: MediaSettings) -> None:
    """Reads the file through without decoding, as its header may lie. Raises Unjudgeable."""
    if len(tracks(file)) > MAX_TRACKS or len(file.streams.audio) > MAX_SOUND_TRACKS:
        message = f"it has more than {MAX_TRACKS} tracks, or more than {MAX_SOUND_TRACKS} of sound"
        raise Unjudgeable(failures.VIDEO_TOO_LARGE, message)
    for video in file.streams.video:
        if video.codec_context:
            check_frame(video.codec_context.width, video.codec_context.height, settings)
    if not tracks(file):
        return
    starts: dict[int, int] = {}
    counts = Counter[str]()
    most_frames = round(MAX_FRAMES_A_SECOND * settings.max_video_seconds)
    for packet in file.demux(tracks(file)):
        counts[packet.stream.type] += packet.size > 0
        if counts["video"] > most_frames:
            limit = f"{MAX_FRAMES_A_SECOND} for each of media.max_video_seconds"
            raise Unjudgeable(failures.VIDEO_TOO_LONG, f"it has more than {most_frames:,} frames, which is {limit}")
        if packet.pts is not None:
            ticks = packet.pts + (packet.duration or 0) - starts.setdefault(packet.stream.index, packet.pts)
            check_length(float(ticks * packet.time_base), settings)


def is_cut_matroska(data: bytes) -> bool:
    """Whether an element runs past the end of the file. FFmpeg takes that for an ordinary end.

    The duration doesn't tell: a live recording declares none, and a cut may lose less than a second.
    """
    if formats.video_demuxer(data) != "matroska":
        return False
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


def has_closed_captions(packet: bytes) -> bool:
    """Whether a picture's packet carries characters for a player to draw. Many carry only padding."""
    for count, triples in _CAPTION_DATA.findall(packet):
        for start in range(0, min(3 * (count[0] & 0x1F), len(triples) - 2), 3):
            kind, first, _ = triples[start : start + 3]
            is_valid = kind & 0x04
            if is_valid and first & 0x7F > ord(" "):
                return True
    return False


def check_length(seconds: float, settings: MediaSettings) -> None:
    if seconds > settings.max_video_seconds + 0.5:  # Encoders pad the sound a little.
        limit = f"media.max_video_seconds ({settings.max_video_seconds:g})"
        raise Unjudgeable(failures.VIDEO_TOO_LONG, f"it is longer than {limit}")
