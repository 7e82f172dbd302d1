"""Photos that carry a clip, laid out as Google's Motion Photo format and Samsung's phones do."""

import struct

import numpy as np
import pytest

from tests.support.clips import RATE, card, clip, hold

STILL, HIDDEN = card("A NICE DAY"), card("BRING A SPOON", paper="yellow")


def box(kind, body):
    return struct.pack(">I4s", 8 + len(body), kind) + body


def samsung_trailer(video):
    """A named field, then the directory of fields."""
    field = struct.pack("<HHI", 0, 0x0A30, 16) + b"MotionPhoto_Data" + video
    directory = b"SEFH" + struct.pack("<IIHHII", 106, 1, 0, 0x0A30, len(field), len(field))
    return field + directory + struct.pack("<I", len(directory)) + b"SEFT"


KINDS = {
    "google jpeg": ("JPEG", lambda video: video),
    "samsung jpeg": ("JPEG", samsung_trailer),
    "google heic": ("HEIF", lambda video: box(b"mpvd", video)),
    "google avif": ("AVIF", lambda video: box(b"mpvd", video)),
    "samsung heic": ("HEIF", lambda video: box(b"sefd", samsung_trailer(video))),
}


@pytest.fixture(scope="module")
def video():
    return clip(hold(HIDDEN, 1))


def codes(content):
    return [problem.code for problem in content.unseen]


@pytest.mark.parametrize("kind", KINDS)
async def test_the_clip_follows_the_still(load, watch, encode, video, kind):
    format, wrap = KINDS[kind]
    photo = encode(STILL, format) + wrap(video)
    for content in (await load(photo), await watch(photo)):
        assert (len(content.sources), content.unseen) == (1, ())
        for picture, image in zip(content.pictures, (STILL, HIDDEN), strict=True):
            assert np.abs(np.asarray(picture.open(), int) - image).mean() < 4


async def test_a_clip_that_cannot_be_seen_is_unseen_and_the_still_is_kept(load, encode, video):
    still = encode(STILL, "JPEG")
    contents = {
        "video_damaged": await load(still + video[:-200]),
        "video_too_long": await load(still + clip(hold(HIDDEN, 20, fps=1), fps=1)),
        "video_too_large": await load(still + video * 3),
        "too_many_images": await load(still + video, max_videos=0),
    }
    for code, content in contents.items():
        assert codes(content) == [code] and content.pictures[0] == (await load(still)).pictures[0]


async def test_the_clips_sound_must_be_heard(load, encode):
    photo = encode(STILL, "JPEG") + clip(hold(HIDDEN, 1), 0.3 * np.sin(np.arange(RATE) / 10))
    assert codes(await load(photo, speech_model="")) == ["sound_unheard"]


async def test_a_heic_files_own_track_is_seen_or_unseen_but_never_ignored(load, encode, video):
    content = await load(encode(STILL, "HEIF") + video[video.index(b"moov") - 4 :])
    assert codes(content) == ["video_damaged"]
