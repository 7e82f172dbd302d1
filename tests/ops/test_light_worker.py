"""Encoders on a server, and models that load at start."""

import asyncio
import subprocess
import sys
import threading
import zlib

import numpy as np
import pytest
from aiohttp import web

from detector.content import Content
from detector.errors import Unavailable
from detector.messages import Post
from detector.models.encoders import SentenceEncoder
from tests.ops.http.conftest import serve  # noqa: F401
from tests.support.examples import add_case, judge, picture

PROGRAM = """
import asyncio, sys, patmd

async def main():
    async with patmd.open() as moderator:
        await moderator._parts.load_models()
        await moderator.review(patmd.Review(post_id=1, label="harmful", post={"text": "sly", "image": sys.argv[1]}))
        [verdict] = await moderator.judge(patmd.Post(id=2, text="sly too", images=[sys.argv[1]]))
        print(len(verdict.patterns), sorted({"torch", "transformers"} & set(sys.modules)))

asyncio.run(main())
"""


@pytest.fixture
def embeddings(model):
    async def embed(body):
        given = str(body.get("input") or body["messages"])
        if "refuse" in given:
            return web.Response(status=400, text="no")
        vector = np.random.default_rng(zlib.crc32(given.encode())).normal(size=8)
        return web.json_response({"data": [{"embedding": vector.tolist()}]})

    model.embed = embed
    return model.url


def test_with_both_on_servers_torch_is_never_imported(patmd, embeddings):
    command, environment = (
        [sys.executable, "-c", PROGRAM, picture().data_uri],
        patmd.environment(encoders__url=embeddings),
    )
    done = subprocess.run(command, cwd=patmd.folder, env=environment, capture_output=True, text=True)
    assert done.stdout == "1 []\n", done.stderr


async def test_a_post_that_the_server_refuses_goes_to_review(make_parts, embeddings):
    parts = await make_parts(encoders={"url": embeddings})
    await add_case(parts, "known", "harmful", "sly")
    [verdict] = await judge(parts, "refuse this")
    assert (verdict.action, verdict.error.code) == ("review", "model_refused")
    assert not await parts.encoders.covers(await parts.media.load(Post(id=1, text="no tokenizer is served")))


@pytest.mark.parametrize("key", ["url", "image_url"])
async def test_a_server_that_gives_no_vector_for_a_picture_is_named_by_its_setting(make_parts, model, key):
    async def embed(body):
        return web.json_response({})

    model.embed = embed
    parts = await make_parts(encoders={key: model.url})
    with pytest.raises(Unavailable, match=f"the answer from encoders.{key} is not"):
        await parts.encoders.embed(Content("", (picture(),), ("x",)))


async def test_readiness_waits_for_the_local_models(serve, monkeypatch):  # noqa: F811
    loaded = threading.Event()
    monkeypatch.setattr(SentenceEncoder, "load", lambda self: loaded.wait(60))
    api = await serve(worker={"drain_seconds": 1})
    waiting = await api.get("/readyz")
    loaded.set()
    assert (waiting.status_code, list(waiting.json()["problems"])) == (503, ["models"])
    async with asyncio.timeout(30):
        while (await api.get("/readyz")).status_code != 200:
            await asyncio.sleep(0.2)
