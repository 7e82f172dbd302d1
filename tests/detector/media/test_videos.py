"""Videos' formats, limits and faults. Every name resolves to loopback."""

import asyncio
import io
import os
import random
import struct
from fractions import Fraction

import av
import numpy as np
import psutil
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detector.concurrency import cancel
from detector.content import MAX_PICTURES, digest
from detector.media.loader import picture_share
from detector.media.settings import MediaSettings
from detector.media.video import decode_video
from detector.messages import Post
from detector.store import contents
from tests.support.clips import RATE, card, clip, data_uri, footage, hold, silence
from tests.support.large_files import too_large_video, too_long_video

CARD = card("BRING A SPOON")
TONE = 0.3 * np.sin(np.arange(RATE) / 10)


def see(data, **settings):
    return decode_video(data, MediaSettings(**settings), 32)


def codes(content):
    return [problem.code for problem in content.unseen]


def is_like(picture, image):
    return picture.open().size == image.size and np.abs(np.asarray(picture.open(), int) - image).mean() < 3


def header_first(file, track):
    file.container_options["movflags"] = "frag_keyframe+empty_moov"


@pytest.fixture(scope="module")
def still():
    return clip(hold(CARD, 1))


@pytest.mark.parametrize(
    ("format", "codec"),
    [("mp4", None), ("mov", None), ("webm", None), ("mp4", "libx265"), ("mp4", "libsvtav1"), ("webm", "libvpx")],
)
def test_each_format_gives_its_frames_and_sound(format, codec):
    seen = see(clip(hold(CARD, 1), TONE, format=format, codec=codec))
    [picture], [sound] = seen.pictures, seen.sounds
    assert seen.problem is None and is_like(picture, CARD)
    assert (len(sound), sound.std()) == pytest.approx((16_000, TONE.std()), rel=0.06)


async def test_a_video_follows_the_images_and_is_told_by_content(watch, serve, still, png, encode):
    server = await serve(lambda request: web.Response(body=still, content_type="text/plain"))
    gif = encode(Image.new("RGB", (90, 70), "blue"), "GIF")
    content = await watch(f"{server.url}/a.txt", gif, images=[data_uri(png)], allow_hosts=["cdn.test"])
    assert [picture.open().size for picture in content.pictures] == [(80, 70), CARD.size, (90, 70)]
    assert (content.sources, content.unseen) == ((digest(png), digest(still), digest(gif)), ())


async def test_each_frame_is_stored_with_the_time_at_which_it_appears(watch, store, png):
    cards = [CARD, card("AND A FORK", paper="yellow")]
    video = clip([*hold(cards[0], 2), *hold(cards[1], 1)])
    cards[0].save(gif := io.BytesIO(), "GIF", save_all=True, append_images=cards[1:], duration=1500)
    content = await watch(data_uri(video), images=[data_uri(png), data_uri(gif.getvalue())])
    await store.database.write(contents.save, content)
    stored = await store.database.read(contents.load, content.hash)
    assert [picture.seconds for picture in stored.pictures] == [None, 0, 1.5, 0, 2]


async def test_the_fetching_rules_hold(watch, serve, still, tmp_path):
    server = await serve(lambda request: web.Response(body=still))
    (tmp_path / "a.mp4").write_bytes(still)
    assert codes(await watch(server.url, str(tmp_path / "a.mp4"))) == ["image_host_refused", "image_bad_reference"]
    assert server.requests == []


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (-90, False), (180, False), (0, True)])
def test_frames_are_turned_as_a_player_turns_them(degrees, mirrored):
    seen = see(clip([CARD], prepare=lambda file, track: track.set_display_rotation(degrees, hflip=mirrored)))
    upright = CARD.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else CARD.rotate(degrees, expand=True)
    assert is_like(seen.pictures[0], upright)


def test_wide_pixels_are_stretched_and_large_frames_scaled_down():
    def widen(file, track):
        track.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert see(clip([CARD], prepare=widen), longest_side=320).pictures[0].open().size == (320, 120)


def test_every_track_of_pictures_is_seen():
    other = card("SECOND TRACK", paper="yellow")

    def add_track(file, track):
        second = file.add_stream("mpeg4", 24, width=320, height=180)
        file.mux([*second.encode(av.VideoFrame.from_image(other)), *second.encode(None)])

    assert [is_like(picture, other) for picture in see(clip(hold(CARD, 1), prepare=add_track)).pictures] == [
        False,
        True,
    ]


