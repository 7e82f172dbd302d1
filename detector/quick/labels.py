"""A chat model gives a label for each policy, all in one answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, Field, create_model

from detector import prompts
from detector.content import Content
from detector.messages import LABELS, Label
from detector.method import forms
from detector.models.protocol import Model, Question
from detector.models.scores import Choice
from detector.quick.rater import Brief, agreeing


@dataclass(frozen=True)
class LabelRater:
    model: Model
    reads_guidance = reads_context = asks_together = True

    async def name(self) -> str:
        return await self.model.name()

    async def sees_pictures(self) -> bool:
        return await self.model.sees_pictures()

    async def scores(self, content: Content, briefs: Sequence[Brief]) -> Sequence[float | None]:
        fields = {"label": briefs[0]} if len(briefs) == 1 else {brief.policy.name: brief for brief in briefs}
        schema = forms.record(**dict.fromkeys(fields, forms.choice(LABELS)))
        prompt = prompts.render("quick", post=content, briefs=fields)
        longest = sum(8 + len(field) // 2 for field in fields)
        question = Question(
            content.all_pictures, prompt, schema, _form(*fields), longest, tuple(map(Choice.of_field, fields))
        )
        answer = await self.model.ask(question)
        return [agreeing(score, answer.fields[field]) for field, score in zip(fields, answer.scores, strict=True)]


@cache
def _form(*fields: str) -> type[BaseModel]:
    labels: dict[str, Any] = {f"label_{n}": (Label, Field(alias=field)) for n, field in enumerate(fields)}
    return create_model("Labels", **labels)
