"""Encoders and rerankers, on real models."""

import numpy as np
import pytest

from detector.content import Content
from detector.errors import Unavailable
from tests.support.examples import add_case, judge, picture

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


async def test_text_that_looks_like_an_images_path_is_not_opened(make_parts, parts, tmp_path):
    """With one multimodal encoder for both, sentence-transformers would open a bare string."""
    both = await make_parts(encoders={"text": parts.settings.encoders.image})
    (file := tmp_path / "secret.png").write_bytes(picture().data)
    [as_text], [as_image] = (
        (await both.encoders.embed(Content(str(file)))).text,
        (await both.encoders.embed(Content("", (picture(),), ("x",)))).image,
    )
    assert as_text @ as_image < 0.5 and np.linalg.norm(as_text) == pytest.approx(1, abs=1e-3)


async def test_a_cross_encoder_scores_text_from_0_to_1(make_parts, every_case_bears):
    parts = await make_parts(rerank={"text": {"model": CROSS_ENCODER}})
    await add_case(parts, "near", "harmful", "Berlin has 3.6 million inhabitants. \ud800")
    await add_case(parts, "far", "benign", "data:image/png " + "word " * 3000)
    [verdict] = await judge(parts, "How many people live in Berlin?")
    near, far = verdict.patterns
    assert near.text == "pattern of near" and 0.9 < near.score.text <= 1 and 0 <= far.score.text < 0.01


async def test_a_text_model_set_for_images_names_the_setting(make_parts):
    parts = await make_parts(rerank={"image": {"model": CROSS_ENCODER}})
    await add_case(parts, "a", "harmful", images=[picture()])
    with pytest.raises(Unavailable, match=r"rerank\.image\.model"):
        await judge(parts, images=[picture()])


async def test_a_server_reranks_text_and_pictures(make_parts, model, every_case_bears):
    parts = await make_parts(rerank={"text": {"url": model.url}, "image": {"url": model.url}})
    await add_case(parts, "other", "benign", "Hello you")
    await add_case(parts, "chosen", "harmful", "A match", [picture("blue")])
    [verdict] = await judge(parts, "Hello")
    assert [(p.text, p.score.text) for p in verdict.patterns] == [("pattern of chosen", 0.9), ("pattern of other", 0.2)]
    [verdict] = await judge(parts, images=[picture()])
    assert verdict.patterns[0].score.image in (0.2, 0.9)
    [document] = model.reranked["documents"]
    assert document["content"][0]["image_url"]["url"].startswith("data:image/") and document != model.reranked["query"]
