"""A policy's calibration: how to weigh prior, nearest cases and judge. It is stored as JSON, and holds no content."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from detector import prompts
from detector.content import digest
from detector.evidence import prior
from detector.evidence.nearest import Array, Features
from detector.messages import Opinion
from detector.models.encoders import MODALITIES, Modality
from detector.policies import Policy

Nearness = dict[Modality, float]
"""For each modality that a post has, its mean cosine with the cases nearest to it."""

_NEAREST = 5
_FEWEST_ALIKE = 20  # Posts of a kind, or in a script, from which the sample is taken to know it.
# The shares of the sample itself that count as far from the cases, and as not typical. They were chosen on the training
# splits of six text sets, by calibrating on one and probing with the others.
_FAR, _NOT_TYPICAL = 0.06, 1 / 3
SURE = 0.9
"""The judge's own score from which it counts as sure of harm."""
_MOST_LOG_ODDS = 6.0
_LESSON_PULL = 1.5


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Scope(_Frozen):
    """What the sample's posts were like. The weights are trusted only for such posts."""

    kinds: list[str]
    scripts: list[str]
    far_below: Nearness
    typical_from: Nearness
    typical_length: float
    """The shortest typical text, for a post with no picture."""

    @classmethod
    def of(cls, sample: Features, cases: Features, twins: Array) -> Self:
        """`twins` marks, for each post of the sample, the cases that are itself or its duplicates."""
        found = {each: of_nearest(np.where(twins, -np.inf, sample.cosines(cases, each))) for each in MODALITIES}
        usable = {modality: values[np.isfinite(values)] for modality, values in found.items()}
        usable = {modality: values for modality, values in usable.items() if len(values)}

        def cuts(share: float) -> Nearness:
            return {modality: float(np.quantile(values, share / len(usable))) for modality, values in usable.items()}

        lengths = [len(text) for text, pictured in zip(sample.texts, sample.has["image"], strict=True) if not pictured]
        return cls(
            kinds=common([_kind(sample, row)] for row in range(len(sample))),
            scripts=common(map(scripts, sample.texts)),
            far_below=cuts(_FAR),
            typical_from=cuts(_NOT_TYPICAL),
            typical_length=float(np.quantile(lengths or [0], _NOT_TYPICAL)),
        )

    def difference(self, post: Features, near: Nearness | None) -> str | None:
        """How the post is unlike the sample, if it is. With no `near`, its distance isn't looked at."""
        kind = _kind(post, 0)
        if kind not in self.kinds:
            return f"the sample had few or no posts with {kind}"
        if foreign := sorted(scripts(post.texts[0]) - set(self.scripts)):
            return f"the sample had few or no posts in {foreign[0].title()} letters"
        for modality, value in (near or {}).items():
            if value < self.far_below.get(modality, np.inf):
                return f"its {'picture' if modality == 'image' else 'text'} is far from every labelled case"
        return None

    def is_typical(self, post: Features, near: Nearness) -> bool:
        """A stricter test, for the screen. A short text is near the cases of almost any forum."""
        long_enough = post.has["image"][0] or len(post.texts[0]) >= self.typical_length
        return bool(long_enough) and all(value >= self.typical_from.get(each, np.inf) for each, value in near.items())


class Weights(_Frozen):
    """Log-odds of harm are `intercept` plus each piece of evidence times its weight."""

    intercept: float
    prior: float
    nearest: float
    judge: float = 0.0
    threshold: float = 0.5
    """The probability from which a post is labelled harmful."""

    def log_odds(self, prior: Any, nearest: Any, judge: Any = 0.0) -> Any:
        return self.intercept + self.prior * prior + self.nearest * nearest + self.judge * judge


class PriorRecipe(_Frozen):
    case_ids: list[str]
    words: bool
    centre: float
    ridge: float
    grows: bool
    """Whether later cases join it. Noisy corrections would mislead it, and a screen's bound needs it fixed."""


class Screen(_Frozen):
    most_lost: float
    """The share of harmful posts that it may let through, at 95% confidence."""
    below: float
    """The probability, from the cases alone, under which a post is allowed."""


class QuickCut(_Frozen):
    most_lost: float
    below: float
    rater: str


