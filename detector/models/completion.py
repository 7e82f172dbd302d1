"""A server's chat completion, and the answer in it."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from detector import jsontext
from detector.errors import BadInput, Unjudgeable
from detector.models.endpoint import Suspect
from detector.models.protocol import InvalidOutput, Question, Token

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_OPENS = re.compile(rf"<{_TAG}>|\[THINK\]|◁think▷|<\|channel\|?>", re.IGNORECASE)
_CLOSES = re.compile(rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>|<channel\|>", re.IGNORECASE)


def is_bare_object(output: str) -> bool:
    """Whether it is one JSON object and nothing else. A tag in it is then only quoted."""
    with suppress(BadInput):
        return isinstance(jsontext.loads(output), dict)
    return False


def final_answer(output: str) -> str | None:
    """None if the output ends inside the thinking."""
    if is_bare_object(output):
        return output
    answer = output[_end_of_thinking(output) :]
    return None if _OPENS.search(answer) else answer


def answer_start(generated: str, answer: str, reasoned: bool) -> int | None:
    """Where the answer begins in the text of the generated tokens, which may cover the thinking too. None if unsure."""
    end = _end_of_thinking(generated)
    if not (end or reasoned):
        return 0
    found = generated.rfind(answer.strip())  # It misses where a letter was split between two tokens.
    return found if found >= 0 else end or None


class CutOff(InvalidOutput):
    """It reached the token limit."""


class StillThinking(CutOff):
    def __init__(self) -> None:
        super().__init__(
            "it was still reasoning at the token limit. In `extra_body`, turn thinking off or raise max_tokens"
        )


@dataclass(frozen=True)
class Completion:
    content: str = ""
    reasoned: bool = False
    """Whether the server shows or counts reasoning apart from the content."""
    declined: bool = False
    cut_off: bool = False
    tokens: tuple[Token, ...] = ()
    prompt_tokens: int = 0
    output_tokens: int = 0
    """Both are 0 where the server doesn't say."""

    @classmethod
    def of(cls, reply: Any) -> Self:
        """Raises Suspect for anything else, as a gateway in trouble may answer with anything."""
        try:
            choice, used = reply["choices"][0], reply.get("usage") or {}
            finish = choice.get("finish_reason")
            if finish in ("error", "abort"):
                raise Suspect("model_error", f"the model server gave up on its answer (finish_reason: {finish})")
            if finish == "content_filter":  # It may come with no message.
                return cls(declined=True)
            message = choice["message"]
            parts = _parts(message.get("content") or [])
            kinds = {part.get("type") for part in parts} | {name for name, value in message.items() if value}
            counted = (used.get("completion_tokens_details") or {}).get("reasoning_tokens")
            return cls(
                content="".join(part["text"] for part in parts if part.get("type", "text") in ("text", "output_text")),
                reasoned=bool(counted or kinds & {"reasoning", "reasoning_content", "thinking"}),
                declined="refusal" in kinds,
                cut_off=finish in ("length", "model_length"),
                tokens=_tokens(choice.get("logprobs")),
                prompt_tokens=max(used.get("prompt_tokens") or 0, 0),
                output_tokens=max(used.get("completion_tokens") or 0, 0),
            )
        except (LookupError, TypeError, AttributeError) as error:
            raise Suspect("model_error", f"the model server's response isn't a chat completion ({error!r})") from None

    def read(self, question: Question) -> tuple[dict[str, Any], tuple[float | None, ...]]:
        """The final answer's fields and scores. Raises Unjudgeable."""
        if self.declined:
            raise Unjudgeable("model_refused", "the model declined to read the post")
        answer = final_answer(self.content)
        reasoned = self.reasoned or answer != self.content
        if answer is None or (reasoned and not answer.strip()):
            if self.cut_off:
                raise StillThinking
            raise InvalidOutput(
                "it came as reasoning, with no final answer. Turn thinking off, or check the server's reasoning parser"
            )
        # Thinking may have no tag at all before it ends, so an object amid other words may be a draft.
        if self.cut_off and question.form and not is_bare_object(answer):
            is_prose = not answer.lstrip().startswith(("{", "`"))
            raise StillThinking if reasoned or is_prose else CutOff("it was cut off at the token limit")
        start = answer_start("".join(token.text for token in self.tokens), answer, reasoned)
        return question.read(answer), question.scores(() if start is None else self.tokens, start or 0)


def _end_of_thinking(output: str) -> int:
    """Only the closing tag counts, as some chat templates put the opening one in the prompt."""
    return max((tag.end() for tag in _CLOSES.finditer(output)), default=0)


def _parts(content: Any) -> list[Any]:
    parts = content if isinstance(content, list) else [content]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _tokens(logprobs: Any) -> tuple[Token, ...]:
    """An answer stands without its probabilities, so nothing in them is an error."""
    entries = logprobs.get("content") if isinstance(logprobs, dict) else None
    # With the text of one token missing, the label's position can't be found.
    if not isinstance(entries, list) or not all(map(_has_text, entries)):
        return ()
    return tuple(Token(entry["token"], _rivals(entry)) for entry in entries)


def _rivals(entry: dict[str, Any]) -> list[tuple[str, float]]:
    """None of them if any figure is null, as the rest can't be trusted then."""
    listed = entry.get("top_logprobs", [])
    if not isinstance(listed, list):
        return []
    if not all(_has_text(each) and _has_logprob(each) for each in (entry, *listed)):
        return []
    return [(each["token"], each["logprob"]) for each in listed or [entry]]


def _has_text(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("token"), str)


def _has_logprob(entry: dict[str, Any]) -> bool:
    logprob = entry.get("logprob")
    return isinstance(logprob, int | float) and not math.isnan(logprob)
