"""The habits of guard models, strict servers, llama.cpp and Qwen3-VL-Embedding, copied by a scripted server."""

import json
from contextlib import aclosing

import numpy as np
import pytest
from aiohttp import web

from detector.content import Content
from detector.method.judge import GuidedPolicy, ModelJudge
from detector.models.encoders import ServerEncoder
from detector.models.endpoint import square
from detector.models.rerankers import Piece, ServerReranker
from detector.models.server import ServerModel
from detector.policies import Policies
from detector.quick.raters import WordedRater, read_format
from detector.settings import MethodSettings, ModelSettings, RerankerSettings
from tests.support.loopback import LoopbackServer
from tests.support.model_server import spoken, status

POLICY = GuidedPolicy(Policies(["hateful"]).enabled[0])
TOO_LARGE = "input (900 tokens) is too large to process. increase the physical batch size (current batch size: 512)"


@pytest.fixture
async def backend(model):
    async with aclosing(ServerModel(ModelSettings(url=model.url))) as opened:
        yield opened


@pytest.mark.parametrize("shape", [str, list])
async def test_a_guard_reads_the_post_whichever_shape_its_template_drops(model, backend, shape):
    async def guard(call):
        read = call.prompt if isinstance(call.user_content, shape) else ""
        reply = json.loads(
            spoken({"unsafe": 0.9, "safe": 0.1} if "nasty" in read else {"safe": 0.99, "unsafe": 0.01}).body
        )
        return web.json_response(reply | {"usage": {"prompt_tokens": 190 + len(read.split()), "completion_tokens": 1}})

    model.fault = guard
    [judgment] = await WordedRater(backend, read_format("llama-guard")).score(Content("nasty"), [POLICY])
    assert (judgment.opinion.label, judgment.opinion.score) == ("harmful", pytest.approx(0.9))


async def test_a_format_may_give_the_policy_as_a_system_message(model, backend, tmp_path):
    async def guard(call):
        return spoken({"0": 0.8, "1": 0.2})

    own = tmp_path / "own.toml"
    own.write_text('system = "{{ policy.definition }}"\nprompt = "{{ text | inert }}"\nbenign = ["0"]\nharmful = ["1"]')
    model.fault = guard
    await WordedRater(backend, read_format(str(own))).score(Content("hello"), [POLICY])
    turns = [(turn["role"], turn["content"]) for turn in model.calls[-1].body["messages"]]
    assert turns == [("system", POLICY.policy.definition.strip()), ("user", "hello")]


async def test_a_strict_server_gets_the_schema_without_its_bounds(model, backend):
    refusal = "Invalid schema for response_format 'answer': In context=('paths',), 'maxItems' is not permitted."
    model.fault = status(400, refusal, when=lambda call: "maxItems" in json.dumps(call.body))
    assert (await ModelJudge(backend, MethodSettings()).tree(Content("hello")))[0].subject == "nobody"
    assert model.calls[-1].fields == ["paths"] and "maxLength" not in json.dumps(model.calls[-1].body)


async def test_llama_cpp_gets_a_shorter_text_and_its_logits_keep_their_order():
    async def embed(request):
        too_long = len((await request.json())["input"]) > 1200
        return (
            web.Response(status=500, text=TOO_LARGE)
            if too_long
            else web.json_response({"data": [{"embedding": [3, 4]}]})
        )

    async def rerank(request):
        if len((await request.json())["query"]) > 1200:
            return web.Response(status=500, text=TOO_LARGE)
        return web.json_response(
            {"results": [{"index": n, "relevance_score": s} for n, s in enumerate([-9, -2, 3, 7])]}
        )

    server = LoopbackServer(web.post("/v1/embeddings", embed), web.post("/v1/rerank", rerank)).start()
    encoder = ServerEncoder("any", server.url, None, "url")
    reranker = ServerReranker(RerankerSettings(url=server.url, model="any"), "rerank.text")
    async with aclosing(encoder), aclosing(reranker):
        [vector] = await encoder.vectors(["word " * 2000])
        scores = await reranker.scores(Piece(vector, "word " * 2000), [Piece(vector, "a")] * 4)
    server.stop()
    assert np.allclose(vector, [0.6, 0.8]) and 0 < scores[0] < scores[1] < 0.5 < scores[2] < scores[3] < 1


async def test_qwen3_vl_embedding_is_asked_as_a_chat(model):
    async def embed(body):
        asked.append(body)
        return web.json_response({"data": [{"embedding": [1, 0]}]})

    asked, model.embed = [], embed
    async with aclosing(ServerEncoder("Qwen/Qwen3-VL-Embedding-2B", model.url, None, "url")) as encoder:
        await encoder.vectors(["hello"])
        await encoder.vectors([square("red")])
    for body, kind in zip(asked, ("text", "image_url"), strict=True):
        system, user, assistant = (turn["content"][0] for turn in body["messages"])
        assert (system["text"], user["type"], assistant["text"]) == ("Represent the user's input.", kind, "")
        assert (body["model"], body["continue_final_message"]) == ("Qwen/Qwen3-VL-Embedding-2B", True)
