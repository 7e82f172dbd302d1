"""What vLLM offers beyond OpenAI's API, and patmd uses to pay for fewer tokens."""

import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from cachetools import TTLCache

from detector.concurrency import SharedWork
from detector.errors import Unavailable
from detector.models.completion import Completion
from detector.models.dialect import Body
from detector.models.endpoint import Busy, Endpoint, Suspect
from detector.models.protocol import InvalidOutput, Question, Schema, Token
from detector.telemetry import logger

log = logger(__name__)

_BLOCK = 128
"""vLLM reuses only whole blocks of a prefix. They have this many tokens on a CPU, and a fraction of it on a GPU."""
_FILLER = " -"  # One token each time, as tokenizers split before a space.
_LOOSE_TOKENS = 2  # At the end of a prefix, they may merge with what follows.
_WORTH_FILLING = 8
_FAILURES_IN_A_ROW, _REST_SECONDS = 3, 600
_PLAIN_LETTER = r'[^"\\\x00-\x1f]'


def pattern_of(schema: Schema) -> str:
    """A regular expression for the schema's JSON on one line.

    Given the schema itself, vLLM allows any amount of whitespace, and a model may write it to the token limit
    (vllm#38696). Only a flag of the server forbids that.
    """
    if "enum" in schema:
        return f"({'|'.join(_literal(each) for each in schema['enum'])})"
    if schema["type"] == "object":
        fields = (f"{_literal(name)}: {pattern_of(each)}" for name, each in schema["properties"].items())
        return rf"\{{{', '.join(fields)}\}}"
    if schema["type"] == "array":
        item = pattern_of(schema["items"])
        more = f"(, {item}){{{schema['minItems'] - 1},{schema['maxItems'] - 1}}}" if schema["maxItems"] > 1 else ""
        return rf"\[{item}{more}\]"
    if schema["type"] == "boolean":
        return "(true|false)"
    return f'"{_PLAIN_LETTER}{{{schema["minLength"]},{schema["maxLength"]}}}"'


class Vllm:
    """For a server that says it is vLLM. An old release, or a gateway in between, may still not do these things."""

    def __init__(self, endpoint: Endpoint, url: str) -> None:
        self._endpoint, self._tokenize = endpoint, url.removesuffix("/v1") + "/tokenize"
        self._owners = SharedWork[str | None](TTLCache(4, ttl=600))
        self._fillers = SharedWork[str](TTLCache(256, ttl=3600))
        self._failures, self._rests_until = 0, 0.0

    async def serves(self, model: str) -> bool:
        async def owner() -> str | None:
            found: str | None = (await self._endpoint.models()).get(model, {}).get("owned_by")
            return found

        try:
            return time.monotonic() >= self._rests_until and await self._owners.run(model, owner) == "vllm"
        except Busy:  # The request that follows waits for it.
            return False

    def note(self, worked: bool) -> None:
        """Tell it of a failure only if the same question was answered when asked in the usual way."""
        self._failures = 0 if worked else self._failures + 1
        if self._failures == _FAILURES_IN_A_ROW:
            self._failures, self._rests_until = 0, time.monotonic() + _REST_SECONDS
            log.warning("the model server doesn't take vLLM's own parameters, so it is asked without them for a while")

    async def complete(
        self, question: Question, body: Body, send: Callable[[Body], Awaitable[Completion]]
    ) -> Completion:
        """`body` is the usual request. Raises Suspect or InvalidOutput if the server can't do it this way."""
        body = {name: value for name, value in body.items() if name != "response_format"}
        if question.recurring and not question.pictures:
            filler = await self._filler(question.prompt[: question.recurring], body)
            body["messages"] = [{"role": "user", "content": filler + question.prompt}]
        if not question.schema:
            return await send(body)
        [(name, first), *others] = question.schema["properties"].items()
        if others or not (question.choices and "enum" in first):
            return await send(body | {"structured_outputs": {"regex": pattern_of(question.schema)}})

        # The answer is one word, so we begin it, and the model's first token ends it.
        opening = f'{{{json.dumps(name)}: "'
        body["messages"] = [*body["messages"], {"role": "assistant", "content": opening}]
        body |= {"continue_final_message": True, "add_generation_prompt": False, "max_tokens": 1}
        body.pop("max_completion_tokens", None)
        return _finished(await send(body), opening, first["enum"])

    async def _filler(self, prefix: str, body: Body) -> str:
        """What to put before the prefix so that it ends with a block, and no post has to read its end again."""

        async def measured() -> str:
            asked: Body = {name: body[name] for name in ("model", "chat_template_kwargs") if name in body}
            asked |= {"messages": [{"role": "user", "content": prefix}]}
            asked |= {"continue_final_message": True, "add_generation_prompt": False}
            try:
                settled = int((await self._endpoint.call(self._tokenize, asked))["count"]) - _LOOSE_TOKENS
            except Busy:
                raise
            except (Unavailable, Suspect, KeyError, TypeError, ValueError):
                return ""
            return _FILLER * (-settled % _BLOCK) + "\n" if settled % _BLOCK > _WORTH_FILLING else ""

        return await self._fillers.run(prefix, measured)


def _literal(text: str) -> str:
    return re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", json.dumps(text, ensure_ascii=False))


def _finished(completion: Completion, opening: str, words: list[str]) -> Completion:
    """As if the model had written all of the answer."""
    begun = completion.tokens[0].text.strip().lower() if completion.tokens else ""
    said = [word for word in words if begun and word.startswith(begun)]
    if len(said) != 1:
        raise InvalidOutput("its first token begins no label")
    tokens = (Token(opening, ()), completion.tokens[0])
    return replace(completion, content=f'{opening}{said[0]}"}}', tokens=tokens, cut_off=False, reasoned=False)
