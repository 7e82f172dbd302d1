"""What every model back end offers: a question, its answer, and the probability of `harmful` in that."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from cachetools import TTLCache
from pydantic import BaseModel, ValidationError

from detector import jsontext
from detector.concurrency import SharedWork
from detector.content import Picture, digest
from detector.errors import BadInput, Unjudgeable, describe_invalid

Schema = dict[str, Any]

_RULED_OUT = -9999.0  # What servers list for a token that they masked, or have no figure for.
_MOST_IN_ALL = 1.1  # Real probabilities add up to 1 at most, but for rounding.


@dataclass(frozen=True)
class Choice:
    """A place in an answer where the model says harmful or benign."""

    after: str
    """A regular expression for all that comes right before the word."""
    benign: tuple[str, ...] = ("benign",)
    harmful: tuple[str, ...] = ("harmful",)

    @classmethod
    def of_field(cls, name: str) -> "Choice":
        return cls(rf'"{re.escape(name)}"\s*:\s*"')


LABEL = Choice.of_field("label")


@dataclass(frozen=True)
class Token:
    text: str
    rivals: Sequence[tuple[str, float]]
    """The likeliest tokens at this position, the chosen one among them, with their log-probabilities.

    Empty where the server gave none.
    """

    @property
    def is_measured(self) -> bool:
        """A server with no probabilities may make some up: the chosen token alone at 0, or every token at 0."""
        logprobs = [logprob for _, logprob in self.rivals if logprob > _RULED_OUT]
        if not any(logprob < 0 for logprob in logprobs):
            return False
        return sum(math.exp(min(logprob, 0)) for logprob in logprobs) <= _MOST_IN_ALL


class TooLong(Unjudgeable):
    """The prompt doesn't fit the model. A smaller part of the post may."""

    def __init__(self, message: str) -> None:
        super().__init__("too_long", message)


class InvalidOutput(Unjudgeable):
    def __init__(self, cause: str) -> None:
        super().__init__("invalid_output", f"the model's answer is unusable: {cause}")


@dataclass(frozen=True)
class Question:
    pictures: tuple[Picture, ...]
    prompt: str
    schema: Schema | None
    """The JSON Schema that constrains decoding. With none, the answer is free text, in the field `text`."""
    form: type[BaseModel] | None
    """What an answer must satisfy. Looser than `schema`, as some servers don't enforce lengths."""
    max_tokens: int
    choices: tuple[Choice, ...] = ()
    """The places in the answer whose probabilities are wanted."""
    recurring: int = 0
    """How many characters at the prompt's front are the same for every post. Words for a picture go after them."""
    caption: str = ""
    """The post's own words in the prompt, which those for a picture needn't repeat."""
    system: str = ""
    """For a model that wants its policy in a system message."""

    def turns(self, content: Any) -> list[dict[str, Any]]:
        """The chat, with the prompt and the pictures as that `content`."""
        opening = [{"role": "system", "content": self.system}] if self.system else []
        return [*opening, {"role": "user", "content": content}]

    @property
    def key(self) -> str:
        """Equal for questions that get the same answer."""
        words = [self.prompt, self.system] if self.system else [self.prompt]
        return digest(jsontext.dumps(self.schema), *words, *(picture.data for picture in self.pictures))

    def scores(self, tokens: Sequence[Token], skip: int = 0) -> tuple[float | None, ...]:
        return tuple(harm_score(tokens, choice, skip) for choice in self.choices)

    def read(self, output: str) -> dict[str, Any]:
        """The answer's fields, or InvalidOutput. A code fence or a remark around the object is passed over."""
        if not self.form:
            return {"text": output}
        try:
            value = jsontext.loads(output[max(output.find("{"), 0) : output.rfind("}") + 1 or None])
            return self.form.model_validate(value).model_dump(by_alias=True)
        except BadInput as error:
            raise InvalidOutput(str(error)) from None
        except ValidationError as error:
            raise InvalidOutput(describe_invalid(error)) from None


@dataclass(frozen=True)
class Answer:
    fields: dict[str, Any]
    model: str
    scores: Sequence[float | None] = ()
    """For each of the question's choices, the probability of harm, if the back end gives probabilities."""
    prompt_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    """From sending to answer, without the wait for a free slot."""


class Model(Protocol):
    async def name(self) -> str:
        """May raise Unavailable."""

    async def sees_pictures(self) -> bool: ...

    async def ask(self, question: Question) -> Answer:
        """Answers at temperature 0. Raises Unjudgeable if the question is at fault, otherwise Unavailable."""


class ModelBackend(Model, Protocol):
    """A model that holds a connection or weights, as opposed to a cache in front of one."""

    async def load(self) -> None:
        """Does now whatever slow work the first question would cause."""

    async def reach(self) -> None:
        """Raises Unavailable unless the model is there. Unlike `check`, it doesn't wait in the model's queue."""

    async def check(self) -> None:
        """Raises Unavailable unless a trivial question would be answered."""

    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class BackedByModel:
    """A base for whatever stands in front of a model, and so has that model's name and sight."""

    model: Model

    async def name(self) -> str:
        return await self.model.name()

    async def sees_pictures(self) -> bool:
        return await self.model.sees_pictures()


@dataclass(frozen=True)
class RecentAnswers(BackedByModel):
    """A question holds its patterns, so a post is asked about anew as soon as the knowledge base changes for it."""

    _answers: SharedWork[Answer] = field(default_factory=lambda: SharedWork(TTLCache(10_000, ttl=600)))

    async def ask(self, question: Question) -> Answer:
        return await self._answers.run((await self.name(), question.key), lambda: self.model.ask(question))


def harm_score(tokens: Sequence[Token], choice: Choice = LABEL, skip: int = 0) -> float | None:
    """Adds up every prefix of each label at the label's first position: `harm`, `har` and `h` all begin `harmful`.

    The answer begins after `skip` characters of thinking. None if the label's position has no real probabilities.
    """
    output = "".join(token.text for token in tokens)
    if not (opening := re.search(choice.after, output[skip:])):
        return None
    start, label_at = 0, skip + opening.end()
    for token in tokens:
        if start + len(token.text) > label_at:
            return _share(token, output[start:label_at], choice) if token.is_measured else None
        start += len(token.text)
    return None


def record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def words(longest: int, shortest: int = 1) -> Schema:
    return {"type": "string", "minLength": shortest, "maxLength": longest}


def choice(options: Sequence[str]) -> Schema:
    return {"type": "string", "enum": list(options)}


def token_limit(characters: int) -> int:
    """Room for that much English in JSON. A retry gets more."""
    return 40 + characters // 2


def _share(token: Token, lead: str, choice: Choice) -> float | None:
    """`lead` is what the token holds before the label begins, such as the opening quote."""
    rivals = [(text, math.exp(min(logprob, 0))) for text, logprob in token.rivals]
    words = {"benign": choice.benign, "harmful": choice.harmful}
    mass = dict.fromkeys(words, 0.0)
    for text, probability in rivals:
        # A word may come with or without the space before it.
        begun = text.removeprefix(lead.rstrip()).split('"')[0].strip().lower() if text.startswith(lead.rstrip()) else ""
        for label, spellings in words.items():
            if begun and any(word.lower().startswith(begun) for word in spellings):
                mass[label] += probability
    if not any(mass.values()):
        return None
    # A label that isn't listed has no more than the last token that is, and no more than what is left over.
    unlisted = max(0.0, min(min(p for _, p in rivals), 1 - sum(p for _, p in rivals)))
    harmful, benign = mass["harmful"] or unlisted, mass["benign"] or unlisted
    return harmful / (harmful + benign)
