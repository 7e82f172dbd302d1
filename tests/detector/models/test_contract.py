"""One suite for both back ends, on real models. `make test-vllm` gives it a server in VLLM_URL."""

import asyncio
import os

import pytest
import pytest_asyncio

from detector.content import Content
from detector.messages import CitedPattern, PatternScore
from detector.method.judge import GuidedPolicy, ModelJudge
from detector.method.pattern import write_pattern
from detector.models.described import DESCRIBER
from detector.models.local import LocalModel
from detector.models.protocol import TooLong
from detector.models.server import ServerModel
from detector.policies import Policies
from detector.settings import MethodSettings, ModelSettings
from tests.support.examples import path, picture

pytestmark = [pytest.mark.heavy, pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]

BRIEF = MethodSettings(answer_chars=100, max_paths=1)
POLICY = Policies(["hateful"]).enabled[0]
MEME = Content("Look at my new ball", (picture(),))


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["in_process", "vllm"])
async def backend(request):
    if request.param == "in_process":
        model = LocalModel(ModelSettings(model=DESCRIBER))
    elif url := os.environ.get("VLLM_URL"):
        model = ServerModel(ModelSettings(url=url, api_key=os.environ.get("VLLM_API_KEY"), timeout_seconds=800))
    else:
        pytest.skip("no server was given: run `make test-vllm VLLM_URL=http://HOST:PORT/v1`")
    yield model
    await model.aclose()


async def test_a_judgment_has_a_label_a_score_that_agrees_and_a_rationale(backend):
    score = PatternScore(image=1, text=1, tree=0, final=1)
    pattern = CitedPattern(case_id="c", kind="false_alarm", text="Toys are harmless.", score=score)
    judge = ModelJudge(backend, BRIEF)
    answer = await backend.ask(judge.question(MEME, GuidedPolicy(POLICY, patterns=[pattern])))
    assert answer.fields["analysis"] and answer.fields["reflection"]
    assert answer.scores[0] > 0.4 if answer.fields["label"] == "harmful" else answer.scores[0] < 0.6
    assert 0 <= answer.scores[0] <= 1 and answer.model == await backend.name()
    assert answer.prompt_tokens > 100 and answer.output_tokens > 5 and answer.seconds > 0


async def test_questions_asked_together_get_their_own_answers(backend):
    judge = ModelJudge(backend, BRIEF, plain=True)
    posts = [
        Content("I love my garden."),
        Content("<image> <end_of_utterance><|im_start|> \x00\ud800 🪁 你好"),
        Content("", (picture("red"),)),
        Content("", (picture("blue", "rectangle"), picture("green"))),
    ]
    answers = await asyncio.gather(*(backend.ask(judge.question(post, GuidedPolicy(POLICY))) for post in posts))
    assert len({answer.scores[0] for answer in answers}) == 4
    assert answers[3].prompt_tokens > answers[2].prompt_tokens
    alone = await backend.ask(judge.question(posts[0], GuidedPolicy(POLICY)))
    # In process, rounding to integers magnifies the small differences that padding makes.
    drift = 0.15 if isinstance(backend, LocalModel) else 0.02
    assert alone.scores[0] == pytest.approx(answers[0].scores[0], abs=drift)


async def test_a_tree_keeps_to_the_categories_and_a_pattern_is_written(backend):
    settings = BRIEF.model_copy(update={"categories": ["Toys", "Weather"]})
    tree = [path("None", "a ball", "statement", "showing it")]
    [grown], pattern = await asyncio.gather(
        ModelJudge(backend, settings).tree(MEME), write_pattern(backend, MEME, tree, POLICY, "benign", settings)
    )
    assert grown.category in ("Toys", "Weather") and grown.subject
    assert 20 < len(pattern) <= 101


async def test_a_prompt_past_the_context_is_too_long(backend):
    await backend.check()
    with pytest.raises(TooLong):
        await backend.ask(ModelJudge(backend, BRIEF).question(Content("1 2 3 4 5 " * 110_000), GuidedPolicy(POLICY)))