class Calibration(_Frozen):
    id: str
    policy: str
    fitted_under: dict[str, str]
    """The `conditions` at that time. See `changes`."""
    fitted_at_revision: int
    prior: PriorRecipe
    floors: dict[Modality, float]
    cases_alone: Weights
    with_judge: Weights
    screen: Screen | None = None
    quick: QuickCut | None = None
    scope: Scope
    flags_stand_from: float | None
    """The judge's own score from which the cases can't overrule it. None for a judge that is as sure of anything."""
    false_alarms: list[str]
    """The ids of the benign cases that the judge flagged."""
    shift: float = 0.0
    """Added to the log-odds last of all, to go from the sample's share of harm to the traffic's."""
    review_from: float | None = None
    """The threshold that fits a review budget. Unlike the others here, it applies after the shift."""
    budget_clears_flags: bool = False
    """Whether that threshold also decides the judge's flags, as they alone would break the budget."""
    audit_rate: float | None = None
    guidance_id: str | None = None
    blocks: bool = True
    """False if a worker fitted it while no score could block, so that blocking waits for a person."""
    targets: dict[str, float | None]
    """What the operator asked for, so that the next calibration keeps it."""

    def shifted(self, chance: Any) -> Any:
        odds = chance * math.exp(self.shift)
        return odds / (odds + 1 - chance)

    def unshifted(self, chance: Any) -> Any:
        odds = chance * math.exp(-self.shift)
        return odds / (odds + 1 - chance)

    @property
    def threshold(self) -> float:
        """The score from which a post is labelled harmful, unless the operator sets one."""
        return float(self.shifted(self.with_judge.threshold)) if self.review_from is None else self.review_from

    def changes(self, policy: Policy, encoders: str, judge: str | None, guidance_id: str | None) -> list[str]:
        """What differs from when it was fitted, so that it doesn't hold. Our own prompts don't count."""
        now = conditions(policy, encoders, judge, guidance_id)
        return [name for name, value in now.items() if name != "prompts" and self.fitted_under.get(name) != value]

    def is_outdated(self, guidance_id: str | None) -> bool:
        """Whether the judge is asked otherwise than it was when measured, although the calibration holds."""
        return self.fitted_under.get("prompts") != prompts.version() or self.guidance_id != guidance_id


def of_nearest(cosines: Array) -> Array:
    """The mean of the highest in each row. Minus infinity where a row has too few cosines."""
    padded = np.pad(cosines, ((0, 0), (_NEAREST, 0)), constant_values=-np.inf)
    return np.asarray(np.partition(padded, -_NEAREST, axis=1)[:, -_NEAREST:].mean(axis=1))


def conditions(policy: Policy, encoders: str, judge: str | None, guidance_id: str | None) -> dict[str, str]:
    """What a calibration depends on. With no judge, it is for whichever judge."""
    found = {"policy version": policy.version, "encoders": encoders, "arithmetic": prior.VERSION}
    found["guidance"] = guidance_id or ""
    return found | ({"judge": judge, "wording": policy.wording, "prompts": prompts.version()} if judge else {})


def setup_of(scorer: str, policy: Policy, guidance_id: str | None) -> str:
    """Equal for as long as that scorer's scores of a post hold."""
    return digest(scorer, policy.name, policy.version, policy.wording, guidance_id or "", prompts.version())[:12]


def judge_score(opinion: Opinion) -> float:
    """A label with no number counts as a firm answer, and not as a certain one."""
    if opinion.score is None:
        return SURE if opinion.label == "harmful" else 1 - SURE
    return opinion.score


def judge_log_odds(opinion: Opinion) -> float:
    return log_odds_of(judge_score(opinion))


def log_odds_of(score: float) -> float:
    """Capped, as a model that has written out its reasons is all but certain of whatever it wrote."""
    score = min(max(score, 1e-9), 1 - 1e-9)
    return min(max(math.log(score / (1 - score)), -_MOST_LOG_ODDS), _MOST_LOG_ODDS)


def probability(log_odds: Any) -> Any:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


def taught(before: Any, harmful: Any, benign: Any) -> Any:
    """The probability moved towards the closest lesson of each label, given their closeness. A copy all but decides."""
    for_harm, against = (_LESSON_PULL * near**3 / (1.001 - near**3) for near in (harmful, benign))
    return (before + for_harm) / (1 + for_harm + against)


def scripts(text: str) -> set[str]:
    """A letter's Unicode name starts with its script or style: LATIN, CYRILLIC, CJK, FULLWIDTH, MATHEMATICAL."""
    return {unicodedata.name(letter, "UNKNOWN").split()[0] for letter in set(text) if letter.isalpha()}


def _kind(posts: Features, row: int) -> str:
    if not posts.has["image"][row]:
        return "text alone"
    return "a picture and text" if posts.has["text"][row] else "a picture alone"


def common(of_each_post: Iterable[Iterable[str]]) -> list[str]:
    """The names that enough of the posts have for a sample to know them."""
    counts = Counter(name for names in of_each_post for name in names)
    return sorted(name for name, count in counts.items() if count >= _FEWEST_ALIKE)
