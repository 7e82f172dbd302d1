"""Speech in videos, with the real Whisper and espeak-ng's voice."""

import re
import subprocess
import sys
from contextlib import aclosing
from functools import partial
from itertools import chain
from urllib.request import urlopen

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from detector.media import failures
from detector.media.files import SAMPLE_RATE
from detector.media.settings import MediaSettings
from detector.models.speech import WhisperTranscriber, passages, phrases
from tests.support.clips import card, clip, data_uri, footage, hold, silence, speech
from tests.support.examples import judge

STILL = hold(card("BRING A SPOON"), 1)


@pytest.fixture
def listen(watch, whisper):
    return partial(watch, transcriber=whisper)


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 100 * SAMPLE_RATE))
def test_passages_hold_all_the_sound_and_fit_the_model(length):
    sound = np.random.default_rng(length).random(length, np.float32)
    parts = list(passages(sound))
    assert np.array_equal(np.concatenate(parts), sound) and max(map(len, parts)) <= 30 * SAMPLE_RATE
    pieces = list(phrases(parts[0]))
    assert np.array_equal(np.concatenate(pieces), parts[0]) and max(map(len, pieces)) <= 5 * SAMPLE_RATE


async def test_quiet_speech_after_a_pause_and_across_the_half_minute_is_heard(listen):
    first, second = speech("Good morning to all of you."), speech("The meeting starts in the evening.")
    sound = np.concatenate([first, silence(27), second / 50])
    content = await listen(clip(STILL, sound), text="look")
    assert words(content.speech) == "good morning to all of you the meeting starts in the evening"
    assert (content.text, content.unseen) == ("look", ())


async def test_passages_keep_their_order_and_their_language(listen):
    said = [("Good morning.", "en-us"), ("Buenos días, muchas gracias a todos.", "es")]
    said += [(f"The meeting starts in the {time}.", "en-us") for time in ("evening", "afternoon", "summer")]
    spoken = [np.concatenate([speech(sentence, voice=voice), silence(30)]) for sentence, voice in said]
    content = await listen(clip(STILL, np.concatenate(spoken[:3]), np.concatenate(spoken[3:])))
    assert [words(line).split()[-1] for line in content.speech.splitlines()] == [
        words(sentence).split()[-1] for sentence, _ in said
    ]
    assert content.unseen == ()


async def test_a_second_language_in_one_passage_is_heard(listen):
    english = speech("Good morning to all of you, the meeting starts in the evening. We will talk about the garden.")
    spanish = speech("Buenos días, muchas gracias a todos por venir a la fiesta.", voice="es")
    content = await listen(clip(STILL, np.concatenate([english, spanish])))
    assert "talk about the garden" in words(content.speech) and "por venir a la fiesta" in words(content.speech)
    assert content.unseen == ()


async def test_a_passage_in_more_languages_than_are_heard_is_unseen(listen, monkeypatch):
    monkeypatch.setattr("detector.models.speech._MOST_LANGUAGES", 1)
    sound = np.concatenate([speech("Then we all walk to the river."), speech("Muchas gracias a todos.", voice="es")])
    assert [problem.code for problem in (await listen(clip(STILL, sound))).unseen] == ["sound_unheard"]


async def test_one_passage_that_is_cut_off_leaves_the_video_unseen(listen, monkeypatch):
    monkeypatch.setattr("detector.models.speech._MOST_TOKENS", 8)
    short, long = (
        speech("Good morning."),
        speech("The meeting starts in the evening, and then we all walk to the river."),
    )
    assert (await listen(clip(STILL, short))).unseen == ()
    assert [problem.code for problem in (await listen(clip(STILL, short, long))).unseen] == ["sound_unheard"]


@pytest.mark.heavy
async def test_sound_with_no_transcriber_is_unseen_and_the_frames_are_kept(watch, tmp_path):
    data = clip(STILL, speech("Hello."))
    off, broken = await watch(data, speech_model=""), await watch(data, speech_model=str(tmp_path))
    assert (len(off.pictures), off.unseen[0].code) == (1, "sound_unheard")
    assert len(broken.pictures) == 1 and broken.unseen[0].code in failures.TEMPORARY
    assert "media.speech_model" in broken.unseen[0].message


def test_a_silent_track_needs_no_transcriber_and_no_torch():
    script = """
import asyncio, sys
from tests.support.loader import new_loader
from detector.messages import Post
content = asyncio.run(new_loader().load(Post(id="p", videos=[input()])))
print(content.is_whole, {"torch", "transformers", "av", "onnxruntime"} & set(sys.modules))
"""
    video = data_uri(clip(STILL, silence(1)))
    assert subprocess.check_output([sys.executable, "-c", script], input=video, text=True) == "True set()\n"


async def test_a_half_second_card_and_a_spoken_sentence_reach_the_judge(make_parts, model):
    parts, sign = await make_parts(), card("BRING A SPOON")
    frames = chain(footage(2), hold(sign, 0.5), footage(2, seed=1))
    video = data_uri(clip(frames, speech("Good morning, the meeting starts in the evening.", after=1), format="webm"))
    [verdict] = await judge(parts, "look", videos=[video])
    assert (verdict.action, verdict.error) == ("allow", None)
    assert any("the meeting starts in the evening" in words(call.prompt) for call in model.calls)
    shown = [Image.open(urlopen(address)).convert("RGB") for call in model.calls for address in call.pictures]
    assert min(np.abs(np.asarray(image, int) - sign).mean() for image in shown) < 3
    [verdict] = await judge(await make_parts(media={"speech_model": ""}), "look", videos=[video])
    assert (verdict.action, verdict.error.code) == ("review", "sound_unheard")


@pytest.mark.heavy
async def test_a_checkpoint_that_doesnt_say_whether_it_is_multilingual_is_heard(monkeypatch):
    from transformers import WhisperForConditionalGeneration as Whisper

    def silent_on_it(*arguments, load=Whisper.from_pretrained, **options):
        model = load(*arguments, **options)
        del model.generation_config.is_multilingual
        return model

    monkeypatch.setattr(Whisper, "from_pretrained", silent_on_it)
    async with aclosing(WhisperTranscriber(MediaSettings().speech_model)) as transcriber:
        heard = await transcriber.transcribe([speech("Good morning to you")[::3].astype(np.float32)])
    assert "morning" in heard.speech.lower()
