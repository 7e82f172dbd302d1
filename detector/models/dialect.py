"""The parameters that one server takes, where they differ from OpenAI's."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from detector.models.endpoint import Filtered, Suspect
from detector.telemetry import logger

log = logger(__name__)
T = TypeVar("T")
Body = dict[str, Any]

_UNSUPPORTED = re.compile(r"unsupported|not support", re.IGNORECASE)
_BOUNDS = ("minItems", "maxItems", "minLength", "maxLength")


@dataclass(frozen=True)
class _Change:
    parameter: str
    named_by: str
    """A regular expression for a refusal of it."""
    effect: str
    instead: Callable[[Any], Body] = lambda _: {}
    in_words: Callable[[Any], str] | None = None
    """What is added to the prompt in its place."""

    def applied(self, body: Body) -> Body:
        if self.parameter not in body:
            return body
        if self.in_words:
            *earlier, last = body["messages"]
            content, added = last["content"], f"\n\n{self.in_words(body[self.parameter])}"
            if isinstance(content, str):
                content += added
            else:
                content = [*content[:-1], content[-1] | {"text": content[-1]["text"] + added}]
            body = body | {"messages": [*earlier, last | {"content": content}]}
        gone = {self.parameter, f"top_{self.parameter}"}
        return {name: value for name, value in body.items() if name not in gone} | self.instead(body[self.parameter])


def _unbounded(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {name: _unbounded(part) for name, part in schema.items() if name not in _BOUNDS}


def _keys_of(form: Body) -> str:
    return f"Your JSON must have all of these keys: {', '.join(form['json_schema']['schema']['properties'])}."


_CHANGES = (
    _Change("max_tokens", "max_tokens", "it is sent as max_completion_tokens", lambda n: {"max_completion_tokens": n}),
    _Change("max_completion_tokens", "max_completion_tokens", "it is sent as max_tokens", lambda n: {"max_tokens": n}),
    _Change("top_logprobs", "top_logprobs|logprobs of 20", "5 are asked for", lambda _: {"top_logprobs": 5}),
    _Change("logprobs", "log_?probs", "uncalibrated verdicts will have no score"),
    _Change("frequency_penalty", "penalty", "retries go without it"),
    _Change("temperature", "temperature", "the same post may get different answers"),
    _Change(
        "response_format",
        "|".join([*_BOUNDS, "features not supported", "unsupported (keyword|feature)"]),
        "its schemas go without bounds on lengths",
        lambda form: {"response_format": _unbounded(form)},
    ),
    _Change(
        "response_format",
        "response_format|json_schema",
        "answers are checked, but not constrained",
        in_words=_keys_of,
    ),
)


class Dialect:
    """The parameters that one server takes, learnt from its refusals."""

    def __init__(self) -> None:
        self._learnt: list[_Change] = []

    async def send(self, body: Body, post: Callable[[Body], Awaitable[T]]) -> T:
        """Drops or renames what a refusal names. A change is kept only once a request has passed with it."""
        changes = list(self._learnt)
        for change in changes:
            body = change.applied(body)
        while True:
            try:
                reply = await post(body)
                break
            except Suspect as error:
                untried = (each for each in _CHANGES if each not in changes and each.parameter in body)
                named = next((each for each in untried if _refuses(error, each)), None)
                if not named:
                    raise
                changes.append(named)
                body = named.applied(body)
        for change in changes:
            if change not in self._learnt:
                self._learnt.append(change)
                log.warning("the model server refuses a parameter", parameter=change.parameter, so=change.effect)
        return reply


def _refuses(error: Suspect, change: _Change) -> bool:
    """A crash whose traceback happens to name a parameter is no refusal of it."""
    is_refusal = error.code == "model_refused" or _UNSUPPORTED.search(str(error))
    names_it = re.search(change.named_by, str(error), re.IGNORECASE)
    return bool(is_refusal and names_it) and not isinstance(error, Filtered)
