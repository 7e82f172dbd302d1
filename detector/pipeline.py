"""A post in, a verdict for each policy out."""

from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from detector.concurrency import together
from detector.content import Content
from detector.decision import Subject
from detector.encoding.encoders import Encoders
from detector.errors import Unjudgeable
from detector.messages import Post, Problem, Verdict
from detector.method.guidance import Guide
from detector.method.judgment import Judge
from detector.method.reading import Reading
from detector.policies import Policies
from detector.settings import ThresholdSettings


@dataclass(frozen=True)
class Detector:
    policies: Policies
    encoders: Encoders
    guide: Guide
    judge: Judge
    thresholds: ThresholdSettings

    async def verdicts(
        self, post: Post, content: Content, policies: Sequence[str], hidden: Collection[str] = ()
    ) -> list[Verdict]:
        """Raises only Unavailable: a post that can't be judged gets a verdict that says why."""
        reading = Reading(post, content, hidden, self.encoders, self.judge.model, self.judge.settings)
        async with aclosing(reading):
            return await together(self._verdict(reading, name) for name in policies)

    async def _verdict(self, reading: Reading, name: str) -> Verdict:
        if not (policy := self.policies.find(name)):
            unknown = Problem(code="unknown_policy", message=self.policies.describe_unknown(name))
            return Subject(reading.post, reading.content, name, "").by_error(unknown, revision=0)
        subject = Subject(reading.post, reading.content, policy.name, policy.version)
        if reading.content.is_empty:
            return subject.by_error(None, revision=0)

        guidance = await self.guide.guidance(reading, policy)  # Embed, retrieve, grow the tree, rerank.
        try:
            judgment = await self.judge.judge(reading.content, policy, guidance.patterns)
        except Unjudgeable as error:
            return subject.by_error(Problem(code=error.code, message=str(error)), guidance.revision)
        return subject.by_judge(judgment, guidance, self.thresholds, reading.warnings)
