"""Whether a post is plainly benign under a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from detector import telemetry
from detector.content import Content
from detector.errors import Unjudgeable
from detector.evidence.calibration import Calibration
from detector.evidence.findings import Evidence
from detector.evidence.nearest import NearestCases
from detector.messages import Opinion
from detector.method import parts
from detector.method.judge import GuidedPolicy, Scorer
from detector.method.lessons import LessonGuide
from detector.method.retrieval import PreparedPost
from detector.policies import Policy
from detector.quick.learned import Shortcuts
from detector.settings import MethodSettings, ThresholdSettings
from detector.telemetry import stage

BELOW_IN_PROCESS = 0.25
"""For a judge in process that is its own quick look. Any cut under a half loses none of its flags."""


@dataclass(frozen=True)
class Cut:
    below: float
    most_lost: float | None = None
    """The share of harmful posts that it may let through, where a calibration has shown one."""
    is_learned: bool = False
    """Whether that share is of the whole method's flags instead."""

    def uncalibrated(self, thresholds: ThresholdSettings) -> "Cut":
        """With no calibration, the review threshold is on a score like the quick look's."""
        return self if thresholds.review is None else replace(self, below=min(self.below, thresholds.review))

    def for_post(self, evidence: Evidence, policy: Policy) -> "Cut | None":
        """The cut for a post with that evidence, or None if it has to get the whole method."""
        # A calibrated cut was shown to keep its bound by itself. Any other yields to the cases.
        yields = self.most_lost is None or policy.review_disagreements
        if evidence.corrections.bar_shortcuts or (yields and evidence.label(None) == "harmful"):
            return None
        if self.most_lost and evidence.is_another_kind:
            return None
        return Cut(self.below) if evidence.unlike else self  # The bound is no promise about such a post.


@dataclass(frozen=True)
class QuickLook:
    rater: Scorer
    nearest: NearestCases
    guide: LessonGuide
    settings: MethodSettings
    below: float | None
    """The operator's cut, which outranks a calibration's."""
    default_below: float | None
    """For a policy with neither."""

    async def cut(
        self, prepared: PreparedPost, policy: Policy, evidence: Evidence | None, learned: Shortcuts | None = None
    ) -> Cut | None:
        """None if the post has to get the whole method, whatever the rater would say."""
        cut = await self.cut_in_force(evidence.calibration if evidence else None, learned)
        if not (cut and cut.below and await self._can_read(prepared.content)):
            return None
        try:
            # A lesson can turn the judge. A cut that someone chose or fitted allows for that, and the default doesn't.
            is_default = self.below is None and cut.most_lost is None
            if is_default and await self.guide.has_lessons(prepared, policy):
                return None
            if await self._is_barred(prepared, policy, evidence):
                return None
        except Unjudgeable:
            return None
        return cut.for_post(evidence, policy) if evidence else cut

    async def screened(
        self, prepared: PreparedPost, policy: Policy, evidence: Evidence | None, learned: Shortcuts
    ) -> float | None:
        """The learned screen's score, if that may settle the post."""
        if not learned.screen or (evidence and evidence.label(None) == "harmful" and policy.review_disagreements):
            return None
        try:
            with stage("screen"):
                score = await learned.screen.settles(prepared.content, prepared.encoders)
            return None if score is None or await self._is_barred(prepared, policy, evidence) else score
        except Unjudgeable:
            return None

    async def scores(self, content: Content, policies: Sequence[GuidedPolicy]) -> Sequence[float | None]:
        """None stands for a score that can't be had. The whole method then says why, if it fails too."""
        try:
            with stage("quick"), telemetry.step("quick", [each.policy.name for each in policies]):
                if await self._can_read(content):
                    return [_agreeing_score(each.opinion) for each in await self.rater.score(content, policies)]
        except Unjudgeable:
            pass
        return [None] * len(policies)

    async def cut_in_force(self, calibration: Calibration | None, learned: Shortcuts | None = None) -> Cut | None:
        """For a policy with that calibration, whatever the post."""
        if self.below is not None:
            return Cut(min(self.below, 0.5))  # From a half on, the model itself says harmful.
        fitted = learned.quick if learned else calibration.quick if calibration else None
        if fitted and fitted.rater == await self.rater.name():
            return Cut(fitted.below, fitted.most_lost, is_learned=learned is not None)
        return None if self.default_below is None else Cut(self.default_below)

    async def _is_barred(self, prepared: PreparedPost, policy: Policy, evidence: Evidence | None) -> bool:
        corrections = evidence.corrections if evidence else await self.nearest.harmful_corrections(prepared, policy)
        return corrections.bar_shortcuts

    async def _can_read(self, content: Content) -> bool:
        fits = len(parts.split(content, self.settings.part_chars, self.settings.part_pictures)) == 1
        if not (content.is_whole and fits) or (content.has_context and not self.rater.reads_context):
            return False
        return not content.all_pictures or await self.rater.sees_pictures()


def _agreeing_score(opinion: Opinion) -> float | None:
    """A model that says harmful hasn't found the post plainly benign, whatever its probabilities come to."""
    if opinion.score is None or opinion.label == "benign":
        return opinion.score
    return max(opinion.score, 0.5)
