"""A model on vLLM or any other OpenAI-compatible server."""

import math
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from cachetools import TTLCache

from detector import concurrency, prompts, telemetry
from detector.concurrency import SharedWork
from detector.errors import Unavailable, Unjudgeable
from detector.models.completion import Completion, CutOff, StillThinking
from detector.models.dialect import Body, Dialect
from detector.models.endpoint import Endpoint, Filtered, Suspect, picture_part, square
from detector.models.protocol import Answer, InvalidOutput, Question, TooLong, record
from detector.models.slots import Slots
from detector.models.vllm import Vllm
from detector.settings import ModelSettings

LEAST_COUNT = 256
"""No window is smaller, so a lower count of a long prompt is made up."""

_ONE_TOKEN = "the "
_SMALL_WINDOW = 2048  # The least that a server has by default.
_TEST_TOKENS = 16_384
_PICTURE_TOKENS = (16, 4096)  # What models spend on one, at least and at most.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long|maximum number of tokens"
    r"|tokens \+ `max_new_tokens`|encoder cache size|at most \d+ image|too many images|HTTP 413",
    re.IGNORECASE,
)
_OUT_OF_TOKENS = "model output limit was reached"  # OpenAI's 400 for a model that had only reasoned by then.
_LIMIT_NAMES = ("max_completion_tokens", "max_tokens")
_THINKING_TOKENS = 4096
_TRIES = 3
_PROBE_SCHEMA = record(ready={"type": "boolean"})


class Truncated(TooLong):
    def __init__(self, counted: int) -> None:
        super().__init__(
            f"the model server read only {counted} tokens of a longer prompt, or had no room left for the answer: "
            "give it a larger context window"
        )


class TruncationGuard:
    """It needs no tokenizer: a prompt with something put before it must count that much more, unless it is cut."""

    def __init__(self, count: Callable[[Question], Awaitable[int]], refuses: Callable[[], Awaitable[bool]]) -> None:
        """`count` asks the server for a prompt's tokens. `refuses` is whether it is known to refuse a long one."""
        self._count, self._refuses = count, refuses
        self._window = SharedWork[float](TTLCache(1, ttl=3600))  # The server may be started with another.

    async def require_whole(self, question: Question, completion: Completion) -> None:
        """Raises Truncated unless the window held all of the prompt, and the answer beside it."""
        counted, pictures = completion.prompt_tokens, question.pictures
        is_small = not pictures and len((question.system + question.prompt).encode(errors="replace")) < _SMALL_WINDOW
        if not counted or (is_small and not self._window.kept):
            return
        kept = await self._window.run(None, self._measure)
        # A server keeps at least half of its window, less a picture, which goes whole or not at all.
        least, most = _PICTURE_TOKENS if pictures else (0, 0)
        if counted + completion.output_tokens + most < kept / 2:
            return
        added = max(completion.output_tokens, 8)
        longer = replace(
            question, pictures=pictures and (square("grey"), *pictures), prompt=_ONE_TOKEN * added + question.prompt
        )
        try:
            recounted = await self._count(longer)
        except TooLong:
            return  # A server that refuses drops nothing.
        if 0 < recounted < counted + added + least - 1:  # The last space may join the prompt's first word.
            raise Truncated(counted)

    async def _measure(self) -> float:
        """How many tokens it keeps of a very long prompt. Infinite if it refuses one, or its counts mean nothing."""
        try:
            if await self._refuses():
                return math.inf
            kept = await self._count(Question((), _ONE_TOKEN * _TEST_TOKENS, None, None, 1))
        except TooLong:
            return math.inf
        except (Unavailable, Unjudgeable):
            return _SMALL_WINDOW
        return kept if kept >= LEAST_COUNT else math.inf


