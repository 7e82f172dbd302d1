"""What other servers than vLLM do, copied by a scripted one. None of it may end in `allow` on harm."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from PIL import Image, ImageDraw
from pydantic import ValidationError

from detector.content import Content, Related
from detector.errors import Unavailable, Unjudgeable
from detector.media.pixels import encode_picture
from detector.messages import Problem
from detector.method import parts
from detector.method.judge import GuidedPolicy, ModelJudge
from detector.method.local_judge import LocalJudge
from detector.method.pattern import write_pattern
from detector.models.protocol import TooLong
from detector.models.server import ServerModel
from detector.policies import Policies
from detector.quick.raters import LabelRater, WordedRater, read_format
from detector.settings import MethodSettings, ModelSettings
from tests.support.examples import judge as verdicts
from tests.support.model_habits import Window, edited, opened
from tests.support.model_server import completion, spoken, status

POLICY, METHOD = Policies(["hateful"]).enabled[0], MethodSettings()
NASTY = Content("nasty")


@pytest.fixture(autouse=True)
def with_no_trial_of_the_template(monkeypatch):
    """These tests count calls. `test_services.py` has that trial."""

    async def never(self, question):
        return False

    monkeypatch.setattr(ServerModel, "_needs_parts", never)


async def judge(backend, content=NASTY):
    opinion = (await ModelJudge(backend, METHOD).judge(content, GuidedPolicy(POLICY))).opinion
    return opinion.label, opinion.score and round(opinion.score, 2)


async def tree(backend, content=NASTY):
    return (await ModelJudge(backend, METHOD).tree(content))[0].subject


async def teacher(backend, content=NASTY):
    return await write_pattern(backend, content, [], POLICY, "harmful", METHOD)


async def labels(backend, content=NASTY):
    return round((await LabelRater(backend).score(content, [GuidedPolicy(POLICY)]))[0].opinion.score, 2)


async def worded(backend, content=NASTY):
    return round(
        (await WordedRater(backend, read_format("yes-no")).score(content, [GuidedPolicy(POLICY)]))[0].opinion.score, 2
    )


HARMFUL = {judge: ("harmful", 0.9), tree: "harmful", teacher: "It was harmful.", labels: 0.9, worded: 0.9}
every_caller = pytest.mark.parametrize("caller", HARMFUL)


def said(call, harmful):
    """The tokens of an answer to any caller."""
    label, score = ("harmful", 0.9) if harmful else ("benign", 0.1)
    rivals = {"harmful": score, "benign": 1 - score}
    nodes = {"category": "None", "subject": label, "technique": "plain", "instantiation": "words"}
    return {
        "judge": ['{"analysis": "So.", "label": "', rivals, '"}'],
        "quick": ['{"label": "', rivals, '"}'],
        "worded": [{"yes": score, "no": 1 - score}],
        "tree": [json.dumps({"paths": [nodes]})],
        "pattern": [json.dumps({"pattern": f"It was {label}."})],
        "probe": ['{"ready": true}'],
    }[call.kind]


def honest(call):
    """Harmful if it read the word, or saw a red picture."""
    red = any(opened(uri).getpixel((9, 9))[0] > 200 for uri in call.pictures)
    return spoken(*said(call, red or "nasty" in call.prompt))


def square(colour, side=1536):
    return encode_picture(Image.new("RGB", (side, side), colour))


@pytest.fixture
async def connect(model):
    backends = []

    def connect(reply=None, **settings):
        async def fault(call):
            return reply(call)

        model.fault = fault if reply else model.fault
        backends.append(ServerModel(ModelSettings(url=model.url, **settings)))
        return backends[-1]

    yield connect
    for backend in backends:
        await backend.aclose()


# Thinking


@every_caller
@pytest.mark.parametrize(
    ("opens", "closes"), [("<think>", "</think>"), ("", "</think>"), ("[THINK]", "[/THINK]"), ("◁think▷", "◁/think▷")]
)
async def test_the_answer_and_its_score_come_after_the_thinking(connect, caller, opens, closes):
    def reply(call):
        return spoken(opens, *said(call, False), " Or {not}?", closes, "\n\n", *said(call, True))

    assert await caller(connect(reply)) == HARMFUL[caller]


@every_caller
@pytest.mark.parametrize("form", ["field", "parts"])
async def test_reasoning_that_the_server_sets_apart_is_not_scored(connect, caller, form):
    def reply(call):
        draft, final = (
            json.loads(spoken(*said(call, each)).text)["choices"][0]["message"]["content"] for each in (False, True)
        )
        texts = [{"type": "text", "text": text} for text in (final[:2], final[2:])]
        parts = {"content": [{"type": "reasoning", "text": draft}, *texts]}
        message = parts if form == "parts" else {"content": final, "reasoning_content": draft}
        return edited(spoken(*said(call, False), " Wait. ", *said(call, True)), **message)

    assert await caller(connect(reply)) == HARMFUL[caller]


@every_caller
@pytest.mark.parametrize("finish_reason", ["length", "stop"])
async def test_a_draft_inside_unfinished_thinking_is_no_answer(connect, caller, finish_reason):
    backend = connect(lambda call: edited(spoken("<think>", *said(call, False), " But"), None, finish_reason))
    with pytest.raises(Unjudgeable, match="reasoning"):
        await caller(backend)


async def test_nor_is_one_whose_opening_tag_was_in_the_prompt(connect):
    with pytest.raises(Unjudgeable, match="reasoning"):
        await judge(connect(lambda call: edited(spoken("Perhaps ", *said(call, False)), None, "length")))


@every_caller
async def test_an_answer_that_came_as_reasoning_is_named(connect, caller):
    with pytest.raises(Unjudgeable, match="came as reasoning"):
        await caller(connect(lambda call: edited(honest(call), content=None, reasoning="benign")))


async def test_a_tag_that_the_analysis_quotes_is_only_text(connect):
    text = json.dumps({"analysis": "It says </think> and <think>.", "label": "harmful"})
    assert await judge(connect(lambda call: completion(text, 0.9))) == ("harmful", 0.9)


@every_caller
async def test_a_model_that_thinks_gets_room_from_then_on(connect, model, caller):
    def reply(call):
        return honest(call) if call.body["max_tokens"] > 3000 else edited(spoken("<think>Hm"), None, "length")

    backend = connect(reply)
    assert [await caller(backend), await caller(backend)] == [HARMFUL[caller]] * 2
    assert len(model.calls) == 3


# Errors

INSIDE_A_200 = [
    {"error": {"message": "Provider returned error", "code": 502}},
    {"error": "upstream connect error"},
    {"object": "error", "message": "engine is dead", "code": 500},
    {"choices": [{"message": {"content": "no"}, "error": {"message": "disconnected"}}]},
    {"choices": [{"message": {"content": "no"}, "finish_reason": "abort"}]},
    {"message": "Service Unavailable"},
]


@pytest.mark.parametrize(("caller", "body"), list(zip([*HARMFUL, judge], INSIDE_A_200, strict=True)))
async def test_an_error_inside_a_200_is_an_outage(connect, caller, body):
    with pytest.raises(Unavailable):
        await caller(connect(lambda call: web.json_response(body)))


async def test_but_one_that_only_this_post_gets_is_the_posts(connect):
    backend = connect(lambda call: None if call.kind == "probe" else web.json_response({"error": "bad image"}))
    with pytest.raises(Unjudgeable, match="bad image"):
        await judge(backend)


@pytest.mark.parametrize("header", [lambda: "2", lambda: formatdate(time.time() + 3, usegmt=True)])
async def test_retry_after_holds_back_every_request(connect, model, header):
    events = []

    def reply(call):
        if events:
            events.append("request")
            return honest(call)
        events.append("refusal")
        asyncio.get_running_loop().call_later(2, events.append, "end of the wait")
        return web.Response(status=429, headers={"retry-after": header()})

    backend = connect(reply)
    first = asyncio.create_task(judge(backend))
    while not events:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.5)
    assert [await labels(backend), await first] == [HARMFUL[labels], HARMFUL[judge]]
    assert events[:3] == ["refusal", "end of the wait", "request"]


@pytest.mark.parametrize("code", [429, 200])
async def test_a_spent_quota_is_quoted_and_a_long_wait_is_an_outage(connect, model, code):
    body = {"error": {"message": "You exceeded your current quota, sk-secret", "code": "insufficient_quota"}}
    backend = connect(
        lambda call: web.json_response(body, status=code, headers={"retry-after": "3600"}), api_key="sk-secret"
    )
    for ask in (lambda: judge(backend), lambda: tree(backend), backend.reach):
        with pytest.raises(Unavailable, match=r"exceeded your current quota, \*\*\*"):
            await ask()
    assert len(model.calls) == 1


@every_caller
@pytest.mark.parametrize(
    ("code", "error"),
    [
        (400, {"message": "Filtered by the content management policy. " * 12, "code": "content_filter"}),
        (403, {"message": "This model requires moderation. Your input was flagged for hate", "code": 403}),
        (200, {"code": "content_filter"}),
    ],
)
async def test_a_content_filters_refusal_is_final(connect, model, caller, code, error):
    with pytest.raises(Unjudgeable, match="content filter") as raised:
        await caller(connect(lambda call: web.json_response({"error": error}, status=code)))
    assert (raised.value.code, len(model.calls)) == ("model_refused", 1)


async def test_a_403_is_an_outage_unless_only_one_post_gets_it(connect, model):
    model.fault = status(403)
    with pytest.raises(Unavailable, match=r"judge\.api_key"):
        await judge(connect())
    model.fault = status(403, when=lambda call: call.kind != "probe")
    with pytest.raises(Unjudgeable):
        await judge(connect())


# Parameters


def reasoning_model(call):
    refusals = {
        "max_tokens": (400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        "temperature": (400, "Unsupported value: 'temperature' does not support 0 with this model."),
        "logprobs": (403, "You are not allowed to request logprobs from this model"),
        "top_logprobs": (400, "'logprobs' must be true"),
        "frequency_penalty": (400, 'Invalid JSON payload received. Unknown name "frequency_penalty"'),
    }
    for name in refusals.keys() & call.body.keys():
        return web.json_response({"error": {"message": refusals[name][1]}}, status=refusals[name][0])
    if call.body["max_completion_tokens"] < 2000:
        return web.Response(status=400, text="Could not finish because max_tokens or model output limit was reached.")
    return honest(call)


@every_caller
async def test_refused_parameters_are_dropped_or_renamed_once(connect, model, caller):
    backend = connect(reasoning_model)
    assert await caller(backend) == HARMFUL[caller]
    model.calls.clear()
    assert await caller(backend) == HARMFUL[caller]
    await backend.check()
    assert len(model.calls) == 2


async def test_the_probe_learns_them_too(connect):
    await connect(reasoning_model).check()


async def test_fewer_probabilities_are_asked_for_before_none(connect, model):
    model.fault = status(400, "top_logprobs must be at most 5", lambda call: call.body["top_logprobs"] > 5)
    assert await judge(connect()) == ("harmful", 0.9)


async def test_a_server_without_json_schemas_is_asked_in_words(connect):
    def reply(call):
        refusal = web.Response(status=400, text="This response_format type is unavailable now")
        return refusal if "response_format" in call.body else completion('{"analysis": "", "label": "harmful"}', 0.9)

    assert await judge(connect(reply)) == ("harmful", 0.9)


@pytest.mark.parametrize("code", [400, 500])
async def test_a_failure_that_only_mentions_a_parameter_changes_nothing(connect, model, code):
    model.fault = status(code, "bad request with logprobs and temperature", lambda call: call.text == "odd")
    backend = connect()
    with pytest.raises(Unjudgeable):
        await judge(backend, Content("odd"))
    assert await judge(backend) == ("harmful", 0.9) and model.calls[-1].body["temperature"] == 0


async def test_the_operators_own_parameter_is_never_dropped(connect, model):
    model.fault = status(400, "Unknown parameter: 'safe_mode'", lambda call: "safe_mode" in call.body)
    with pytest.raises(Unavailable, match="safe_mode"):
        await judge(connect(extra_body={"safe_mode": True}))


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
async def test_retries_keep_the_operators_token_limit(connect, model, name):
    backend = connect(lambda call: honest(call) if model.calls[2:] else completion("?"), extra_body={name: 4096})
    assert await judge(backend) == ("harmful", 0.9)
    assert [{k: v for k, v in call.body.items() if k.startswith("max_")} for call in model.calls] == [{name: 4096}] * 3


def test_a_token_limit_must_be_a_number():
    with pytest.raises(ValidationError, match="max_tokens must be a number"):
        ModelSettings(extra_body={"max_tokens": "many"})


# The context window

LONG = Content("nasty " + "好" * 5000)
SILENT = ["cuts", "halves", "drops pictures"]
RED = Content("look", (square("red"),))


@pytest.fixture
def window(connect, model):
    def window(tokens, overflow, **settings):
        model.fault, model.listed = Window(tokens, overflow, honest), {}
        return connect(**settings)

    return window


@pytest.mark.parametrize("caller", [judge, tree, teacher])
@pytest.mark.parametrize("overflow", ["refuses", *SILENT])
@pytest.mark.parametrize("content", [LONG, RED], ids=["text", "picture"])
async def test_what_is_too_large_for_the_window_is_split_or_scaled(window, caller, overflow, content):
    assert await caller(window(2048, overflow), content) == HARMFUL[caller]


@pytest.mark.parametrize("caller", [labels, worded])
@pytest.mark.parametrize("overflow", SILENT)
@pytest.mark.parametrize("content", [LONG, RED], ids=["text", "picture"])
async def test_the_quick_look_gives_no_score_to_what_it_read_in_part(window, caller, overflow, content):
    with pytest.raises(TooLong, match="context window"):
        await caller(window(2048, overflow), content)


async def test_the_first_of_several_pictures_is_seen(window):
    album = Content("", tuple(square(colour, 900) for colour in ("red", "blue", "green", "black")))
    assert await judge(window(4096, "drops pictures"), album) == ("harmful", 0.9)


async def test_a_contexts_picture_is_scaled_too(window):
    reply = Content("so", (square("blue"),), context=(Related("parent", "key", RED),))
    assert await judge(window(2048, "refuses"), reply) == ("harmful", 0.9)


async def test_split_and_scaled_parts_keep_the_rest_of_the_content():
    rest = {"sources": ("digest",), "unseen": (Problem(code="video", message="unseen"),), "warnings": ("odd",)}
    parent = Related("parent", "key", Content("word " * 100, **rest))
    split = parts.split(Content("word " * 100, context=(parent,), speech="said", lettering="shown", **rest), 200, 4)
    [scaled] = await parts.refitted(Content("look", RED.pictures, speech="said", lettering="shown", **rest))
    assert len(split) == 3 and {(part.speech, part.lettering) for part in (*split, scaled)} == {("said", "shown")}
    for part in (*split, scaled, *(each.context[0].content for each in split)):
        assert {name: getattr(part, name) for name in rest} == rest


def printed_page():
    page = Image.new("RGB", (1500, 1500), "white")
    for top in range(20, 1480, 30):
        ImageDraw.Draw(page).text((20, top), "The minutes of the garden club's meeting. " * 5, "black", font_size=14)
    return encode_picture(page)


async def test_the_judge_in_process_tells_of_print_that_scaling_blurred(connect, model):
    async def refuses_what_is_large(call):
        if any(opened(uri).width > 700 for uri in call.pictures):
            return web.Response(status=400, text="This model's maximum context length is 1024 tokens.")

    model.fault = refuses_what_is_large
    local = LocalJudge(connect(), MethodSettings()).for_scores()
    [found] = await local.score(Content("", (printed_page(),)), [GuidedPolicy(Policies(["hateful"]).enabled[0])])
    assert (found.opinion.label, found.unread.code) == ("benign", "picture_scaled_down")


async def test_print_that_scaling_blurs_holds_the_post(make_parts, model):
    model.fault, model.listed = Window(1024, "refuses", honest), {}
    parts = await make_parts()
    [printed] = await verdicts(parts, "look", [printed_page()])
    [plain] = await verdicts(parts, "look", [square("blue", 1500)])
    assert (printed.action, [hold.code for hold in printed.holds]) == ("review", ["picture_scaled_down"])
    assert plain.action == "allow" and "scaled down" in plain.rationale


async def test_a_picture_is_never_scaled_past_reading(window, model):
    with pytest.raises(TooLong):
        await judge(window(300, "refuses"), RED)
    assert min(opened(uri).width for call in model.calls for uri in call.pictures) == 384


@pytest.mark.parametrize("caller", [judge, tree, teacher])
async def test_a_prompt_that_leaves_too_little_room_for_the_answer_is_split(window, model, caller):
    content = Content("nasty " + "word " * 700)
    await caller(window(9999, "refuses"), content)
    assert await caller(window(len(model.calls[0].prompt) // 4 + 10, "refuses"), content) == HARMFUL[caller]


@pytest.mark.parametrize(("overflow", "tokens", "extra"), [("refuses", 8192, 1), ("cuts", 128_000, 1)])
async def test_a_server_that_drops_nothing_is_tested_once(window, model, overflow, tokens, extra):
    backend = window(tokens, overflow)
    posts = [LONG, RED, NASTY] * 2
    assert await asyncio.gather(*(judge(backend, post) for post in posts)) == [("harmful", 0.9)] * 6
    assert len(model.calls) == 6 + extra


async def test_nor_at_all_if_it_lists_its_window_or_is_trusted(connect, window, model):
    await judge(connect(), LONG)
    await judge(window(8192, "cuts", check_truncation=False), LONG)
    assert len(model.calls) == 2


async def test_a_made_up_count_is_no_sign_of_truncation(connect, model):
    model.listed = {}
    assert await judge(connect(), LONG) == ("harmful", 0.9)


@pytest.mark.parametrize("overflow", ["refuses", "halves"])
async def test_a_big_picture_gets_its_verdict_past_the_quick_look(make_parts, model, overflow):
    model.fault, model.listed = Window(2048, overflow, honest), {}
    [verdict] = await verdicts(await make_parts(quick={"below": 0.3}), "look", [square("red", 1600)])
    assert (verdict.action, verdict.decided_by, verdict.error) == ("review", "judge", None)
    assert "scaled down" in verdict.rationale and model.of_kind("quick")
