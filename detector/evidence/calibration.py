"""A policy's calibration: how to weigh prior, nearest cases and judge. It is stored as JSON, and holds no content."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from detector import prompts
from detector.content import digest
from detector.encoding.vectors import Modality
from detector.evidence import prior
from detector.evidence.scope import Scope
from detector.messages import Opinion
from detector.policies import Policy

SURE = 0.9
"""The judge's own score from which it counts as sure of harm."""
_MOST_LOG_ODDS = 6.0
# Calibrations of schema 0001 have no `wording`, but one digest of these prompts' version and the definition.
_FIRST_PROMPTS = "67e1af5086750069337c977cfabca155"
_LESSON_PULL = 1.5


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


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
    ties: dict[str, str]
    """What it was fitted under. See `changes`."""
    fitted_at_revision: int
    prior: PriorRecipe
    floors: dict[Modality, float]
    cases_alone: Weights
    with_judge: Weights
    screen: Screen | None = None
    quick: QuickCut | None = None
    scope: Scope | None = None
    """None in the oldest calibrations, for which it is worked out from their cases."""
    flags_stand_from: float | None = 0.95
    """The judge's own score from which the cases can't overrule it. None for a judge that is as sure of anything."""
    false_alarms: list[str] = []
    """The ids of the benign cases that the judge flagged. Older calibrations kept none, so only corrections count."""
    shift: float = 0.0
    """Added to the log-odds last of all, to go from the sample's share of harm to the traffic's."""
    review_from: float | None = None
    """The threshold that fits a review budget. Unlike the others here, it applies after the shift."""
    budget_clears_flags: bool = False
    """Whether that threshold also decides the judge's flags, as they alone would break the budget."""
    audit_rate: float | None = None
    guidance_id: str | None = None
    targets: dict[str, float | None] = {}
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

    def changes(self, policy: Policy, encoders: str, judge: str | None) -> list[str]:
        """What differs from when it was fitted, so that it doesn't hold. Our own prompts don't count."""
        now = ties(policy, encoders, judge)
        if self.ties.get("prompts") == digest(_FIRST_PROMPTS, policy.definition):
            now.pop("wording", None)
        return [name for name, value in now.items() if name != "prompts" and self.ties.get(name) != value]


def ties(policy: Policy, encoders: str, judge: str | None) -> dict[str, str]:
    """With no judge, only what the cases' evidence depends on."""
    found = {"policy version": policy.version, "encoders": encoders, "arithmetic": prior.VERSION}
    return found | ({"judge": judge, "wording": policy.wording, "prompts": prompts.version()} if judge else {})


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
