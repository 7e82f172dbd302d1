"""A language model as the judge: an analysis, a reflection on the patterns, then a label (the paper's §3.3)."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from detector import prompts
from detector.concurrency import together
from detector.content import Content, Picture
from detector.messages import LABELS, CitedPattern, Label, Opinion, TreePath
from detector.method import forms, parts
from detector.method.judgment import Judgment
from detector.method.tree import grow_tree
from detector.models.protocol import Answer, Model, Question, TooLong
from detector.models.scores import LABEL
from detector.policies import Policy
from detector.settings import MethodSettings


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
        analysis, label = forms.words(longest, shortest=20), forms.choice(LABELS)
        if self.plain:
            schema = forms.record(label=label, analysis=analysis)
        else:
            reflection = {"reflection": forms.words(longest // 2)} if patterns else {}
            rule = {"rule": forms.choice([each.id for each in policy.rules])} if len(policy.rules) > 1 else {}
            schema = forms.record(analysis=analysis, **reflection, label=label, **rule)
        prompt = prompts.render(
            "plain" if self.plain else "judge",
            post=part,
            policy=policy,
            clarifications=clarifications,
            misses=[pattern.text for pattern in patterns if pattern.kind == "miss"],
            false_alarms=[pattern.text for pattern in patterns if pattern.kind == "false_alarm"],
        )
        return Question(part.all_pictures, prompt, schema, _Judgment, forms.token_limit(longest * 3 // 2), (LABEL,))

    def _judgment(self, answer: Answer, policy: Policy) -> Judgment:
        fields, rule = answer.fields, policy.rule(answer.fields.get("rule"))
        analysis = forms.tidy(fields["analysis"], self.settings.answer_chars)
        reflection = forms.tidy(fields["reflection"], self.settings.answer_chars // 2)
        opinion = Opinion(
            model=answer.model, label=fields["label"], score=answer.scores[0], analysis=analysis, rule=rule and rule.id
        )
        rationale = f"{analysis} On the patterns: {reflection}" if reflection else analysis
        return Judgment(opinion, rationale or f"The model found the post {opinion.label}, and gave no reason.")
