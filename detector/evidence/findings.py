"""What a calibrated policy's cases say about one post, and how far that can be trusted.

All of it is pure. A live post and a calibration's held-out ones go through the same `gather` and `Evidence`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detector.evidence.calibration import (
    SURE,
    Calibration,
    Weights,
    judge_log_odds,
    judge_score,
    of_nearest,
    probability,
    taught,
)
from detector.evidence.nearest import NEAR_A_CORRECTION, Corrections, Features, Neighbour
from detector.messages import Label, Opinion
from detector.models.encoders import MODALITIES

_TAUGHT = 0.5  # Closeness from which a single lesson makes a post's surroundings known.
# Closeness from which a false alarm of the judge's is one on a post like this. Chosen on the training splits of five
# text sets, by calibrating on one and sending the others' harmful posts: at 0.2 up to 7% were cleared, and here 2%.
_LIKE_A_FALSE_ALARM = 0.3
_ROUNDING = 1e-9  # A score of exactly 0.9 comes back from its logarithm a shade lower.


@dataclass(frozen=True)
class Closeness:
    """Of a post to the closest case of each label, and to the closest lesson of each.

    A lesson is a case that a moderator decided, or that came after the calibration.
    """

    harmful: float
    benign: float
    harmful_lesson: float
    benign_lesson: float

    @classmethod
    def of(cls, neighbours: Sequence[Neighbour], lesson_ids: set[str]) -> Self:
        lessons = [each for each in neighbours if each.case.id in lesson_ids]
        return cls(
            harmful=_closest(neighbours, "harmful"),
            benign=_closest(neighbours, "benign"),
            harmful_lesson=_closest(lessons, "harmful"),
            benign_lesson=_closest(lessons, "benign"),
        )


@dataclass(frozen=True)
class Evidence:
    calibration: Calibration
    revision: int
    prior: float
    neighbours: list[Neighbour]
    """For the rationale. No score rests on them but through the fields below."""
    closeness: Closeness
    cautious_closeness: Closeness
    """Without the benign lessons that weren't part of the sample."""
    unlike: str | None
    """How the post differs from the sample, or what of it the cases weren't compared with."""
    known_by_a_lesson: bool
    """Whether only a nearby lesson keeps it from being unlike."""
    like_a_false_alarm: bool
    """Whether labelled posts show that the judge wrongly flags posts like it."""
    may_screen: bool
    """Whether it is typical of the sample, and near no correction."""
    corrections: Corrections
    is_another_kind: bool
    """Whether it has a modality or a script that the sample lacked."""
    review_from: float | None = None
    """The operator's threshold, which outranks the calibration's."""
    warning: str | None = None

    def score(self, opinion: Opinion | None) -> float:
        """The probability of harm, from the cases alone or with the judge's opinion."""
        pulled = taught(self._before_lessons(opinion), self.closeness.harmful_lesson, self.closeness.benign_lesson)
        return float(self.calibration.shifted(pulled))

    def threshold(self, opinion: Opinion | None) -> float:
        if self.review_from is not None:
            return self.review_from
        if self.calibration.review_from is not None:
            return self.calibration.review_from
        return float(self.calibration.shifted(self._weights(opinion).threshold))

    def label(self, opinion: Opinion | None) -> Label:
        return "harmful" if self.score(opinion) >= self.threshold(opinion) else "benign"

    def why_flag_stands(self, opinion: Opinion) -> str | None:
        """Why the cases may not overrule a judge that found harm. None if they may."""
        if self.unlike:
            return self.unlike
        if self.corrections.name_its_words:
            return "it has words that a moderator noted on a harmful post"
        certainty = judge_score(opinion) + _ROUNDING
        stands_from = self.calibration.flags_stand_from
        if stands_from is not None and certainty >= stands_from:
            return "the model is sure"
        if certainty >= SURE and (self.known_by_a_lesson or self._cautious().label(opinion) == "harmful"):
            return "the model is sure, and one word can set a post apart from the benign correction that it resembles"
        budget_decides = self.calibration.budget_clears_flags and self.review_from is None
        if not (self.like_a_false_alarm or budget_decides):
            return "no labelled post shows that the model errs on posts like it"
        return None

    @property
    def screens(self) -> bool:
        """Whether the post may be allowed with no model call. A benign lesson doesn't help it to that."""
        screen = self.calibration.screen
        if not screen or not self.may_screen or self.unlike or self.known_by_a_lesson:
            return False
        cautious = self._cautious()
        return cautious._before_lessons(None) < screen.below and cautious.label(None) == "benign"

    def _before_lessons(self, opinion: Opinion | None) -> float:
        lean = self.closeness.harmful - self.closeness.benign
        judge = judge_log_odds(opinion) if opinion else 0
        return float(probability(self._weights(opinion).log_odds(self.prior, lean, judge)))

    def _weights(self, opinion: Opinion | None) -> Weights:
        return self.calibration.with_judge if opinion else self.calibration.cases_alone

    def _cautious(self) -> "Evidence":
        return replace(self, closeness=self.cautious_closeness)


