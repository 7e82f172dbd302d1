import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support.clips import captioned, card, footage

FORMATS = ["GIF", "PNG", "WEBP", "AVIF"]
BLANK = Image.new("RGB", (64, 64), "white")


def bar(column):
    """A frame that is known by where its black bar starts."""
    frame = BLANK.copy()
    frame.paste("black", (column, 0, column + 8, 64))
    return frame


def columns(content):
    return [int(np.argmax(np.asarray(picture.open())[32, :, 0] < 128)) for picture in content.pictures]


@pytest.fixture
def animate(encode):
    def animate(frames, format="GIF", duration=50, **options):
        return encode(frames[0], format, save_all=True, append_images=frames[1:], duration=duration, **options)

    return animate


@pytest.mark.parametrize("format", FORMATS)
async def test_blank_and_repeated_frames_are_skipped_without_a_warning(load, animate, format):
    frames = [BLANK, bar(8), bar(40), BLANK, bar(8), bar(40)]
    content = await load(animate(frames, format, duration=300, lossless=True, quality=100))
    assert (columns(content), content.warnings, content.unseen) == ([8, 40], (), ())


async def test_an_animation_that_is_blank_throughout_gives_one_picture(load, animate):
    content = await load(animate([BLANK, Image.new("RGB", (64, 64))]))
    assert (len(content.pictures), content.unseen) == (1, ())


async def test_every_slide_is_seen_or_the_animation_is_partly_unseen(load, sample):
    whole, cut = await load(sample("slides.gif")), await load(sample("slides.gif"), max_frames=7)
    assert (len(set(whole.pictures)), whole.unseen) == (8, ())
    assert (len(cut.pictures), [problem.code for problem in cut.unseen]) == (7, ["too_many_pictures"])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("duration", [10, 100, 1500])
async def test_words_that_follow_one_another_are_all_seen(load, animate, format, duration):
    """Browsers show a frame of 10 milliseconds for 100."""
    content = await load(animate([card(f"word {number}") for number in range(12)], format, duration=duration))
    assert (len(content.pictures), content.unseen) == (12, ())


async def test_a_reaction_gif_is_seen_whole_in_few_pictures(load, animate):
    content = await load(animate(list(captioned(footage(4, fps=10), "MONDAY AGAIN")), duration=100))
    assert 4 <= len(content.pictures) <= 8 and (content.unseen, content.warnings) == ((), ())


async def test_a_frame_that_stands_out_is_seen(load, animate):
    frames = [bar(1 + step % 9) for step in range(60)]
    frames[37] = bar(50)
    content = await load(animate(frames))
    assert 50 in columns(content) and content.unseen == ()


async def test_each_frame_of_a_long_animation_is_cut_into_parts(load, animate):
    content = await load(animate([card(words).resize((320, 4000)) for words in ("one", "two")], duration=500))
    assert ([picture.open().width for picture in content.pictures], content.unseen) == ([320] * 6, ())


@pytest.mark.parametrize("format", FORMATS)
async def test_flashes_do_not_crowd_out_the_frame_that_is_shown_longest(load, animate, format):
    frames = [bar(column) for column in (2, 20, 22, 24, 40, 54)]
    assert 22 in columns(await load(animate(frames, format, duration=[20, 20, 5000, 20, 20, 20])))


async def test_frames_that_differ_by_one_small_word_are_both_kept(load, animate):
    frames = [Image.new("RGB", (1200, 1200), "white") for _ in range(2)]
    for frame, word in zip(frames, ("I love them", "I lose them"), strict=True):
        ImageDraw.Draw(frame).text((600, 600), word, "grey")
    assert len((await load(animate(frames))).pictures) == 2


@pytest.mark.parametrize("limit", [{"max_scanned_frames": 2}, {"max_scanned_pixels": 2 * 64 * 64}])
async def test_frames_past_the_budget_are_unseen(load, animate, limit):
    assert not (await load(animate([bar(8), bar(24)]), **limit)).unseen
    content = await load(animate([bar(8), bar(24), bar(40)]), **limit)
    assert (columns(content), content.unseen[0].code) == ([8, 24], "animation_too_long")
    assert f"from frame 3 on, the animation is past media.{next(iter(limit))}" in content.unseen[0].message


async def test_work_is_bounded_on_half_a_million_frames(load):
    head = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff"
    frame = b",\0\0\0\0\1\0\1\0\0\2\2\x44\1\0"
    content = await load(head + frame * 500_000 + b";", max_scanned_frames=200)
    assert len(content.pictures) == 1
    assert "from frame 201 on" in content.unseen[0].message


@pytest.mark.parametrize("format", ["GIF", "PNG"])
async def test_a_truncated_animation_gives_its_good_frames_and_is_unseen(load, animate, format):
    content = await load(animate([bar(8), bar(24), bar(40)], format)[:-40])
    assert (columns(content), content.unseen[0].code) == ([8, 24], "image_damaged")


def cartoon(kind="ball", words=lambda number: ""):
    """Fifty frames of a ball that circles on a plain ground, with each frame's words below it or on it."""
    for number in range(50):
        frame = Image.new("RGBA", (240, 240), (0, 0, 0, 0) if kind == "transparent" else "white")
        draw = ImageDraw.Draw(frame)
        x, y = 120 + 70 * np.cos(number / 8), 110 + 70 * np.sin(number / 8)
        squash = 4 * np.sin(number) if kind == "squashed" else 0
        outline = "black" if kind == "outlined" else None
        draw.ellipse((x - 20, y - 20 + squash, x + 20, y + 20 - squash), "red", outline, width=3)
        if kind == "two":
            draw.rectangle((20 + 3 * number, 214, 40 + 3 * number, 234), "blue")
        draw.text((x, y) if kind == "lettered" else (120, 225), words(number), "black", font_size=12, anchor="mm")
        yield frame


@pytest.mark.parametrize("kind", ["ball", "outlined", "squashed", "two", "transparent", "captioned"])
async def test_a_cartoon_is_seen_whole_in_few_pictures(load, animate, kind):
    frames = list(cartoon(kind, lambda number: "MONDAY AGAIN" if kind == "captioned" else ""))
    content = await load(animate(frames, duration=100, disposal=2))
    assert 5 <= len(content.pictures) <= 10 and content.unseen == ()


@pytest.mark.parametrize("kind", ["ball", "lettered"])
async def test_words_that_change_while_a_shape_moves_are_all_seen(load, animate, kind):
    frames = list(cartoon(kind, lambda number: f"no {number}"))[:20]
    assert len((await load(animate(frames, duration=100))).pictures) == 20


@pytest.mark.parametrize("size", [(320, 180), (64, 400)])
async def test_letters_that_follow_one_another_are_all_seen(load, animate, size):
    frames = [card(letter, size) for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    assert len((await load(animate(frames, duration=100))).pictures) == 26


async def test_grey_words_that_flash_on_transparency_are_seen(load, animate):
    frames = list(cartoon("transparent"))[:20]
    ImageDraw.Draw(frames[14]).text((20, 210), "bring a spoon", "grey", font_size=20)
    content = await load(animate(frames, "PNG", duration=100))
    assert max(np.ptp(picture.open().crop((0, 210, 240, 240))) for picture in content.pictures) > 55
