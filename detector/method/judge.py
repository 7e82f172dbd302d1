"""Scorers, which say how likely a post is to break a policy, and the judge among them: a language model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, Self

from pydantic import BaseModel, Field

from detector import prompts
from detector.concurrency import together
from detector.content import Content
from detector.messages import LABELS, CitedPattern, Label, Opinion, PatternKind, Problem, TreePath
from detector.method import parts
from detector.method.parts import Reading
from detector.models.protocol import LABEL, Answer, BackedByModel, Question, choice, record, token_limit, words
from detector.policies import Policy
from detector.settings import MethodSettings
from detector.store.guidance import Guidance


@dataclass(frozen=True)
class Note:
    """What a moderator wrote about a case."""

    text: str
    post: str
    """The opening of the post that it is about."""
    may_excuse: bool
    """Whether it explains a false alarm, names a word of the new post, and has no correction to harmful against it."""


@dataclass(frozen=True)
class Reminder:
    """What the judge reads of one case. The pattern or the note may be empty."""

    kind: PatternKind
    pattern: str
    note: str


@dataclass(frozen=True)
class GuidedPolicy:
    """A policy, with what a model is shown beside it."""

    policy: Policy
    guidance: Guidance | None = None
    patterns: Sequence[CitedPattern] = ()
    notes: Mapping[str, Note] = field(default_factory=dict)
    """By the id of a case among `patterns`."""

    def reminders(self, kind: PatternKind | None = None) -> list[Reminder]:
        shown = [each for each in self.patterns if kind in (None, each.kind)]
        return [Reminder(each.kind, each.text, self.notes[each.case_id].text if each.noted else "") for each in shown]

    @property
    def clarifications(self) -> list[str]:
        return self.guidance.clarifications if self.guidance else []

    @property
    def guidance_id(self) -> str | None:
        return self.guidance.id if self.guidance else None


@dataclass(frozen=True)
class Judgment:
    opinion: Opinion
    rationale: str
    parts: int = 1
    unread: Problem | None = None
    """What the model was shown, but can't have read."""

    @classmethod
    def unexplained(cls, model: str, label: Label, score: float | None) -> Self:
        return cls(Opinion(model=model, label=label, score=score, analysis=""), rationale="")

    def of_reading(self, reading: Reading[Any]) -> Self:
        """This judgment of a post's worst part, as that of the whole."""
        scaled = " A picture was scaled down to fit the model." if reading.scaled else ""
        return replace(self, rationale=self.rationale + scaled, parts=len(reading.parts), unread=reading.unread)


class Scorer(Protocol):
    """The judge, or a format of the quick look.

    Its methods raise Unjudgeable if the post is at fault, and Unavailable if the post should wait.
    """

    @property
    def reads_guidance(self) -> bool: ...

    @property
    def reads_context(self) -> bool: ...

    @property
    def asks_together(self) -> bool:
        """Whether one question holds all the policies, so that each score depends on which are asked."""

    async def name(self) -> str:
        """A calibration holds only for the scorers with the names that it was fitted under."""

    async def sees_pictures(self) -> bool:
        """If not, it is given a post's text alone, and the pictures count as unseen."""

    async def score(self, content: Content, policies: Sequence[GuidedPolicy]) -> Sequence[Judgment]:
        """One for each policy. It must read all of the content, or raise."""


class Judge(Scorer, Protocol):
    async def tree(self, content: Content, categories: Sequence[str]) -> list[TreePath]:
        """The post's harm tree, under those categories. With none, patterns are ranked by content alone."""

    def for_scores(self, explaining: tuple[Label, ...] = ()) -> "Judge":
        """One that gives the same labels and scores, and may give a reason and a rule for those labels only."""


class _Tree(BaseModel):
    paths: list[TreePath] = Field(min_length=1)


class Judged(BaseModel):
    analysis: str
    reflection: str = ""
    label: Label
    rule: str | None = None


