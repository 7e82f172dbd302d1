"""A post in, a verdict for each policy out."""

import random
from collections.abc import Awaitable, Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from detector import telemetry
from detector.concurrency import together
from detector.content import Content
from detector.decision import VerdictBuilder
from detector.errors import Unjudgeable
from detector.evidence.authority import Precedent
from detector.evidence.findings import Evidence
from detector.evidence.precedent import Precedents
from detector.evidence.weigher import Lapsed, Weigher
from detector.holds import Hold
from detector.messages import Post, Problem, Verdict
from detector.method.judge import Judge
from detector.method.parts import PICTURE_UNSEEN
from detector.method.rerank import Guide
from detector.method.retrieval import PreparedPost
from detector.models.encoders import Encoders
from detector.policies import Policies, Policy
from detector.quick.look import GuidedPolicy, QuickLook
from detector.settings import MethodSettings, ThresholdSettings
from detector.store.guidance import FixedGuidebook, Guidance, Guidebook
from detector.telemetry import stage

T = TypeVar("T")
_CONTEXT_ERASED = Problem(code="context_erased", message="a post that gives this one its meaning was erased")


@dataclass(frozen=True)
class _Open:
    """A policy under which the post needs a model."""

    builder: VerdictBuilder
    policy: Policy
    thresholds: ThresholdSettings
    evidence: Evidence | None
    warning: str | None


