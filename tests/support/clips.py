"""Making video files: moving footage, cards with words, and speech from espeak-ng."""

import base64
import io
import shutil
import subprocess
import wave
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.support.services import missing

SIZE, FPS = (320, 180), 24
RATE = 48_000
CODECS = {"mp4": ("libx264", "aac"), "mov": ("libx264", "pcm_s16le"), "webm": ("libvpx-vp9", "libopus")}
CODECS["ogg"] = (None, "libopus")
FAST = {"libx264": {"preset": "veryfast"}, "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"}}


def card(words, size=SIZE, paper="white"):
    image = Image.new("RGB", size, paper)
    font = ImageFont.load_default(size[1] // 7)
    ImageDraw.Draw(image).multiline_text((size[0] / 2, size[1] / 2), words, "black", font, "mm", align="center")
    return image


def captioned(frames, words, place=(40, 140), size=18):
    """Copies of the frames with outlined words over them, as subtitles are drawn."""
    for frame in frames:
        copy = frame.copy()
        ImageDraw.Draw(copy).text(place, words, "white", font_size=size, stroke_width=1, stroke_fill="black")
        yield copy


def hold(image, seconds, fps=FPS):
    return [image] * round(seconds * fps)


def footage(seconds, seed=0, size=SIZE, fps=FPS):
    """One shot: the camera pans over a landscape of coloured patches, which the seed chooses."""
    random, (width, height) = np.random.default_rng(seed), size
    count, step = round(seconds * fps), width / 5 / fps
    length = width + round(count * step)
    broad, fine = (
        Image.fromarray(random.integers(0, 256, (rows, rows * length // height, 3), np.uint8)).resize((length, height))
        for rows in (5, 60)
    )
    landscape = Image.blend(broad, fine, 0.2)
    for left in (round(number * step) for number in range(count)):
        yield landscape.crop((left, 0, left + width, height))


def speech(words, after=0.0, voice="en-us"):
    """Samples at RATE, starting with `after` seconds of silence."""
    if not shutil.which("espeak-ng"):
        missing("espeak-ng isn't installed")
    command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", "--stdin"]
    with wave.open(io.BytesIO(subprocess.check_output(command, input=words.encode()))) as file:
        samples, rate = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15, file.getframerate()
    resampled = np.interp(np.arange(0, len(samples), rate / RATE), np.arange(len(samples)), samples)
    return np.concatenate([silence(after), resampled])


def silence(seconds):
    return np.zeros(round(seconds * RATE))


def clip(frames, *sounds, format="mp4", fps=FPS, codec=None, prepare=lambda file, track: None):
    """A file's bytes. Each sound is a track: an array of samples, or of two rows for left and right.

    `prepare` gets the container and its video track before anything is written.
    """
    buffer, frames = io.BytesIO(), iter(frames)
    codec, sound_codec = codec or CODECS[format][0], CODECS[format][1]
    with av.open(buffer, "w", format) as file:
        image = next(frames, None)
        video = image and file.add_stream(codec, Fraction(fps), FAST.get(codec), width=image.width, height=image.height)
        tracks = [file.add_stream(sound_codec, RATE, layout="stereo") for _ in sounds]
        prepare(file, video)
        while image:
            file.mux(video.encode(av.VideoFrame.from_image(image)))
            if not (image := next(frames, None)):
                file.mux(video.encode(None))
        for track, sound in zip(tracks, sounds, strict=True):
            _add_sound(file, track, sound)
    return buffer.getvalue()


def looped(data, times, sound):
    """An MP4 with the pictures of a silent one that many times over, which is far quicker than encoding them."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as file:
        for turn in range(times):
            with av.open(io.BytesIO(data)) as source:
                [original] = source.streams
                if not turn:
                    video, track = (
                        file.add_stream_from_template(original),
                        file.add_stream("aac", RATE, layout="stereo"),
                    )
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.pts, packet.dts = (time + turn * original.duration for time in (packet.pts, packet.dts))
                    packet.stream = video
                    file.mux(packet)
        _add_sound(file, track, sound)
    return buffer.getvalue()


def _add_sound(file, track, sound):
    both = np.ascontiguousarray(np.broadcast_to(sound, (2, sound.shape[-1])), np.float32)
    frame = av.AudioFrame.from_ndarray(both, "fltp", "stereo")
    frame.sample_rate, frame.pts = RATE, 0
    file.mux([*track.encode(frame), *track.encode(None)])


def data_uri(data):
    return f"data:video/mp4;base64,{base64.b64encode(data).decode()}"
