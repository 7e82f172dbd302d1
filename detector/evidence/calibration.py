"""A policy's calibration: how to weigh prior, nearest cases and judge. It is stored as JSON, and holds no content."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from detector import prompts
from detector.content import digest
from detector.encoding.vectors import Modality
from detector.evidence import prior
from detector.messages import Opinion
from detector.policies import Policy

_SURE = 6.0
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


class Calibration(_Frozen):
    id: str
    policy: str
    ties: dict[str, str]
    """What it was fitted under. It holds only while these stay the same."""
    fitted_at_revision: int
    prior: PriorRecipe
    floors: dict[Modality, float]
    cases_alone: Weights
    with_judge: Weights
    screen: Screen | None = None


def ties(policy: Policy, encoders: str, judge: str | None) -> dict[str, str]:
    """With no judge, only what the cases' evidence depends on."""
    found = {"policy version": policy.version, "encoders": encoders, "arithmetic": prior.VERSION}
    return found | ({"judge": judge, "prompts": digest(prompts.version(), policy.definition)} if judge else {})


def judge_log_odds(opinion: Opinion) -> float:
    """Capped, as a model that has written out its reasons is all but certain of whatever it wrote."""
    if opinion.score is None:
        return _SURE if opinion.label == "harmful" else -_SURE
    score = min(max(opinion.score, 1e-9), 1 - 1e-9)
    return min(max(math.log(score / (1 - score)), -_SURE), _SURE)


def probability(log_odds: Any) -> Any:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


def taught(before: Any, harmful: Any, benign: Any) -> Any:
    """The probability moved towards the closest lesson of each label, given their closeness. A copy all but decides."""
    for_harm, against = (_LESSON_PULL * near**3 / (1.001 - near**3) for near in (harmful, benign))
    return (before + for_harm) / (1 + for_harm + against)