class ServerModel:
    def __init__(self, settings: ModelSettings, setting: str = "judge") -> None:
        assert settings.url
        self._settings = settings
        self._endpoint = Endpoint(settings.url, settings.api_key, settings.timeout_seconds, setting)
        self._slots = Slots(settings.concurrency)
        self._dialect, self._vllm = Dialect(), Vllm(self._endpoint, settings.url)
        self._truncation = TruncationGuard(self._count, self._lists_window)
        self._limit_name = next(filter(settings.extra_body.get, _LIMIT_NAMES), "max_tokens")
        self._in_parts = SharedWork[bool](TTLCache(1, ttl=3600))
        self._thinks = False
        """Whether it has been seen to need room for reasoning."""

    async def name(self) -> str:
        return self._settings.model or await self._endpoint.listed_model()

    async def sees_pictures(self) -> bool:
        return self._settings.pictures

    async def load(self) -> None:
        pass  # The server holds the weights.

    async def ask(self, question: Question) -> Answer:
        async with self._slots.taken():
            if not await self._vllm.serves(await self.name()):
                return await self._tried(question, on_vllm=False)
            try:
                answer = await self._tried(question, on_vllm=True)
            except Filtered:
                raise
            except (InvalidOutput, Suspect) as error:
                answer = await self._tried(question, on_vllm=False)
                self._vllm.note(worked=error.code == "model_timeout")
                return answer
            self._vllm.note(worked=True)
            return answer

    async def reach(self) -> None:
        # Some gateways list no models, or not all: then only a request can tell.
        if await self.name() not in await self._endpoint.models():
            await self.check()

    async def check(self) -> None:
        await self._endpoint.require(self._probe)

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _tried(self, question: Question, on_vllm: bool) -> Answer:
        """With vLLM's own means, only an answer that ran out of room is asked for again."""
        thinks = self._thinks
        for number in range(1, _TRIES + 1):
            try:
                answer = await self._attempt(question, number, thinks, on_vllm)
            except InvalidOutput as error:
                if number == _TRIES or (on_vllm and not isinstance(error, CutOff)):
                    raise
                thinks |= isinstance(error, StillThinking)
            else:
                self._thinks |= thinks
                return answer
        raise AssertionError("unreachable")

    async def _attempt(self, question: Question, number: int, thinks: bool, on_vllm: bool) -> Answer:
        limit = self._token_limit(question, number, thinks)
        body = await self._body(question, limit, in_parts=await self._needs_parts(question))
        if number > 1:
            # At temperature 0 the same request fails the same way. Whitespace inside the JSON can run to the token
            # limit (vllm#38696), and a penalty on repeats ends the run.
            body["frequency_penalty"] = max(0.4 * (number - 1), body.get("frequency_penalty", 0))
        started = time.monotonic()
        if on_vllm:
            completion = await self._vllm.complete(question, body, partial(self._dialect.send, post=self._post))
            concurrency.made()
        else:
            completion = await self._complete(body)
        seconds = time.monotonic() - started
        if self._settings.check_truncation:
            await self._truncation.require_whole(question, completion)
        used = completion.prompt_tokens, completion.output_tokens
        try:
            fields, scores = completion.read(question)
        except InvalidOutput:
            # vLLM shortens the limit to what the window has left, and says only that the answer reached it.
            if completion.cut_off and 0 < completion.output_tokens < limit and sum(used) >= LEAST_COUNT:
                raise TooLong(f"the prompt leaves the model only {used[1]} tokens for its answer") from None
            raise
        telemetry.count_call(*used)
        return Answer(fields, body["model"], scores, *used, seconds)

    def _token_limit(self, question: Question, number: int, thinks: bool) -> int:
        """A retry gets more, as a wordy script needs it, and never less than the operator's own limit."""
        ours = question.max_tokens * number
        theirs = self._settings.extra_body.get(self._limit_name)
        if theirs:
            return int(theirs) if number == 1 else max(int(theirs), ours)
        return max(ours, _THINKING_TOKENS) if thinks else ours

    async def _body(self, question: Question, limit: int, scored: bool = True, in_parts: bool = False) -> Body:
        schema, extra = question.schema, self._settings.extra_body
        pictures = [picture_part(picture) for picture in question.pictures]
        # Most guard models' chat templates, and text-only servers, want a plain string.
        plain = not (in_parts or pictures or (schema and self._settings.pictures))
        content = question.prompt if plain else [*pictures, {"type": "text", "text": question.prompt}]
        body: dict[str, Any] = {"model": await self.name(), "messages": question.turns(content)}
        body["temperature"] = 0
        if schema:
            constraint = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": constraint}
        if scored and question.choices:
            body |= {"logprobs": True, "top_logprobs": 20}
        body |= extra | dict.fromkeys(_LIMIT_NAMES) | {self._limit_name: limit}
        return {name: value for name, value in body.items() if value is not None}  # Some refuse even a null.

    async def _complete(self, body: Body) -> Completion:
        return await self._endpoint.blame(partial(self._dialect.send, body, self._post), self._probe)

    async def _post(self, body: Body) -> Completion:
        try:
            return Completion.of(await self._endpoint.call("chat/completions", body))
        except Suspect as error:
            if _TOO_LONG.search(str(error)):
                raise TooLong(str(error)) from None
            if _OUT_OF_TOKENS in str(error):
                return Completion(reasoned=True, cut_off=True)
            raise

    async def _probe(self) -> None:
        question = Question((), prompts.render("probe"), _PROBE_SCHEMA, None, 16)
        body = await self._body(question, self._token_limit(question, 1, thinks=False))
        try:
            await self._dialect.send(body, self._post)
        except TooLong as error:
            raise Suspect(error.code, str(error)) from None

    async def _count(self, question: Question) -> int:
        """The prompt's tokens, as the server counts them."""
        return await self._count_as(question, await self._needs_parts(question))

    async def _needs_parts(self, question: Question) -> bool:
        """Some guard models' templates drop a plain string, and then find every post safe. The counts show that."""

        async def is_read(in_parts: bool) -> bool:
            short, long = (Question((), _ONE_TOKEN * words, None, None, 1) for words in (1, 9))
            return await self._count_as(long, in_parts) > await self._count_as(short, in_parts)

        async def measured() -> bool:
            try:
                return not await is_read(in_parts=False) and await is_read(in_parts=True)
            except Suspect:  # It refuses that shape, and so drops nothing.
                return False

        is_for_a_guard = bool(question.choices) and not (question.schema or question.pictures)
        return is_for_a_guard and await self._in_parts.run(None, measured)

    async def _count_as(self, question: Question, in_parts: bool) -> int:
        body = await self._body(question, limit=1, scored=False, in_parts=in_parts)
        completion = await self._complete(body)
        telemetry.count_call(completion.prompt_tokens, completion.output_tokens)
        return completion.prompt_tokens

    async def _lists_window(self) -> bool:
        """vLLM and SGLang do, and they refuse what doesn't fit it."""
        return "max_model_len" in (await self._endpoint.models()).get(await self.name(), {})