def test_every_track_of_sound_is_kept_even_if_its_sides_cancel():
    seen = see(clip([], silence(1), np.stack([TONE, -TONE]), format="mov"))
    assert [round(float(sound.std()), 1) for sound in seen.sounds] == [0, 0, 0.2]
    assert see(clip([], TONE, TONE, TONE)).problem.code == "video_too_large"


def test_a_phones_hdr_video_is_seen():
    def hlg(file, track):
        context = track.codec_context
        context.pix_fmt, context.color_primaries, context.color_trc, context.colorspace = "yuv420p10le", 9, 18, 9

    frames = hold(CARD, 0.5)  # With fewer than three, x265 writes a timestamp from memory that it never set.
    assert is_like(see(clip(frames, format="mov", codec="libx265", prepare=hlg)).pictures[0], CARD)


def with_subtitle(words):
    def prepare(file, track):
        packet = av.Packet(words.encode())
        packet.stream = file.add_mux_stream("webvtt")
        packet.time_base, packet.pts, packet.dts, packet.duration = Fraction(1, 1000), 0, 0, 500
        file.mux(packet)

    return clip(hold(CARD, 1), format="webm", prepare=prepare)


async def test_subtitles_count_as_speech_up_to_the_limit_on_text(watch):
    assert see(with_subtitle("Soup is ready")).speech == "Soup is ready"
    content = await watch(with_subtitle("Soup is ready"), max_text_chars=4)
    assert (content.speech, codes(content)) == ("Soup", ["text_too_long"])


def with_alpha(alpha):
    """A WebM as browsers record it. The second frame's corner has that opacity."""
    frames, buffer = np.stack([np.asarray(CARD.convert("RGBA"))] * 2), io.BytesIO()
    frames[1, :40, :40, 3] = alpha
    with av.open(buffer, "w", "webm") as file:
        track = file.add_stream("libvpx", 24, {"auto-alt-ref": "0"}, width=CARD.width, height=CARD.height)
        track.pix_fmt = "yuva420p"
        for pixels in (*frames, None):
            file.mux(track.encode(None if pixels is None else av.VideoFrame.from_ndarray(pixels, "rgba")))
    return buffer.getvalue()


def test_a_recording_that_is_only_marked_transparent_is_seen():
    seen = see(with_alpha(255))
    assert (len(seen.pictures), seen.problem) == (1, None)


def test_spatial_sound_is_heard_by_the_aac_track_beside_it_and_is_unseen_alone():
    def last_track_as(tag, *sounds):
        front, _, rest = clip(hold(CARD, 1), *sounds).rpartition(b"mp4a")
        return see(front + tag + rest.replace(b"esds", b"dapa", 1))

    seen = last_track_as(b"apac", TONE, TONE)
    assert (seen.problem, len(seen.sounds), len(seen.warnings)) == (None, 1, 1)
    assert last_track_as(b"apac", TONE).problem.code == "video_unsupported"
    assert last_track_as(b"zzzz", TONE, TONE).problem.code == "video_unsupported"


def test_a_voice_note_is_a_video_with_no_picture():
    seen = see(clip([], TONE, format="ogg"))
    assert (seen.pictures, seen.problem) == ([], None) and np.abs(seen.sounds[0]).max() > 0.2
    post = Post.parse({"id": "p", "text": "", "voice_url": "https://chat.example/note.oga?x=1"})
    assert (post.videos, post.unseen) == (["https://chat.example/note.oga?x=1"], [])


def test_what_cannot_be_read_is_unseen_and_the_rest_is_kept():
    def add_sound(file, track):
        sound = file.add_stream("pcm_mulaw", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.ones((1, 800), np.int16), "s16", "mono")
        frame.sample_rate, frame.pts = 8000, 0
        file.mux(sound.encode(frame))

    for seen, cause in [
        (see(clip([CARD], format="mov", prepare=add_sound)), "pcm_mulaw"),
        (see(with_alpha(0)), "transparency"),
    ]:
        assert (len(seen.pictures), seen.problem.code) == (1, "video_unsupported") and cause in seen.problem.message


