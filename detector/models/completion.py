"""A server's chat completion, and the answer in it."""

import math
from dataclasses import dataclass
from typing import Any, Self

from detector.errors import Unjudgeable
from detector.models import thinking
from detector.models.endpoint import Suspect
from detector.models.protocol import InvalidOutput, Question
from detector.models.scores import Token


class StillThinking(InvalidOutput):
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
        answer = thinking.final_answer(self.content)
        reasoned = self.reasoned or answer != self.content
        if answer is None or (reasoned and not answer.strip()):
            if self.cut_off:
                raise StillThinking
            raise InvalidOutput(
                "it came as reasoning, with no final answer. Turn thinking off, or check the server's reasoning parser"
            )
        # Thinking may have no tag at all before it ends, so an object amid other words may be a draft.
        if self.cut_off and question.form and not thinking.is_bare_object(answer):
            is_prose = not answer.lstrip().startswith(("{", "`"))
            raise StillThinking if reasoned or is_prose else InvalidOutput("it was cut off at the token limit")
        start = thinking.answer_start("".join(token.text for token in self.tokens), answer, reasoned)
        return question.read(answer), question.scores(() if start is None else self.tokens, start or 0)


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
