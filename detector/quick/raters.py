"""Chat models as raters: one that gives a label for each policy, and one that answers in words of its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from pydantic import BaseModel, Field, ValidationError, create_model

from detector import prompts
from detector.concurrency import together
from detector.content import Content, digest
from detector.errors import UsageError, describe_invalid
from detector.messages import LABELS, Label
from detector.method import judge
from detector.models.protocol import Choice, Model, Question
from detector.policies import Policy
from detector.quick.look import GuidedPolicy, agreeing
from detector.settings import Section, read_toml

_BUILT_IN = Path(__file__).with_name("formats")


@dataclass(frozen=True)
class LabelRater:
    model: Model
    reads_guidance = reads_context = asks_together = True

    async def name(self) -> str:
        return await self.model.name()

    async def sees_pictures(self) -> bool:
        return await self.model.sees_pictures()

    async def scores(self, content: Content, briefs: Sequence[GuidedPolicy]) -> Sequence[float | None]:
        fields = {"label": briefs[0]} if len(briefs) == 1 else {brief.policy.name: brief for brief in briefs}
        schema = judge.record(**dict.fromkeys(fields, judge.choice(LABELS)))
        prompt = prompts.render("quick", post=content, briefs=fields)
        longest = sum(8 + len(field) // 2 for field in fields)
        question = Question(
            content.all_pictures, prompt, schema, _form(*fields), longest, tuple(map(Choice.of_field, fields))
        )
        answer = await self.model.ask(question)
        return [agreeing(score, answer.fields[field]) for field, score in zip(fields, answer.scores, strict=True)]


class Format(Section):
    prompt: str
    """A Jinja template of `text`, `pictures`, `policy` and `clarifications`."""
    opening: str = ""
    """What the answer has before its word."""
    benign: list[str] = Field(min_length=1)
    harmful: list[str] = Field(min_length=1)
    max_tokens: int = Field(default=8, ge=1)
    pictures: bool = True


def read_format(name: str) -> Format:
    path = Path(name) if name.endswith(".toml") else _BUILT_IN / f"{name.lower()}.toml"
    if not (name.endswith(".toml") or path.is_file()):
        known = ", ".join(["labels", "entailment", *sorted(each.stem for each in _BUILT_IN.iterdir())])
        raise UsageError(f"unknown quick.format {name!r}: use one of {known}, or the path of a .toml file")
    try:
        found = Format.model_validate(read_toml(path))
        example = GuidedPolicy(Policy(name="example", version="1", definition="A definition."))
        if "A post." not in _prompt(prompts.compile_template(found.prompt), Content("A post."), example):
            raise ValueError("its prompt doesn't show the post's `text`")
    except (ValueError, jinja2.TemplateError) as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"the format file {path} is wrong: {cause}") from None
    return found


class WordedRater:
    """It asks once for each policy. Where the prompt leaves the policy out, the model's cache makes that one call."""

    def __init__(self, model: Model, format: Format) -> None:
        self._model, self._format = model, format
        self._template = prompts.compile_template(format.prompt)
        self._choice = Choice(rf"\A\s*{re.escape(format.opening)}\s*", tuple(format.benign), tuple(format.harmful))
        self.reads_guidance, self.asks_together = "clarifications" in format.prompt, False
        self.reads_context = False

    async def name(self) -> str:
        return f"{await self._model.name()} (format {digest(self._format.model_dump_json())[:6]})"

    async def sees_pictures(self) -> bool:
        return self._format.pictures and await self._model.sees_pictures()

    async def scores(self, content: Content, briefs: Sequence[GuidedPolicy]) -> Sequence[float | None]:
        return await together(self._score(content, brief) for brief in briefs)

    async def _score(self, content: Content, brief: GuidedPolicy) -> float | None:
        prompt = _prompt(self._template, content, brief)
        answer = await self._model.ask(
            Question(content.pictures, prompt, None, None, self._format.max_tokens, (self._choice,))
        )
        [score] = answer.scores

        def says(words: list[str]) -> bool:
            pattern = rf"{self._choice.after}({'|'.join(map(re.escape, words))})\b"
            return bool(re.match(pattern, answer.fields["text"], re.IGNORECASE))

        if says(self._format.harmful):
            return agreeing(score, "harmful")
        return score if says(self._format.benign) else None


@cache
def _form(*fields: str) -> type[BaseModel]:
    labels: dict[str, Any] = {f"label_{n}": (Label, Field(alias=field)) for n, field in enumerate(fields)}
    return create_model("Labels", **labels)


def _prompt(template: jinja2.Template, content: Content, brief: GuidedPolicy) -> str:
    shown = {"text": content.words, "pictures": len(content.pictures)}
    return template.render(shown, policy=brief.policy, clarifications=brief.clarifications).strip()