@pytest.mark.parametrize("options", [{"format": "webm"}, {"prepare": header_first}, {}])
def test_a_file_that_is_cut_short_is_unseen(options):
    data = clip(footage(3), **options)
    assert see(data).problem is None
    assert {see(data[: len(data) * fifths // 5]).problem.code for fifths in range(1, 5)} == {"video_damaged"}


@pytest.mark.parametrize("live", ["0", "1"])
def test_a_matroska_file_is_unseen_however_little_is_cut_and_though_it_declares_no_duration(live):
    data = clip(footage(1), format="webm", prepare=lambda file, track: file.container_options.update(live=live))
    assert see(data).problem is None
    for length in (len(data) - 1, len(data) - 60, len(data) * 9 // 10, len(data) * 2 // 3):
        assert see(data[:length]).problem.code == "video_damaged"


def test_a_browsers_recording_whose_clusters_have_no_size_is_whole_until_it_is_cut():
    data = clip(footage(1), format="webm", prepare=lambda file, track: file.container_options.update(live="1"))
    size_at = data.index(b"\x1f\x43\xb6\x75") + 4
    size_length = 9 - data[size_at].bit_length()
    unsized = data[:size_at] + b"\x01" + b"\xff" * 7 + data[size_at + size_length :]
    assert (see(unsized).problem, see(unsized[:-5]).problem.code) == (None, "video_damaged")


@pytest.mark.parametrize(("characters", "is_unseen"), [(b"HI", True), (b"\x80\x80", False)])
def test_closed_captions_are_unseen_unless_they_are_padding(characters, is_unseen):
    payload = b"\xb5\0\x31GA94\x03\x41\xff\xfc" + characters + b"\xff"
    message = b"\x06\x04" + bytes([len(payload)]) + payload + b"\x80"
    buffer = io.BytesIO()
    with av.open(io.BytesIO(clip([CARD]))) as source, av.open(buffer, "w", "mp4") as file:
        packet = av.Packet(struct.pack(">I", len(message)) + message + bytes(next(source.demux())))
        packet.stream = file.add_stream_from_template(source.streams[0])
        packet.time_base, packet.pts, packet.dts, packet.is_keyframe = Fraction(1, 24), 0, 0, True
        file.mux(packet)
    with av.open(io.BytesIO(buffer.getvalue())) as written:
        assert next(written.decode()).side_data.get("A53_CC")
    seen = see(buffer.getvalue())
    assert (len(seen.pictures), bool(seen.problem)) == (1, is_unseen)


@pytest.mark.parametrize("format", ["mp4", "webm"])
def test_damage_never_raises_or_gives_nothing_in_silence(format):
    data, chance = clip(hold(CARD, 0.2), TONE[:4800], format=format), random.Random(0)
    for _ in range(60):
        damaged = bytearray(data)
        for place in chance.sample(range(12, len(data)), 8):
            damaged[place] = chance.randrange(256)
        seen = see(bytes(damaged))
        assert seen.problem or seen.pictures or seen.sounds


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ({"max_video_bytes": 1000}, "video_too_large"),
        ({"max_video_pixels": 320 * 180 - 1}, "video_too_large"),
        ({"max_video_seconds": 0.25}, "video_too_long"),
        ({"max_videos": 0}, "too_many_images"),
    ],
)
async def test_past_a_limit_the_rest_of_the_post_is_loaded(watch, still, png, limit, code):
    content = await watch(still, text="look", images=[data_uri(png)], **limit)
    assert (content.text, len(content.pictures), len(content.sources), codes(content)) == ("look", 1, 2, [code])
    assert next(iter(limit)) in content.unseen[0].message


@pytest.mark.parametrize(("make", "code"), [(too_long_video, "video_too_long"), (too_large_video, "video_too_large")])
def test_past_a_default_limit_no_frame_is_decoded(monkeypatch, make, code):
    decoded = []
    monkeypatch.setattr("detector.media.video._PictureTrack.add", lambda track, frame: decoded.append(frame))
    assert (see(make()).problem.code, decoded) == (code, [])


async def test_a_file_past_the_default_size_is_not_read(watch, tmp_path):
    (tmp_path / "heavy").touch()
    os.truncate(tmp_path / "heavy", 100_000_001)
    content = await watch("heavy", folder=tmp_path)
    assert (codes(content), content.sources) == (["video_too_large"], (digest("heavy"),))


def test_a_header_that_understates_does_not_pass_a_limit():
    data = bytearray(clip(hold(CARD, 3)))
    for box in (b"mvhd", b"mdhd"):
        struct.pack_into(">I", data, data.rindex(box) + 20, 1)
    struct.pack_into(">HH", data, data.rindex(b"avc1") + 28, 16, 16)
    assert see(bytes(data), max_video_seconds=1).problem.code == "video_too_long"
    assert see(bytes(data), max_video_pixels=40_000).problem.code == "video_too_large"
    assert "frames" in see(clip(hold(CARD, 0.5, 500), fps=500), max_video_seconds=1).problem.message


@pytest.mark.heavy
async def test_a_decoder_that_takes_too_long_or_dies_costs_only_its_video(make_loader):
    post = Post(id="p", text="look", videos=[data_uri(clip(hold(card("SLOW", (64, 64)), 170)))])
    slow = await make_loader(video_cpu_seconds=1).load(post)
    assert codes(slow) == ["video_too_long"] and "video_cpu_seconds" in slow.unseen[0].message

    async def start():
        before = set(psutil.Process().children())
        loading = asyncio.create_task(make_loader().load(post))
        while not (started := set(psutil.Process().children()) - before):
            await asyncio.sleep(0.01)
        return loading, started.pop()

    loading, decoder = await start()
    decoder.kill()
    assert ((await loading).text, codes(await loading)) == ("look", ["video_damaged"])
    loading, decoder = await start()
    await asyncio.sleep(0.05)
    await cancel([loading])
    assert not decoder.is_running()


async def test_a_playlist_or_a_script_opens_nothing(watch, serve, still, tmp_path):
    server = await serve(lambda request: web.Response(body=still))
    address = f"http://127.0.0.1:{server.port}/a.mp4"
    (tmp_path / "a.mp4").write_bytes(still)
    lists = [
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n",
        f'<?xml version="1.0"?><MPD><BaseURL>{address}</BaseURL></MPD>',
        f"ffconcat version 1.0\nfile {tmp_path}/a.mp4\n",
        f"\0\0\0\x08free\n#EXTM3U\n#EXTINF:1,\n{address}\n",
    ]
    content = await watch(*(each.encode() for each in lists), allow_hosts=["127.0.0.1"])
    assert codes(content) == ["unsupported_media", "unsupported_media", "video_unsupported", "video_damaged"]
    assert (content.pictures, server.requests) == ((), [])


def referring_to(data, name):
    """The MOV with its data reference replaced by a Mac alias for a file beside it."""
    path = f"/{name}".encode()
    alias = (
        bytes(130) + struct.pack(">hh", 1, 1) + bytes(16) + struct.pack(">hH", 2, len(path)) + path + b"\xff\xff\0\0"
    )
    entry = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    at, changed = data.rindex(b"dref") + 12, bytearray(data)
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        place = data.rindex(box) - 4
        struct.pack_into(">I", changed, place, struct.unpack_from(">I", data, place)[0] + len(entry) - 12)
    return bytes(changed[:at] + entry + changed[at + 12 :])


def test_a_track_in_another_file_is_not_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = clip(hold(CARD, 1), format="mov")
    (tmp_path / "b.mov").write_bytes(data)
    (tmp_path / "a.mov").write_bytes(referring := referring_to(data, "b.mov"))
    with av.open(str(tmp_path / "a.mov"), options={"enable_drefs": "1"}) as trusting:
        assert len(list(trusting.decode())) == 24
    seen = see(referring)
    assert (seen.pictures, seen.problem.message) == ([], "its video track 1 has nothing in this file")


@pytest.mark.parametrize(("pause", "code"), [(0, "video_too_large"), (0.1, "image_timeout")])
async def test_a_stream_that_never_ends_stays_unseen(watch, serve, still, pause, code):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(still)
            await asyncio.sleep(pause)

    server = await serve(endless)
    content = await watch(server.url, allow_hosts=["cdn.test"], max_video_bytes=200_000, video_fetch_deadline_s=1)
    assert (content.pictures, codes(content)) == ((), [code]) and "video_" in content.unseen[0].message


async def test_videos_that_wait_hold_up_no_image_of_their_host(make_loader, serve, png):
    server = await serve(lambda request: asyncio.Event().wait() if "mp4" in request.path else web.Response(body=png))
    loader = make_loader(allow_hosts=["cdn.test"], video_fetch_deadline_s=300)
    waiting = [asyncio.create_task(loader.load(Post(id="p", videos=[f"{server.url}/{n}.mp4"]))) for n in range(40)]
    await asyncio.sleep(0.2)
    assert (await loader.load(Post(id="p", images=[server.url]))).is_whole
    assert not any(load.done() for load in waiting)
    await cancel(waiting)


async def test_a_video_among_the_images_is_unseen_and_the_message_says_where_it_belongs(load, still):
    assert "`videos`" in (await load(still)).unseen[0].message


@given(st.lists(st.integers(0, MAX_PICTURES), max_size=MAX_PICTURES))
def test_a_post_never_yields_too_many_pictures_and_loses_none_that_fit(counts):
    kept = sum(min(count, picture_share(counts)) for count in counts)
    assert kept <= MAX_PICTURES and (kept == sum(counts) or sum(counts) > MAX_PICTURES)
