"""Turning OCR on in a store that has cases."""

import io

import pytest

from detector.content import Picture
from detector.errors import Unavailable
from kb_sync.cases.curation import switch_encoders
from tests.support import clips
from tests.support.examples import add_case, calibrate, import_texts, judge, starter_set


def meme(words, paper):
    clips.card(words, (640, 360), paper).save(file := io.BytesIO(), "PNG")
    return Picture(file.getvalue())


async def test_the_words_in_pictures_reach_retrieval_and_the_judge_and_change_no_calibration(make_parts, model):
    blind = await make_parts()
    await import_texts(blind, starter_set())
    await add_case(blind, "meme", "harmful", images=[meme("Send them all home", "white")])
    await calibrate(blind)
    await blind.stack.aclose()
    parts = await make_parts(media={"ocr": True}, judge={"url": model.url, "pictures": False})
    with pytest.raises(Unavailable, match="kb reindex"):
        await judge(parts, "Send them all back home")
    await switch_encoders(parts.database, parts.encoders, parts.media)
    [verdict] = await judge(parts, images=[meme("Send them all back home", "yellow")])
    assert verdict.patterns[0].score.text > 0.8 and "Send them all back home" in model.of_kind("judge")[-1].prompt
    assert verdict.action == "review" and verdict.calibration_id is None
