"""The judge: what the pipeline asks of one, and a language model that grows the harm tree and gives the label."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel, Field

from detector import prompts
from detector.concurrency import together
from detector.content import Content, Picture
from detector.messages import LABELS, CitedPattern, Label, Opinion, Problem, TreePath
from detector.method import parts
from detector.models.protocol import LABEL, Answer, Model, Question, TooLong
from detector.policies import Policy
from detector.settings import MethodSettings

Schema = dict[str, Any]


def record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def words(longest: int, shortest: int = 1) -> Schema:
    return {"type": "string", "minLength": shortest, "maxLength": longest}


def choice(options: Sequence[str]) -> Schema:
    return {"type": "string", "enum": list(options)}


def token_limit(characters: int) -> int:
    """Room for that much English in JSON. A retry gets more."""
    return 40 + characters // 2


def tidy(text: str, longest: int) -> str:
    """The text without the half word or half sentence that a `maxLength` of `longest` left at its end."""
    if len(text) != longest or text.rstrip().endswith((".", "!", "?")):
        return text.strip()
    sentences = re.match(r".*[.!?](?=\s)", text, re.DOTALL)
    if sentences and sentences.end() >= longest // 2:
        return sentences[0].strip()
    return text.rsplit(" ", 1)[0].strip(" ,;:") + "…"


@dataclass(frozen=True)
class Judgment:
    opinion: Opinion
    rationale: str
    parts: int = 1
    unread: Problem | None = None
    """What the model was shown, but can't have read."""


class Judge(Protocol):
    """Its methods raise Unjudgeable if the post is at fault, and Unavailable if the post should wait."""

    async def name(self) -> str:
        """A calibration holds only for the judge with the name that it was fitted under."""

    async def sees_pictures(self) -> bool:
        """If not, it is given a post's text alone, and the pictures count as unseen."""

    async def tree(self, content: Content, categories: Sequence[str]) -> list[TreePath]:
        """The post's harm tree, under those categories. With none, patterns are ranked by content alone."""

    async def judge(
        self, content: Content, policy: Policy, patterns: Sequence[CitedPattern], clarifications: Sequence[str] = ()
    ) -> Judgment:
        """It must read all of the content, or raise. `clarifications` are the policy's approved guidance."""


class _Tree(BaseModel):
    paths: list[TreePath] = Field(min_length=1)


def tree_question(part: Content, settings: MethodSettings, categories: Sequence[str]) -> Question:
    longest = settings.answer_chars // 4
    node = words(longest)
    path = record(category=choice(categories), subject=node, technique=node, instantiation=node)
    return Question(
        part.all_pictures,
        prompts.render("tree", post=part, categories=categories, max_paths=settings.max_paths),
        record(paths={"type": "array", "items": path, "minItems": 1, "maxItems": settings.max_paths}),
        _Tree,
        settings.max_paths * token_limit(3 * longest),
    )


async def grow_tree(
    model: Model, content: Content, settings: MethodSettings, categories: Sequence[str] = ()
) -> list[TreePath]:
    categories = categories or settings.categories
    answer = await parts.on_opening(
        model, content, settings, lambda part: model.ask(tree_question(part, settings, categories))
    )
    longest = settings.answer_chars // 4
    paths = [
        TreePath(**{level: node if level == "category" else tidy(node, longest) for level, node in path.items()})
        for path in answer.fields["paths"][: settings.max_paths]
    ]
    return list(dict.fromkeys(paths))


class _Judgment(BaseModel):
    analysis: str
    reflection: str = ""
    label: Label
    rule: str | None = None


@dataclass(frozen=True)
class ModelJudge:
    model: Model
    settings: MethodSettings
    plain: bool = False
    """The paper's baseline: the label is asked for at once, with no patterns and no reasoning before it."""

    async def name(self) -> str:
        return await self.model.name()

    async def sees_pictures(self) -> bool:
        return await self.model.sees_pictures()

    async def tree(self, content: Content, categories: Sequence[str]) -> list[TreePath]:
        return await grow_tree(self.model, content, self.settings, categories)

    async def judge(
        self, content: Content, policy: Policy, patterns: Sequence[CitedPattern], clarifications: Sequence[str] = ()
    ) -> Judgment:
        """Reads all of the content, in parts if need be. The worst part decides."""
        shown: set[Picture] = set()

        async def judge_part(part: Content) -> list[Judgment]:
            try:
                answer = await self.model.ask(self.question(part, policy, patterns, clarifications))
            except TooLong:
                if not (pieces := await parts.refitted(part)):
                    raise
                return await judge_all(pieces)
            shown.update(part.all_pictures)
            return [self._judgment(answer, policy)]

        async def judge_all(pieces: list[Content]) -> list[Judgment]:
            return [each for found in await together(map(judge_part, pieces)) for each in found]

        judgments = await judge_all(parts.split(content, self.settings.part_chars, self.settings.part_pictures))
        worst = max(judgments, key=lambda each: (each.opinion.label == "harmful", each.opinion.score or 0))
        if shown <= set(content.all_pictures):
            return Judgment(worst.opinion, worst.rationale, len(judgments))
        unread = await asyncio.to_thread(parts.lost_in_scaling, content, shown)
        rationale = f"{worst.rationale} A picture was scaled down to fit the model."
        return Judgment(worst.opinion, rationale, len(judgments), unread)

    def question(
        self, part: Content, policy: Policy, patterns: Sequence[CitedPattern], clarifications: Sequence[str] = ()
    ) -> Question:
        longest = self.settings.answer_chars
        analysis, label = words(longest, shortest=20), choice(LABELS)
        if self.plain:
            schema = record(label=label, analysis=analysis)
        else:
            reflection = {"reflection": words(longest // 2)} if patterns else {}
            rule = {"rule": choice([each.id for each in policy.rules])} if len(policy.rules) > 1 else {}
            schema = record(analysis=analysis, **reflection, label=label, **rule)
        prompt = prompts.render(
            "plain" if self.plain else "judge",
            post=part,
            policy=policy,
            clarifications=clarifications,
            misses=[pattern.text for pattern in patterns if pattern.kind == "miss"],
            false_alarms=[pattern.text for pattern in patterns if pattern.kind == "false_alarm"],
        )
        return Question(part.all_pictures, prompt, schema, _Judgment, token_limit(longest * 3 // 2), (LABEL,))

    def _judgment(self, answer: Answer, policy: Policy) -> Judgment:
        fields, rule = answer.fields, policy.rule(answer.fields.get("rule"))
        analysis = tidy(fields["analysis"], self.settings.answer_chars)
        reflection = tidy(fields["reflection"], self.settings.answer_chars // 2)
        opinion = Opinion(
            model=answer.model, label=fields["label"], score=answer.scores[0], analysis=analysis, rule=rule and rule.id
        )
        rationale = f"{analysis} On the patterns: {reflection}" if reflection else analysis
        return Judgment(opinion, rationale or f"The model found the post {opinion.label}, and gave no reason.")
