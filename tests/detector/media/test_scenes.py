"""Which frames of a video are chosen."""

import io
from itertools import chain

import av
import numpy as np
import pytest
from PIL import Image

from detector.media.scenes import SKETCH_SIDE, Frame, FrameChooser
from detector.media.settings import MediaSettings
from detector.media.video import decode_video
from tests.support.clips import captioned, card, clip, footage, hold

CARD = card("BRING A SPOON")
WHOLE, BAND = (0, 0, 320, 180), (40, 70, 280, 110)


def see(*parts, most=32, **options):
    return decode_video(clip(chain(*parts), **options), MediaSettings(), most)


def shows(seen, image, box=WHOLE):
    """By the dark pixels, so that other words on the same paper don't count."""
    wanted = np.asarray(image.crop(box).convert("L"), int)
    looks = (np.asarray(picture.open().crop(box).convert("L"), int) for picture in seen.pictures)
    return any((np.abs(look - wanted) > 90).mean() < 0.001 for look in looks)


def laid_over(frames, image, box=BAND):
    for frame in frames:
        frame.paste(image.crop(box), box)
        yield frame


@pytest.mark.parametrize("seed", range(3))
def test_a_card_anywhere_in_a_shot_is_seen_at_any_frame_rate(seed):
    random = np.random.default_rng(seed)
    fps = [8, 24, 60][seed]
    shot = list(footage(2, seed, fps=fps))
    at = random.integers(len(shot))
    seen = see(shot[:at], hold(CARD, 0.5, fps), shot[at:], most=8, fps=fps)
    assert shows(seen, CARD) and seen.problem is None


def test_a_card_that_fades_in_and_out_is_seen():
    shot = list(footage(4))
    fading = [Image.blend(frame, CARD, min(1, number / 24)) for number, frame in enumerate(shot[24:60])]
    assert shows(see(shot[:24], fading, fading[::-1], shot[24:]), CARD)


def test_a_caption_over_moving_footage_is_seen():
    shot = list(footage(8))
    seen = see(shot[:100], laid_over(shot[100:112], CARD), shot[112:])
    assert shows(seen, CARD, BAND) and seen.problem is None


def test_a_small_caption_over_a_fast_pan_is_seen(sample):
    data = sample("caption-over-pan.mp4")
    with av.open(io.BytesIO(data)) as file:
        with_caption = list(file.decode(video=0))[45].to_image()
    band = np.asarray(with_caption.convert("L"))[225:]
    letters = band > 240
    seen = decode_video(data, MediaSettings(), 32)
    brightness = [np.asarray(picture.open().convert("L"))[225:][letters].mean() for picture in seen.pictures]
    assert max(brightness) > 230 > min(brightness) and seen.problem is None


def chosen_numbers(frames, fps):
    """Which of the frames are chosen."""
    chooser, numbers = FrameChooser(64, 1536), []
    for number, image in enumerate(frames):
        sketch = np.array(image.resize((SKETCH_SIDE, SKETCH_SIDE)).convert("YCbCr").split(), np.int16)
        chooser.add(Frame(sketch, 1 / fps, lambda number=number, image=image: numbers.append(number) or image))
    return numbers


@pytest.mark.parametrize("fps", [7, 10, 30])
def test_no_second_of_moving_footage_goes_without_a_frame(fps):
    numbers = chosen_numbers(footage(5, fps=fps), fps)
    assert np.diff([-1, *numbers, 5 * fps]).max() <= fps and len(numbers) <= 7


@pytest.mark.parametrize("fps", [10, 30])
def test_captions_that_come_a_word_at_a_time_are_all_seen(fps):
    shot, length = list(footage(4, fps=fps)), round(0.4 * fps)
    words = ["bring", "your", "spoons", "down", "to the", "river", "after", "dark"]
    frames = chain(*(captioned(shot[n * length : (n + 1) * length], word) for n, word in enumerate(words)))
    assert {number // length for number in chosen_numbers(frames, fps)} == set(range(8))


def test_a_card_that_shakes_or_flashes_for_one_frame_is_seen():
    shaking = [CARD.rotate(0, translate=(number * 7 % 11, number * 5 % 7), fillcolor="white") for number in range(12)]
    flash = card("ONE FRAME", paper="yellow")
    seen = see(footage(1), shaking, footage(1, 1), [flash], footage(1, 2))
    assert shows(seen, shaking[0]) and shows(seen, flash)


def test_one_word_that_changes_is_seen_and_repeats_and_blanks_are_not():
    other, blank = card("BRING A SPOOK"), card("", paper="black")
    seen = see(*(hold(image, 0.5) for image in (blank, CARD, other, CARD, blank, other)))
    assert len(seen.pictures) == 2 and shows(seen, CARD) and shows(seen, other)
    assert len(see(hold(blank, 1)).pictures) == 1


def test_a_shot_that_outlasts_its_frames_is_partly_unseen_and_they_span_it():
    whole, cut = see(footage(12)), see(footage(12), most=6)
    assert (len(whole.pictures), whole.problem) == (13, None)
    assert (len(cut.pictures), cut.problem.code) == (6, "video_too_many_scenes")
    assert whole.pictures.index(cut.pictures[-1]) >= 9


def test_faint_words_are_no_repeat():
    faint = Image.blend(CARD, card("AND A KNIFE\n\n\n"), 0.08)
    assert len(see(hold(Image.blend(CARD, card(""), 0.08), 1), hold(faint, 1)).pictures) == 2


def test_a_still_picture_is_one_frame_however_long_it_stays():
    seen = see(hold(next(footage(1)), 90, fps=6), most=2, fps=6)
    assert (len(seen.pictures), seen.problem) == (1, None)


@pytest.mark.parametrize("kind", ["shots", "slides", "captions"])
def test_with_more_scenes_than_frames_the_video_is_partly_unseen(kind):
    shot = list(footage(4))
    parts = {
        "shots": [footage(0.5, seed) for seed in range(8)],
        "slides": [hold(card(f"STEP {number}"), 0.5) for number in range(8)],
        "captions": [laid_over(shot[12 * n : 12 * n + 12], card(f"{n} " * 7)) for n in range(8)],
    }[kind]
    data = clip(chain(*parts))
    few, enough = (decode_video(data, MediaSettings(), most) for most in (6, 18))
    assert (len(few.pictures), few.problem.code, enough.problem) == (6, "video_too_many_scenes", None)
