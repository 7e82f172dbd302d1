"""vLLM's own means are used where the server is vLLM, and nothing depends on them."""

import json
import re

import jsonschema
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from detector.content import Content
from detector.method.judge import GuidedPolicy
from detector.method.server_judge import ServerJudge
from detector.models.server import ServerModel
from detector.models.vllm import pattern_of
from detector.policies import Policies
from detector.quick.raters import LabelRater
from detector.settings import MethodSettings, ModelSettings
from tests.support.model_server import completion, spoken, status

HATEFUL, SPAM = (GuidedPolicy(each) for each in Policies(["hateful", "spam"]).enabled)
SCHEMAS = [
    ServerJudge(None, MethodSettings()).question(Content("a"), SPAM).schema,
    ServerJudge(None, MethodSettings()).tree_question(Content("a"), ["A (b)", 'c"d', "é|f."]).schema,
]


@pytest.mark.parametrize("schema", SCHEMAS)
@given(st.data())
def test_whatever_fits_the_pattern_fits_the_schema_and_is_on_one_line(schema, data):
    answer = data.draw(st.from_regex(pattern_of(schema), fullmatch=True))
    jsonschema.validate(json.loads(answer), schema)
    assert answer == json.dumps(json.loads(answer), ensure_ascii=False)


async def as_vllm(call):
    if call.body.get("continue_final_message"):
        return spoken({"ben": 0.7, "harm": 0.2, "The": 0.1})
    if pattern := call.body.get("structured_outputs", {}).get("regex"):
        answer = '{"label": "harmful", "analysis": "It demeans a whole group of people."}'
        return completion(answer, 0.8) if re.fullmatch(pattern, answer) else web.Response(status=400)
    return None


@pytest.fixture
async def server(model):
    model.listed |= {"owned_by": "vllm"}
    model.fault = as_vllm
    made = ServerModel(ModelSettings(url=model.url))
    yield made
    await made.aclose()


async def test_a_look_is_one_token_after_a_prefix_that_fills_whole_blocks(server, model):
    for text in ("hello", "goodbye"):
        [found] = await LabelRater(server).score(Content(text), [HATEFUL])
        assert (found.opinion.label, found.opinion.score) == ("benign", pytest.approx(2 / 9))
    first, second = model.calls
    assert (first.body["max_tokens"], first.body["messages"][1]["content"]) == (1, '{"label": "')
    assert first.prompt.replace("hello", "goodbye") == second.prompt
    assert len(first.prompt[: first.prompt.index("The post is the text")].split()) % 128 == 2


async def test_a_judgment_is_held_to_a_pattern_with_no_room_for_whitespace(server, model):
    judgment = await ServerJudge(server, MethodSettings()).judge(Content("hello"), HATEFUL)
    [call] = model.calls
    assert judgment.opinion.score == pytest.approx(0.8) and "response_format" not in call.body
    assert call.prompt.index(HATEFUL.policy.definition) < call.prompt.index("hello")


async def ignoring(call):
    return None if "response_format" in call.body else spoken({"Sure": 0.9, "ben": 0.1})


@pytest.mark.parametrize("fault", [ignoring, status(400, when=lambda call: "response_format" not in call.body)])
async def test_a_server_that_ignores_or_refuses_them_is_asked_in_the_usual_way(server, model, fault):
    model.fault = fault
    for number in range(2):
        [look] = await LabelRater(server).score(Content(f"nasty {number}"), [HATEFUL])
        judgment = await ServerJudge(server, MethodSettings()).judge(Content(f"nasty {number}"), HATEFUL)
        assert look.opinion.score == judgment.opinion.score == pytest.approx(0.9)
    assert ["response_format" in call.body for call in model.calls] == [False, True] * 3 + [True]


async def test_another_server_is_sent_nothing_of_vllms(server, model):
    del model.listed["owned_by"]
    await LabelRater(server).score(Content("hello"), [HATEFUL])
    [call] = model.calls
    assert len(call.body["messages"]) == 1 and not call.body.keys() & {"structured_outputs", "continue_final_message"}