@dataclass(frozen=True)
class Comparison:
    """One post, set beside the cases."""

    post: Features
    fingerprint: str
    prior: float
    neighbours: list[Neighbour]
    later_ids: set[str]
    """The neighbours that came after the calibration, and haven't joined its prior."""
    uncompared: str | None
    """What of the post the cases weren't compared with."""
    corrections: Corrections
    top_n: int
    """The most neighbours that were retrieved of each label and modality."""


def gather(fitted: Calibration, revision: int, compared: Comparison) -> Evidence:
    post, neighbours, later_ids = compared.post, compared.neighbours, compared.later_ids
    lessons = [each for each in neighbours if each.case.review_id or each.case.id in later_ids]
    lesson_ids = {each.case.id for each in lessons}
    # Audits are part of the sample. Other benign lessons say little of a post that differs in one word.
    benign_lessons = [each.case for each in lessons if each.case.label == "benign"]
    unsampled_ids = {case.id for case in benign_lessons if case.id in later_ids or not case.audited}
    trusted = [each for each in neighbours if each.case.id not in unsampled_ids]

    nearness = {
        modality: float(of_nearest(np.array([[each.cosines[modality] for each in trusted]]))[0])
        for modality in MODALITIES
        if post.has[modality][0]
    }
    difference = fitted.scope.difference(post, nearness)
    is_another_kind = bool(fitted.scope.difference(post, None))
    is_taught = not is_another_kind and any(each.closeness >= _TAUGHT for each in lessons)
    return Evidence(
        calibration=fitted,
        revision=revision,
        prior=compared.prior,
        neighbours=neighbours,
        closeness=Closeness.of(neighbours, lesson_ids),
        cautious_closeness=Closeness.of(trusted, lesson_ids),
        unlike=compared.uncompared or (None if is_taught else difference),
        known_by_a_lesson=is_taught and bool(difference),
        like_a_false_alarm=_is_like_a_false_alarm(fitted, compared),
        may_screen=fitted.scope.is_typical(post, nearness) and not _is_near_a_correction(compared),
        corrections=compared.corrections,
        is_another_kind=is_another_kind,
    )


def _is_like_a_false_alarm(fitted: Calibration, compared: Comparison) -> bool:
    """Benign cases nearby aren't enough: a new kind of harm has those too, and the judge may be right on them all."""
    for each in compared.neighbours:
        case = each.case
        if case.label == "harmful":
            continue
        if case.fingerprint == compared.fingerprint:  # The label says that this very flag is wrong.
            return True
        # A review earns a pattern unless it agrees with the verdict. An import earns one regardless.
        corrects_a_flag = case.review_id and (case.wrong_rationale or (case.wants_pattern and not case.imported_label))
        if each.closeness >= _LIKE_A_FALSE_ALARM and (corrects_a_flag or case.id in fitted.false_alarms):
            return True
    return False


def _is_near_a_correction(compared: Comparison) -> bool:
    if compared.corrections.bar_shortcuts:
        return True
    near = [each.case for each in compared.neighbours if each.closeness >= NEAR_A_CORRECTION]
    # Behind a full page of harmful ones there may be a correction that wasn't retrieved.
    if sum(case.label == "harmful" for case in near) >= compared.top_n:
        return True
    return any(case.review_id and (case.label == "harmful" or not case.audited) for case in near)


def _closest(neighbours: Sequence[Neighbour], label: Label) -> float:
    return max((each.closeness for each in neighbours if each.case.label == label), default=0.0)
