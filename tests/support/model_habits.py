"""Faults for the scripted model server that copy what real servers do."""

import base64
import io
import json
from dataclasses import dataclass

from aiohttp import web
from PIL import Image

from tests.support.model_server import Call, spoken


def edited(response, usage=None, finish_reason=None, **message):
    """The scripted response, with some of it replaced."""
    reply = json.loads(response.text)
    [choice] = reply["choices"]
    choice["message"] |= message
    choice["finish_reason"] = finish_reason or choice["finish_reason"]
    if usage:
        reply["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return web.json_response(reply)


def opened(uri):
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def picture_tokens(uri):
    width, height = opened(uri).size
    return width * height // 28**2


@dataclass
class Window:
    """A context window, in which four bytes or 28 × 28 pixels are a token. `answer` is given what was read."""

    tokens: int
    overflow: str
    """It `refuses` a longer prompt, `cuts` its front to the window, `halves` it, or `drops pictures` first."""
    answer: object
    answer_tokens: int = 60

    async def __call__(self, call):
        pictures, text = call.pictures, call.prompt.encode()

        def count():
            return sum(map(picture_tokens, pictures)) + len(text) // 4

        counted = count()
        if counted >= self.tokens:
            if self.overflow == "refuses":
                return web.Response(status=400, text=f"This model's maximum context length is {self.tokens} tokens.")
            kept = self.tokens // 2 + 2 if self.overflow == "halves" else self.tokens
            while pictures and count() > kept:
                pictures = pictures[1:]
            text = text[-4 * kept :]
            counted = count() if self.overflow == "drops pictures" else kept
        if call.body["max_tokens"] == 1:
            return edited(spoken("{"), (counted, 1), "length")
        if self.overflow == "refuses" and (left := self.tokens - counted) < self.answer_tokens:
            return edited(spoken('{"analysis": "It'), (counted, left), "length")
        parts = [*({"image_url": {"url": uri}} for uri in pictures), {"text": text.decode(errors="ignore")}]
        read = Call(call.body | {"messages": [{"role": "user", "content": parts}]})
        return edited(self.answer(read), (counted, self.answer_tokens))