@dataclass(frozen=True)
class Detector:
    """With no `precedents`, `weigher`, `guidebook` or `quick`, it is the paper's method."""

    policies: Policies
    encoders: Encoders
    guide: Guide
    judge: Judge
    thresholds: ThresholdSettings | None
    """None heeds no threshold, not even a policy's own."""
    precedents: Precedents | None = None
    weigher: Weigher | None = None
    audit_rate: float = 0.0
    cases_only: bool = False
    """Lets a calibration decide without the judge, as the evaluation's `prior-only` does."""
    guidebook: Guidebook | FixedGuidebook | None = None
    categories: Sequence[str] = tuple(MethodSettings().categories)
    """For the trees of policies that list none."""
    quick: QuickLook | None = None

    async def verdicts(
        self, post: Post, content: Content, policies: Sequence[str], hidden: Collection[str] = ()
    ) -> list[Verdict]:
        """Raises only Unavailable: a post that can't be judged gets a verdict that says why."""
        categories = self.policies.categories(policies, self.categories)
        prepared = PreparedPost(post, content, hidden, self.encoders, self.judge, categories, policies)
        async with aclosing(prepared):
            steps = await together(
                self._or_error(prepared, name, self._without_a_model(prepared, name)) for name in policies
            )
            quick = await self._quick_look(prepared, [each for each in steps if isinstance(each, _Open)])
            concluding = (self._conclude(prepared, each, quick) for each in steps)
            verdicts = await together(map(partial(self._or_error, prepared), policies, concluding))
        return [verdict.model_copy(update={"audit": self.draws_audit(verdict.policy)}) for verdict in verdicts]

    def draws_audit(self, policy: str) -> bool:
        budgeted = self.weigher.audit_rates.get(policy, 1) if self.weigher else 1
        return random.random() < min(self.audit_rate, budgeted)

    async def precedent(self, post: Post, content: Content, policy: Policy) -> Precedent | Hold | None:
        async with aclosing(PreparedPost(post, content, (), self.encoders, self.judge)) as prepared:
            return await self.precedents.find(prepared, policy) if self.precedents else None

    async def _or_error(self, prepared: PreparedPost, name: str, step: Awaitable[T]) -> T | Verdict:
        """A server of embeddings may refuse a post at any step."""
        try:
            return await step
        except Unjudgeable as error:
            builder = VerdictBuilder(prepared.post, prepared.content, self.policies.find(name) or name)
            return builder.by_error(Problem.of(error), revision=0)

    async def _without_a_model(self, prepared: PreparedPost, name: str) -> Verdict | _Open:
        """Precedent, then the screen."""
        post, content, policy = prepared.post, prepared.content, self.policies.find(name)
        builder = VerdictBuilder(post, content, policy or name)
        if not policy:
            return builder.by_error(Problem(code="unknown_policy", message=self.policies.describe_unknown(name)), 0)
        if content.is_empty:
            return builder.by_error(None, revision=0)
        with stage("precedent"):
            precedent = await self.precedents.find(prepared, policy) if self.precedents else None
        if isinstance(precedent, Precedent):
            return builder.by_precedent(precedent)
        if precedent:
            builder = builder.held(precedent)

        if any(each.is_erased for each in content.context):
            builder = replace(builder, unread=(_CONTEXT_ERASED,))
        judge = None if self.cases_only else self.judge
        if judge and content.all_pictures and not await judge.sees_pictures():
            builder = replace(builder, unread=(*builder.unread, PICTURE_UNSEEN))
            if not content.has_text:
                return builder.by_error(None, revision=0)
        thresholds = policy.thresholds_over(self.thresholds) if self.thresholds else ThresholdSettings()
        with stage("evidence"):
            found = await self.weigher.evidence(prepared, policy, judge, thresholds.review) if self.weigher else None
        if isinstance(found, Lapsed):  # Thresholds that were chosen for probabilities don't suit raw scores.
            return _Open(builder, policy, ThresholdSettings(), None, found.reason)
        if found and (self.cases_only or (found.screens and not builder.holds)):
            return builder.by_cases(found, thresholds)
        return _Open(builder, policy, thresholds, found, found.warning if found else None)

    async def _quick_look(self, prepared: PreparedPost, undecided: list[_Open]) -> dict[str, Verdict]:
        """By policy, the verdicts of those under which the post is plainly benign. They share one look."""
        quick, asked = self.quick, []
        for each in undecided:
            if quick and not each.builder.holds and (cut := await quick.cut(prepared, each.policy, each.evidence)):
                # Uncalibrated, the review threshold is on a score like this one.
                review_from = None if each.evidence else each.thresholds.review
                asked.append((each, cut if review_from is None else replace(cut, below=min(cut.below, review_from))))
        if not (quick and asked):
            return {}
        revision = await quick.nearest.retriever.index.catch_up()
        # Asked together, all the post's policies are there, so that the question is the one that a cut was fitted to.
        names = prepared.policies if quick.rater.asks_together else [each.policy.name for each, _ in asked]
        policies = filter(None, map(self.policies.find, names))
        briefs = {policy.name: GuidedPolicy(policy, await self.guidance(policy, revision)) for policy in policies}
        scores = dict(zip(briefs, await quick.scores(prepared.content, list(briefs.values())), strict=True))
        settled, rater = {}, await quick.rater.name()
        for each, cut in asked:
            score, guidance = scores[each.policy.name], briefs[each.policy.name].guidance
            if score is not None and score < cut.below:
                guidance_id = guidance.id if guidance and quick.rater.reads_guidance else None
                settled[each.policy.name] = each.builder.by_quick_look(rater, score, cut, revision, guidance_id)
        return settled

    async def _conclude(self, prepared: PreparedPost, step: Verdict | _Open, quick: dict[str, Verdict]) -> Verdict:
        """The paper's method, for what the cheaper steps left open."""
        if isinstance(step, Verdict):
            return step
        builder, policy = step.builder, step.policy
        if policy.name in quick:
            return quick[policy.name]
        reminders = await self.guide.reminders(prepared, policy)  # Retrieve, grow the tree, rerank.
        guidance = await self.guidance(policy, reminders.revision)
        shown = prepared.content.without_pictures() if PICTURE_UNSEEN in builder.unread else prepared.content
        try:
            with stage("judge", policy=policy.name), telemetry.step("judge", [policy.name]):
                judgment = await self.judge.judge(
                    shown, policy, reminders.patterns, GuidedPolicy(policy, guidance).clarifications
                )
        except Unjudgeable as error:
            return builder.by_error(Problem.of(error), reminders.revision)
        if judgment.unread:
            builder = replace(builder, unread=(*builder.unread, judgment.unread))
        warnings = [*prepared.warnings, *filter(None, [step.warning])]
        guidance_id = guidance.id if guidance else None
        return builder.by_judge(judgment, reminders, step.evidence, step.thresholds, warnings, guidance_id)

    async def guidance(self, policy: Policy, revision: int) -> Guidance | None:
        return await self.guidebook.at(policy, revision) if self.guidebook else None
