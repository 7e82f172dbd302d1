"""Chat models as raters: one that gives a label for each policy, and one that answers in words of its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from detector.method.judge import GuidedPolicy, Judgment
from detector.models.protocol import BackedByModel, Choice, Question, choice, record
from detector.policies import Policy
from detector.settings import Section, is_toml_path, read_toml

_BUILT_IN = Path(__file__).with_name("formats")


@dataclass(frozen=True)
class LabelRater(BackedByModel):
    reads_guidance = reads_context = asks_together = True

    async def score(self, content: Content, policies: Sequence[GuidedPolicy]) -> Sequence[Judgment]:
        fields = {"label": policies[0]} if len(policies) == 1 else {each.policy.name: each for each in policies}
        schema = record(**dict.fromkeys(fields, choice(LABELS)))
        prompt, recurring = prompts.around_post(prompts.render("quick", fields=fields), content)
        longest = sum(8 + len(field) // 2 for field in fields)
        choices = tuple(map(Choice.of_field, fields))
        question = Question(content.all_pictures, prompt, schema, labels_form(*fields), longest, choices, recurring)
        answer = await self.model.ask(question)
        scores = zip(fields, answer.scores, strict=True)
        return [Judgment.unexplained(answer.model, answer.fields[field], score) for field, score in scores]


class Format(Section):
    prompt: str
    """A Jinja template of `text`, `pictures`, `policy` and `clarifications`."""
    system: str = ""
    """A template of `policy` and `clarifications`, for a model that wants its policy in a system message."""
    opening: str = ""
    """What the answer has before its word."""
    benign: list[str] = Field(min_length=1)
    harmful: list[str] = Field(min_length=1)
    max_tokens: int = Field(default=8, ge=1)
    pictures: bool = True

    def render(self, content: Content, guided: GuidedPolicy) -> str:
        shown = {"text": content.words, "pictures": len(content.pictures)}
        template = prompts.compile_template(self.prompt)
        return template.render(shown, policy=guided.policy, clarifications=guided.clarifications).strip()

    def render_system(self, guided: GuidedPolicy) -> str:
        template = prompts.compile_template(self.system)
        return template.render(policy=guided.policy, clarifications=guided.clarifications).strip()


def read_format(name: str) -> Format:
    path = Path(name) if is_toml_path(name) else _BUILT_IN / f"{name.lower()}.toml"
    if not (is_toml_path(name) or path.is_file()):
        known = ", ".join(["labels", "entailment", *sorted(each.stem for each in _BUILT_IN.iterdir())])
        raise UsageError(f"unknown quick.format {name!r}: use one of {known}, or the path of a .toml file")
    try:
        found = Format.model_validate(read_toml(path))
        example = GuidedPolicy(Policy(name="example", version="1", definition="A definition."))
        if "A post." not in found.render(Content("A post."), example):
            raise ValueError("its prompt doesn't show the post's `text`")
        found.render_system(example)
    except (ValueError, jinja2.TemplateError) as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"the format file {path} is wrong: {cause}") from None
    return found


@dataclass(frozen=True)
class WordedRater(BackedByModel):
    """It asks once for each policy. Where the prompt leaves the policy out, the model's cache makes that one call."""

    format: Format
    reads_context = asks_together = False

    @property
    def reads_guidance(self) -> bool:
        return "clarifications" in self.format.prompt + self.format.system

    async def name(self) -> str:
        said = self.format.model_dump_json(exclude=None if self.format.system else {"system"})
        return f"{await self.model.name()} (format {digest(said)[:6]})"

    async def sees_pictures(self) -> bool:
        return self.format.pictures and await self.model.sees_pictures()

    async def score(self, content: Content, policies: Sequence[GuidedPolicy]) -> Sequence[Judgment]:
        return await together(self._ask(content, guided) for guided in policies)

    async def _ask(self, content: Content, guided: GuidedPolicy) -> Judgment:
        """An answer in none of the format's words has no score."""
        format = self.format
        word = Choice(rf"\A\s*{re.escape(format.opening)}\s*", tuple(format.benign), tuple(format.harmful))
        prompt = format.render(content, guided)
        question = Question(content.pictures, prompt, None, None, format.max_tokens, (word,))
        answer = await self.model.ask(replace(question, system=format.render_system(guided)))
        [score] = answer.scores

        def says(spellings: list[str]) -> bool:
            pattern = rf"{word.after}({'|'.join(map(re.escape, spellings))})\b"
            return bool(re.match(pattern, answer.fields["text"], re.IGNORECASE))

        if says(format.harmful):
            return Judgment.unexplained(answer.model, "harmful", score)
        return Judgment.unexplained(answer.model, "benign", score if says(format.benign) else None)


@cache
def labels_form(*fields: str) -> type[BaseModel]:
    labels: dict[str, Any] = {f"label_{n}": (Label, Field(alias=field)) for n, field in enumerate(fields)}
    return create_model("Labels", **labels)
