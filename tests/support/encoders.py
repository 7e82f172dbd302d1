"""The real encoders, loaded once for all tests. Each process that loads its own takes some twenty seconds for it."""

import asyncio
import base64
import threading

from aiohttp import web

from detector.content import Picture
from detector.models.encoders import SentenceEncoder
from tests.support.loopback import LoopbackServer


class SharedEncoder(SentenceEncoder):
    """It encodes each item once, as many tests use the same texts and pictures."""

    def __init__(self, name):
        super().__init__(name, "encoders")
        self._known, self._one_thread = {}, threading.Lock()

    def encode(self, items):
        with self._one_thread:
            if new := [item for item in items if item not in self._known]:
                self._known.update(zip(new, super().encode(new), strict=True))
            return [self._known[item].copy() for item in items]

    def reads_whole(self, texts):
        with self._one_thread:
            return super().reads_whole(texts)

    def tokenize(self, text):
        with self._one_thread:
            tokenizer = self._model.tokenizer
            tokens = tokenizer.convert_ids_to_tokens(tokenizer(text)["input_ids"])
            return {"count": len(tokens), "max_model_len": self._model.max_seq_length, "token_strs": tokens}


class EncoderServer(LoopbackServer):
    """Serves them as vLLM does, to the commands and workers that the tests start."""

    def __init__(self, encoders):
        super().__init__(web.post("/v1/embeddings", self._embed), web.post("/tokenize", self._tokenize))
        self._encoders = {encoder.name: encoder for encoder in encoders}

    async def _embed(self, request):
        body = await request.json()
        [vector] = await asyncio.to_thread(self._encoders[body["model"]].encode, [_item(body)])
        return web.json_response({"data": [{"embedding": vector.tolist()}]})

    async def _tokenize(self, request):
        body = await request.json()
        return web.json_response(await asyncio.to_thread(self._encoders[body["model"]].tokenize, body["prompt"]))


def _item(body):
    if "input" in body:
        return body["input"]
    data_uri = body["messages"][0]["content"][0]["image_url"]["url"]
    return Picture(base64.b64decode(data_uri.partition(",")[2]))
