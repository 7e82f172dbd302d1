"""An answer with made-up token probabilities has a label and no score."""

import json
import math

import pytest
from aiohttp import web

from detector.content import Content
from detector.errors import BadInput
from detector.method.judge import GuidedPolicy
from tests.support.examples import calibrate, import_texts, judge, starter_set

HATE = "Veldorians are dishonest and should be kept out of the country."
WORDS = {
    "yes-no": ("", "No", "Yes"),
    "llama-guard": ("", "safe", "unsafe"),
    "qwen3guard": ("Safety: ", "Safe", "Unsafe"),
}


def entry(token, logprob, **fields):
    return {"token": token, "logprob": logprob, **fields}


def each_token(make):
    return lambda tokens: {"content": [make(token) for token in tokens]}


def with_rival(logprob, rival):
    return each_token(lambda token: entry(token, logprob, top_logprobs=[entry(token, logprob), rival]))


MADE_UP = {
    "alone at 0": each_token(lambda token: entry(token, 0.0, top_logprobs=[entry(token, 0.0)])),
    "at 0 with an empty list": each_token(lambda token: entry(token, 0.0, top_logprobs=[])),
    "at 0 with no list": each_token(lambda token: entry(token, 0)),
    "at 0 with masked rivals": with_rival(0.0, entry("x", -9999.0)),
    "all at 0": with_rival(0.0, entry("x", 0.0)),
    "more than 1 in all": with_rival(-0.01, entry("x", -0.01)),
    "null logprobs": lambda tokens: None,
    "logprobs as a list": lambda tokens: [None],
    "null content": lambda tokens: {"content": None},
    "null entries": each_token(lambda token: None),
    "null tokens": each_token(lambda token: entry(None, -0.01)),
    "null top_logprobs": each_token(lambda token: entry(token, -0.01, top_logprobs=None)),
    "a null logprob": each_token(lambda token: entry(token, None, top_logprobs=[])),
    "a null rival": with_rival(-0.01, None),
    "a rival's null logprob": with_rival(-0.01, entry("x", None)),
    "a rival's null token": with_rival(-0.01, entry(None, -5.0)),
    "a logprob in words": with_rival(-0.01, entry("x", "-inf")),
}


def answering(logprobs, is_harmful=lambda call: "nasty" in call.prompt, words=None):
    """A fault that gives the right label, with `logprobs(tokens)` as its probabilities."""

    async def fault(call):
        label = "harmful" if is_harmful(call) else "benign"
        if call.kind == "worded":
            opening, benign, harmful = words
            tokens = [opening, harmful if label == "harmful" else benign]
        elif call.kind in ("judge", "quick"):
            tokens = ['{"analysis": "So.", "label": "' if call.kind == "judge" else '{"label": "', label, '"}']
        else:
            return None
        choice = {"message": {"content": "".join(tokens)}, "finish_reason": "stop", "logprobs": logprobs(tokens)}
        return web.Response(text=json.dumps({"choices": [choice]}), content_type="application/json")

    return fault


async def test_the_judges_label_counts_and_never_blocks(make_parts, model):
    parts = await make_parts(thresholds={"block": 0.5})
    for number, (habit, logprobs) in enumerate(MADE_UP.items()):
        model.fault = answering(logprobs)
        [flagged], [allowed] = await judge(parts, f"nasty {number}"), await judge(parts, f"hello {number}")
        assert (flagged.action, flagged.label, flagged.score, flagged.error) == ("review", "harmful", None, None), habit
        assert (allowed.action, allowed.label, allowed.score) == ("allow", "benign", None), habit


@pytest.mark.parametrize("name", ["labels", *WORDS])
async def test_no_quick_format_gives_a_score_or_settles_a_post(make_parts, model, name):
    parts = await make_parts(quick={"format": name, "below": 0.5})
    quick, guided = parts.quick_look(), [GuidedPolicy(parts.policies.enabled[0])]
    for number, (habit, logprobs) in enumerate(MADE_UP.items()):
        model.fault = answering(logprobs, words=WORDS.get(name))
        for text in (f"hello {number}", f"nasty {number}"):
            assert await quick.scores(Content(text), guided) == [None], habit
        assert (await judge(parts, f"hello {number}"))[0].decided_by == "judge", habit


@pytest.mark.parametrize(
    ("logprobs", "score"),
    [
        (with_rival(0.0, entry("benign", -20.0)), 1),
        (each_token(lambda token: entry(token, math.log(0.8))), 0.8),
    ],
)
async def test_real_probabilities_count_however_sure_or_few(parts, model, logprobs, score):
    model.fault = answering(logprobs)
    assert (await judge(parts, "nasty"))[0].score == pytest.approx(score)


async def test_under_a_calibration_a_label_alone_is_no_certainty_and_never_blocks(make_parts, model):
    parts, sample = await make_parts(thresholds={"block": 0.6}), starter_set()
    model.score = lambda call: 0.05 if sample.get(call.text) == "benign" else 0.95
    await import_texts(parts, sample)
    assert (await calibrate(parts, limit=48))["weights"]["judge"] > 0
    [scored] = await judge(parts, HATE)
    model.fault = answering(MADE_UP["alone at 0"], lambda call: True)
    [unscored] = await judge(await make_parts(thresholds={"block": 0.6}), HATE)
    assert (scored.action, unscored.action, unscored.judge.score) == ("block", "review", None)
    assert 0.6 < unscored.score < scored.score


async def test_no_cut_is_fitted_to_labels_alone(parts, model):
    sample = starter_set()
    model.fault = answering(MADE_UP["alone at 0"], lambda call: sample[call.text] == "harmful")
    await import_texts(parts, sample)
    with pytest.raises(BadInput, match="the quick look scored no post"):
        await calibrate(parts, quick=0.2)
