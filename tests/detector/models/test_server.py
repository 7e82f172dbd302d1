"""The server back end, against a scripted server's faults."""

import asyncio
from contextlib import aclosing

import pytest
from aiohttp import web

from detector.content import Content
from detector.errors import Unavailable, Unjudgeable
from detector.method.judge import GuidedPolicy, ModelJudge
from detector.models.server import ServerModel
from detector.policies import Policies
from detector.settings import MethodSettings, ModelSettings
from tests.support.model_server import completion, status

QUESTION = ModelJudge(None, MethodSettings()).question(Content("nasty"), GuidedPolicy(Policies(["hateful"]).enabled[0]))


async def ask(server, times=1, **settings):
    async with aclosing(ServerModel(ModelSettings(url=server.url, **settings))) as model:
        return await asyncio.gather(*(model.ask(QUESTION) for _ in range(times)))


async def test_it_uses_the_listed_model_the_key_and_a_json_schema(model):
    [answer] = await ask(model, api_key="k", extra_body={"seed": 1})
    body = model.calls[0].body
    assert (answer.model, body["model"], model.authorization, body["seed"]) == ("scripted", "scripted", "Bearer k", 1)
    assert body["response_format"]["json_schema"]["schema"] == QUESTION.schema


async def test_several_listed_models_need_a_choice(model):
    model.models = ["a", "b"]
    with pytest.raises(Unavailable, match=r"judge\.model"):
        await ask(model)


async def test_concurrency_is_bounded(model):
    model.fault = lambda call: asyncio.sleep(0.1)
    await ask(model, times=12, concurrency=3)
    assert model.most_running == 3


async def test_a_server_that_leaves_out_or_refuses_probabilities_still_works(model):
    async def silent(call):
        return completion('```json\n{"analysis": "Rude.", "label": "harmful"}\n```')

    for model.fault in (silent, status(400, "logprobs is not supported", lambda call: "logprobs" in call.body)):
        model.calls.clear()
        answers = await ask(model, times=3, concurrency=1)
        assert [(answer.fields["label"], answer.scores[0]) for answer in answers] == [("harmful", None)] * 3
    assert len(model.calls) == 4  # It stopped asking for them.


@pytest.mark.parametrize("code", [429, 500, 503])
async def test_a_passing_failure_is_retried(model, code):
    model.fault = status(code, when=lambda call: len(model.calls) == 1)
    assert (await ask(model))[0].scores[0] == pytest.approx(0.9)


async def test_runaway_whitespace_is_retried_with_a_penalty(model):
    async def runaway(call):
        return None if call.body.get("frequency_penalty") else completion('{"analysis": "x"' + " " * 99, None, "length")

    model.fault = runaway
    assert (await ask(model))[0].fields["label"] == "harmful"


@pytest.mark.parametrize("code", [400, 500])
async def test_a_request_is_blamed_only_while_a_known_good_one_passes(model, code):
    model.fault = status(code)
    with pytest.raises(Unavailable, match="trivial request"):
        await ask(model)
    model.fault = status(code, when=lambda call: call.kind != "probe")
    with pytest.raises(Unjudgeable, match=f"HTTP {code}"):
        await ask(model)


@pytest.mark.parametrize(
    "response",
    [
        lambda: completion('{"analysis": "x", "label": "unsure"}'),
        lambda: completion("I would rather not."),
        lambda: completion("", finish_reason="content_filter"),
        lambda: web.json_response({"choices": []}),
        lambda: web.Response(text='{"choices": [{"mess'),
    ],
)
async def test_an_unusable_answer_is_never_a_label(model, response):
    async def fault(call):
        return response() if call.kind == "judge" else None

    model.fault = fault
    with pytest.raises(Unjudgeable):
        await ask(model)