@dataclass(frozen=True)
class ModelJudge(BackedByModel):
    """It asks as the paper does. `ServerJudge` and `LocalJudge` ask more cheaply, for live posts."""

    settings: MethodSettings
    plain: bool = field(default=False, kw_only=True)
    """The paper's baseline: the label is asked for at once, with no patterns and no reasoning before it."""
    reads_guidance = reads_context = True
    asks_together = False

    @property
    def analysis_chars(self) -> int:
        return self.settings.answer_chars

    async def tree(self, content: Content, categories: Sequence[str] = ()) -> list[TreePath]:
        most, longest = self.settings.max_paths, self.settings.answer_chars // 4
        question = partial(self.tree_question, categories=categories or self.settings.categories)
        answer = await parts.ask_about_opening(self.model, content, self.settings, question)
        paths = [
            TreePath(**{level: node if level == "category" else tidy(node, longest) for level, node in path.items()})
            for path in answer.fields["paths"][:most]
        ]
        return list(dict.fromkeys(paths))

    def tree_question(self, part: Content, categories: Sequence[str]) -> Question:
        most, longest = self.settings.max_paths, self.settings.answer_chars // 4
        node = words(longest)
        path = record(category=choice(categories), subject=node, technique=node, instantiation=node)
        schema = record(paths={"type": "array", "items": path, "minItems": 1, "maxItems": most})
        prompt = prompts.render("tree", post=part, categories=categories, max_paths=most)
        return Question(part.all_pictures, prompt, schema, _Tree, most * token_limit(3 * longest))

    def for_scores(self, explaining: tuple[Label, ...] = ()) -> "ModelJudge":
        return self  # Its label follows from its analysis.

    async def score(self, content: Content, policies: Sequence[GuidedPolicy]) -> Sequence[Judgment]:
        return await together(self.judge(content, guided) for guided in policies)

    async def judge(self, content: Content, guided: GuidedPolicy) -> Judgment:
        async def ask(part: Content) -> Judgment:
            return self._judgment(await self.model.ask(self.question(part, guided)), guided.policy)

        reading = await parts.read(content, self.settings.part_chars, self.settings.part_pictures, ask, _harm)
        return reading.worst.of_reading(reading)

    def question(self, part: Content, guided: GuidedPolicy) -> Question:
        policy, patterns, longest = guided.policy, guided.patterns, self.settings.answer_chars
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
            clarifications=guided.clarifications,
            misses=guided.reminders("miss"),
            false_alarms=guided.reminders("false_alarm"),
        )
        return Question(part.all_pictures, prompt, schema, Judged, token_limit(longest * 3 // 2), (LABEL,))

    def _judgment(self, answer: Answer, policy: Policy) -> Judgment:
        fields, rule = answer.fields, policy.rule(answer.fields.get("rule"))
        analysis = tidy(fields["analysis"], self.analysis_chars)
        reflection = tidy(fields["reflection"], self.settings.answer_chars // 2)
        opinion = Opinion(
            model=answer.model, label=fields["label"], score=answer.scores[0], analysis=analysis, rule=rule and rule.id
        )
        rationale = f"{analysis} On the patterns: {reflection}" if reflection else analysis
        return Judgment(opinion, rationale or f"The model found the post {opinion.label}, and gave no reason.")


def tidy(text: str, longest: int) -> str:
    """The text without the half word or half sentence that a `maxLength` of `longest` left at its end."""
    if len(text) != longest or text.rstrip().endswith((".", "!", "?")):
        return text.strip()
    sentences = re.match(r".*[.!?](?=\s)", text, re.DOTALL)
    if sentences and sentences.end() >= longest // 2:
        return sentences[0].strip()
    return text.rsplit(" ", 1)[0].strip(" ,;:") + "…"


def _harm(judgment: Judgment) -> tuple[bool, float]:
    return judgment.opinion.label == "harmful", judgment.opinion.score or 0
