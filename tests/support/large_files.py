"""The files whose memory the tests bound, and whose processor time the benchmarks measure."""

import io
import struct
import zlib
from itertools import chain

import numpy as np
from PIL import Image

from tests.support.clips import RATE, card, clip, footage, hold, looped, speech

SENTENCE = "On day {} we walked down to the river, and watched the boats go past until the evening."
HD = (1280, 720)


def black_png(side, channels):
    packer = zlib.compressobj(1)
    rows = b"".join(packer.compress(bytes(1 + channels * side)) for _ in range(side)) + packer.flush()
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, {1: 0, 4: 6}[channels], 0, 0, 0),
        b"IDAT" + rows,
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def large_jpeg():
    """Of 48 megapixels, as a phone takes them."""
    buffer = io.BytesIO()
    Image.new("RGB", (8064, 6048), "teal").save(buffer, "JPEG")
    return buffer.getvalue()


def minute_of_video():
    """720p, with speech throughout."""
    sentences = [speech(SENTENCE.format(day), after=0.3) for day in range(1, 12)]
    talk = np.resize(np.concatenate(sentences), 60 * RATE)
    shots = (footage(2, seed, HD, fps=30) for seed in range(3))
    return looped(clip(chain(*shots), fps=30), 10, talk)


def too_long_video():
    return clip(hold(card("LONG", HD), 184, fps=0.25), fps=0.25)


def too_large_video():
    return clip([card("LARGE", (4096, 2304))])
