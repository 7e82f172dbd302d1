"""A post in, a verdict for each policy out."""

import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from detector import telemetry
from detector.concurrency import together
from detector.content import Content
from detector.decision import VerdictBuilder
from detector.errors import Unjudgeable
from detector.evidence import watch
from detector.evidence.authority import Precedent
from detector.evidence.calibration import Calibration, setup_of
from detector.evidence.findings import Evidence
from detector.evidence.precedent import Precedents
from detector.evidence.watch import Watchlist
from detector.evidence.weigher import Lapsed, Weigher
from detector.holds import Hold
from detector.messages import Post, Problem, Verdict
from detector.method.judge import GuidedPolicy, Judge
from detector.method.parts import PICTURE_UNSEEN
from detector.method.rerank import Guide
from detector.method.retrieval import LIVE, PreparedPost, View
from detector.models.encoders import Encoders
from detector.policies import Policies, Policy
from detector.quick.learned import ShortcutBook, Shortcuts, Situation
from detector.quick.look import Cut, QuickLook
from detector.settings import MethodSettings, ThresholdSettings
from detector.store.guidance import FixedGuidebook, Guidebook
from detector.store.watch_terms import Term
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
    learned: Shortcuts | None = None

    async def cut(self, quick: QuickLook, prepared: PreparedPost) -> Cut | None:
        """None if the quick look may not settle it."""
        cut = None if self.builder.holds else await quick.cut(prepared, self.policy, self.evidence, self.learned)
        return cut.uncalibrated(self.thresholds) if cut and not self.evidence else cut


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
    cases_only: bool = False
    """Lets a calibration decide without the judge, as the evaluation's `prior-only` does."""
    guidebook: Guidebook | FixedGuidebook | None = None
    categories: Sequence[str] = tuple(MethodSettings().categories)
    """For the trees of policies that list none."""
    quick: QuickLook | None = None
    shortcuts: ShortcutBook | None = None
    watchlist: Watchlist | None = None
    draw: Callable[[], float] = random.random
    """Picks the posts that check the learned shortcuts."""

    async def verdicts(
        self, post: Post, content: Content, policies: Sequence[str], view: View = LIVE, shortcuts: bool = True
    ) -> list[Verdict]:
        """Raises only Unavailable: a post that can't be judged gets a verdict that says why."""
        builders = [VerdictBuilder(post, content, self.policies.find(name) or name) for name in policies]
        categories = self.policies.categories(policies, self.categories)
        watched = await self.watched(content)
        async with aclosing(PreparedPost(content, self.encoders, self.judge, view, categories, policies)) as prepared:
            first = (self._without_a_model(prepared, each, watched, shortcuts) for each in builders)
            steps = await together(map(_or_error, builders, first))
            undecided = [each for each in steps if isinstance(each, _Open)]
            settled = await self._shortcuts(prepared, undecided) if shortcuts else {}
            drawn = self.draw()
            concluding = (self._conclude(prepared, each, settled, drawn) for each in steps)
            return await together(map(_or_error, builders, concluding))

    async def precedent(self, post: Post, content: Content, policy: Policy) -> Precedent | Hold | None:
        async with aclosing(PreparedPost(content, self.encoders, self.judge)) as prepared:
            return await self.precedents.find(prepared, policy) if self.precedents else None

    async def guided(self, policy: Policy, revision: int) -> GuidedPolicy:
        return GuidedPolicy(policy, await self.guidebook.at(policy, revision) if self.guidebook else None)

    def thresholds_of(self, policy: Policy) -> ThresholdSettings:
        return policy.thresholds_over(self.thresholds) if self.thresholds else ThresholdSettings()

    async def situation(
        self, policy: Policy, fitted: Calibration | None, review_from: float | None, revision: int
    ) -> Situation:
        assert self.quick
        rater, enabled = self.quick.rater, self.policies.enabled
        beside = enabled if rater.asks_together and policy in enabled else [policy]
        setup = setup_of(await self.judge.name(), policy, (await self.guided(policy, revision)).guidance_id)
        names = [each.name for each in beside]
        return Situation(setup, fitted, review_from, await rater.name(), names, self.encoders.name)

    async def watched(self, content: Content) -> list[Term]:
        return await self.watchlist.terms_in(content.words) if self.watchlist else []

    def method_alone(self, judge: Judge) -> Self:
        """One in which that judge reads every post, and the cases weigh nothing."""
        return replace(self, judge=judge, precedents=None, weigher=None, quick=None, shortcuts=None, watchlist=None)

    async def _without_a_model(
        self, prepared: PreparedPost, builder: VerdictBuilder, watched: list[Term], shortcuts: bool
    ) -> Verdict | _Open:
        """Precedent, then the screen."""
        content, policy = prepared.content, builder.policy
        if isinstance(policy, str):
            return builder.by_error(Problem(code="unknown_policy", message=self.policies.describe_unknown(policy)), 0)
        if content.is_empty:
            return builder.by_error(None, revision=0)
        with stage("precedent"):
            precedent = await self.precedents.find(prepared, policy) if self.precedents else None
        builder = builder.held(*watch.holds(watched, policy.name, precedent))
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
        thresholds = self.thresholds_of(policy)
        with stage("evidence"):
            found = await self.weigher.evidence(prepared, policy, judge, thresholds.review) if self.weigher else None
        if isinstance(found, Lapsed):  # Thresholds that were chosen for probabilities don't suit raw scores.
            return await self._with_learned(prepared, _Open(builder, policy, ThresholdSettings(), None, found.reason))
        if found and (self.cases_only or (shortcuts and found.screens and not builder.holds)):
            return builder.by_cases(found, thresholds)
        step = _Open(builder, policy, thresholds, found, found.warning if found else None)
        return await self._with_learned(prepared, step)

    async def _with_learned(self, prepared: PreparedPost, step: _Open) -> _Open:
        if not (self.shortcuts and self.quick):
            return step
        revision = await self.quick.nearest.retriever.catch_up(prepared.view)
        fitted = step.evidence.calibration if step.evidence else None
        situation = await self.situation(step.policy, fitted, step.thresholds.review, revision)
        if self.quick.rater.asks_together and list(prepared.policies) != situation.policies:
            return step  # The quick look would be asked another question than the one that its cut was fitted to.
        return replace(step, learned=await self.shortcuts.at(situation, revision))

    async def _shortcuts(self, prepared: PreparedPost, undecided: list[_Open]) -> dict[str, Verdict]:
        """By policy, the verdicts of those under which the post is plainly benign."""
        quick, settled = self.quick, {}
        if not quick:
            return {}
        for each in undecided:
            if each.learned and not each.builder.holds:
                score = await quick.screened(prepared, each.policy, each.evidence, each.learned)
                if score is not None:
                    revision = await quick.nearest.retriever.catch_up(prepared.view)
                    most_lost = each.learned.quick.most_lost
                    settled[each.policy.name] = each.builder.by_learned_screen(score, most_lost, revision)
        left = [each for each in undecided if each.policy.name not in settled]
        return settled | await self._quick_look(quick, prepared, left)

    async def _quick_look(self, quick: QuickLook, prepared: PreparedPost, undecided: list[_Open]) -> dict[str, Verdict]:
        """The policies share one look."""
        asked = [(each, cut) for each in undecided if (cut := await each.cut(quick, prepared))]
        if not asked:
            return {}
        revision = await quick.nearest.retriever.catch_up(prepared.view)
        # Asked together, all the post's policies are there, so that the question is the one that a cut was fitted to.
        names = prepared.policies if quick.rater.asks_together else [each.policy.name for each, _ in asked]
        guided = {each.name: await self.guided(each, revision) for each in map(self.policies.find, names) if each}
        scores = dict(zip(guided, await quick.scores(prepared.content, list(guided.values())), strict=True))
        settled, rater = {}, await quick.rater.name()
        for each, cut in asked:
            name = each.policy.name
            score = scores[name]
            if score is not None and score < cut.below:
                guidance_id = guided[name].guidance_id if quick.rater.reads_guidance else None
                settled[name] = each.builder.by_quick_look(rater, score, cut, revision, guidance_id)
        return settled

    async def _conclude(
        self, prepared: PreparedPost, step: Verdict | _Open, settled: dict[str, Verdict], drawn: float
    ) -> Verdict:
        """A few posts get the whole method although a learned shortcut would settle them, to count what that loses."""
        if isinstance(step, Verdict):
            return step
        early = settled.get(step.policy.name)
        if not step.learned:
            return early or await self._whole_method(prepared, step)
        is_checked = drawn < step.learned.checked
        verdict = early if early and not is_checked else await self._whole_method(prepared, step)
        spot_check = (early.decided_by if early else "none") if is_checked else None
        return verdict.model_copy(update={"shortcuts_id": step.learned.id, "spot_check": spot_check})

    async def _whole_method(self, prepared: PreparedPost, step: _Open) -> Verdict:
        builder, policy = step.builder, step.policy
        reminders = await self.guide.reminders(prepared, policy)  # Retrieve, grow the tree, rerank.
        guided = await self.guided(policy, reminders.revision)
        shown = prepared.content.without_pictures() if PICTURE_UNSEEN in builder.unread else prepared.content
        try:
            with stage("judge", policy=policy.name), telemetry.step("judge", [policy.name]):
                reminded = replace(guided, patterns=reminders.patterns, notes=reminders.notes)
                [judgment] = await self.judge.score(shown, [reminded])
        except Unjudgeable as error:
            return builder.by_error(Problem.of(error), reminders.revision)
        setup = setup_of(await self.judge.name(), policy, guided.guidance_id)
        judgment = replace(judgment, opinion=judgment.opinion.model_copy(update={"setup": setup}))
        if judgment.unread:
            builder = replace(builder, unread=(*builder.unread, judgment.unread))
        warnings = [*prepared.warnings, *filter(None, [step.warning])]
        return builder.by_judge(judgment, reminders, step.evidence, step.thresholds, warnings, guided.guidance_id)


async def _or_error(builder: VerdictBuilder, step: Awaitable[T]) -> T | Verdict:
    """A server of embeddings may refuse a post at any step."""
    try:
        return await step
    except Unjudgeable as error:
        return builder.by_error(Problem.of(error), revision=0)
