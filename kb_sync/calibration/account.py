"""A calibration's figures and its review budget, counted from what the system would do with the held-out posts."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from detector.evidence.nearest import Array
from detector.settings import AuditSettings
from detector.shares import DOUBT, Share
from kb_sync.calibration import rehearsal, weights
from kb_sync.calibration.rehearsal import Rehearsal, block_advice, by_label
from kb_sync.calibration.targets import USUAL_PRECISION, Targets

_AUDITS_AT_MOST = 0.2  # Of the budget. Audits are the only count of misses, but flags catch far more harm.
_FEWEST_CAUGHT = 5  # A recall that rests on fewer harmful posts of the sample is little more than a guess.


@dataclass(frozen=True, eq=False)
class Traffic:
    """Held-out posts that stand for a day's traffic."""

    harmful: Array
    counts: Array
    prevalence: float
    posts_per_day: float

    def per_day(self, chosen: Array) -> float:
        """How many posts of a day are like the chosen ones."""
        of_harmful, of_benign = by_label(chosen, self.harmful, self.counts)
        return self._per_day(of_harmful.value, of_benign.value)

    def per_day_at_most(self, chosen: Array) -> float:
        """The same, with the false alarms at their 95% upper bound."""
        of_harmful, of_benign = by_label(chosen, self.harmful, self.counts)
        return self._per_day(of_harmful.value, of_benign.at_most())

    def recall(self, actions: Array) -> float:
        return by_label(actions != "allow", self.harmful, self.counts)[0].value

    def _per_day(self, of_harmful: float, of_benign: float) -> float:
        return float((self.prevalence * of_harmful + (1 - self.prevalence) * of_benign) * self.posts_per_day)


@dataclass(frozen=True)
class Limits:
    """What a budget may change, to bring the flags down."""

    threshold: float
    clears_flags: bool = False
    """Whether the threshold also decides the judge's flags, but for sure ones and those on unlike posts."""
    clears_sure_flags: bool = False


Actions = Callable[[Limits], Array]
"""Each post's action under those limits."""


@dataclass(frozen=True)
class Budget:
    traffic: Traffic
    reviews_per_day: float
    usual_audit_rate: float

    @property
    def audit_rate(self) -> float:
        return min(self.usual_audit_rate, _AUDITS_AT_MOST * self.reviews_per_day / self.traffic.posts_per_day)

    @property
    def room(self) -> float:
        """For flags, once the audits are taken out."""
        return self.reviews_per_day - self.audit_rate * self.traffic.posts_per_day

    def limits(self, actions: Actions, scores: Array, lowest: float, block: float | None) -> Limits:
        """The mildest that fit. The judge's flags give way only if no threshold fits with them, the sure ones last.

        The threshold lies between `lowest` and `block`, from which posts need no review.
        """

        def reviews(limits: Limits) -> float:
            return self.traffic.per_day(actions(limits) == "review")

        # Each threshold lies just above a post's score, and the last above them all.
        above = np.nextafter(np.unique(scores[scores >= lowest]), 1)
        highest = 1.0 if block is None else max(block, lowest)
        thresholds = [lowest, *np.minimum(above, highest).tolist()]

        room = self.room
        harshest = Limits(thresholds[-1], clears_flags=True, clears_sure_flags=True)
        milder = (Limits(thresholds[-1]), Limits(thresholds[-1], clears_flags=True))
        chosen = next((each for each in milder if reviews(each) <= room), harshest)
        unavoidable = reviews(harshest) if chosen is harshest else 0
        if unavoidable > room / 2:
            # Going over the budget is better than leaving the highest scores no room.
            room += unavoidable

        def fits(threshold: float) -> bool:
            return reviews(replace(chosen, threshold=threshold)) <= room

        return replace(chosen, threshold=thresholds[bisect_left(thresholds, True, key=fits)])

    def account(self, limits: Limits, actions: Array, unlimited: Array, unavoidable: Array) -> dict[str, Any]:
        """What it costs. The arrays hold each post's action: with the budget, without, and past any threshold."""
        traffic, harmful = self.traffic, self.traffic.harmful
        reviewed, caught = actions == "review", actions[harmful] != "allow"
        # With no false alarm in the sample, their bound is about 3 / n. It has to fit in the room.
        needed = math.ceil(-math.log(DOUBT) * (1 - traffic.prevalence) * traffic.posts_per_day / self.room)
        too_few_benign = int((~harmful).sum()) < needed
        return {
            "reviews_per_day": self.reviews_per_day,
            "posts_per_day": traffic.posts_per_day,
            "threshold": limits.threshold,
            "audit_rate": self.audit_rate,
            "audits_per_day": self.audit_rate * traffic.posts_per_day,
            "flags_per_day": traffic.per_day(reviewed),
            "flags_per_day_at_most": traffic.per_day_at_most(reviewed),
            "unlike_per_day": traffic.per_day(unavoidable == "review"),
            "fits": traffic.per_day(reviewed) <= self.room,
            "keeps_flags": not limits.clears_flags,
            "keeps_sure_flags": not limits.clears_sure_flags,
            "recall": traffic.recall(actions),
            "recall_unlimited": traffic.recall(unlimited),
            "sample_too_small": too_few_benign or int(caught.sum()) < _FEWEST_CAUGHT,
            "benign_labels_needed": needed if too_few_benign else None,
        }


@dataclass(frozen=True, eq=False)
class Account:
    """Its methods use the CPU for long: call them off the event loop."""

    table: weights.Table
    targets: Targets
    rehearsal: Rehearsal
    budget: dict[str, Any] | None = None
    """What it costs, once it is fitted."""

    def finished(self, audits: AuditSettings) -> "Account":
        """With the calibration held to the review budget, if there is one."""
        reviews, posts = self.targets.reviews_per_day, self.targets.posts_per_day
        if not (reviews and posts):
            return self

        rows, rehearsal = self._rows, self.rehearsal
        traffic = Traffic(self.table.harmful[rows], self._counts, self._prevalence, posts)
        budget = Budget(traffic, reviews, min(audits.rate, audits.per_day / posts))
        # It is fitted as if no threshold were set by hand, so that it holds once that is removed.
        unset = rehearsal.with_thresholds(review=None)
        lowest = rehearsal.fitted.threshold
        limits = budget.limits(
            lambda limits: _limited(unset, limits).run(rows).actions,
            _limited(unset, Limits(lowest)).run(rows).scores,
            lowest,
            rehearsal.thresholds.block,
        )
        limited = _limited(rehearsal, limits).with_calibration(audit_rate=budget.audit_rate)
        spent = budget.account(
            limits,
            actions=limited.run(rows).actions,
            unlimited=rehearsal.run(rows).actions,
            unavoidable=_limited(unset, replace(limits, threshold=1.0)).run(rows).actions,
        )
        return replace(self, rehearsal=limited, budget=spent)

    @cached_property
    def _asked(self) -> Array:
        return np.array([each.asked for each in self.rehearsal.observed])

    @property
    def _judge_was_measured(self) -> bool:
        return len(set(self.table.harmful[self._asked])) == 2

    @property
    def _rows(self) -> Array:
        """Any post's action may turn on the judge, so only those that it was asked about count, if there are some."""
        return np.flatnonzero(self._asked) if self._judge_was_measured else np.arange(len(self._asked))

    @property
    def _counts(self) -> Array:
        """How many posts each of `_rows` stands for."""
        return self.table.stands_for[self._rows] if self._judge_was_measured else self.table.counts

    @property
    def _prevalence(self) -> float:
        return self.targets.prevalence or self.table.share_of_harm

    def figures(self) -> dict[str, Any]:
        table, fitted, judged = self.table, self.rehearsal.fitted, self.table.judged
        alone = weights.cross_fitted(table, self.rehearsal.folds, judged=False)
        both = weights.cross_fitted(table, self.rehearsal.folds, judged=True)
        on_sample = {"prior": table.prior, "nearest": table.nearest, "cases": alone}
        on_judged = {"cases": alone, "judge": table.judge, "both": both}
        steps = self.rehearsal.run(np.arange(len(table.harmful))).steps
        return {
            "calibration_id": fitted.id,
            "policy": fitted.policy,
            "sample": {"benign": int(np.sum(~table.harmful)), "harmful": int(table.harmful.sum())},
            "judged": int(judged.sum()),
            "weights": fitted.with_judge.model_dump() | {"threshold": fitted.threshold},
            "flags_stand_from": fitted.flags_stand_from,
            "false_alarms": len(fitted.false_alarms),
            "held_out": self._quality() | {"with_judge": self._judge_was_measured},
            "auroc_on_sample": {
                name: rehearsal.auroc(table.harmful, each, table.counts) for name, each in on_sample.items()
            },
            "auroc_on_judged": {
                name: rehearsal.auroc(table.harmful[judged], each[judged], table.stands_for[judged])
                for name, each in on_judged.items()
            },
            "thresholds": [self._at_review_threshold(threshold) for threshold in rehearsal.THRESHOLDS],
            "block": self._block_advice(),
            "screen": self._screen(steps),
            "quick": self._quick_look(steps),
            "budget": self.budget,
        }

    def _quality(self) -> dict[str, Any]:
        """At the sample's own share of harm, though the judge is shown both labels equally."""
        harmful, outcomes = self.table.harmful[self._rows], self.rehearsal.run(self._rows)
        # The quick look's score is the rater's own, and claims to be no probability.
        chances = np.where(outcomes.steps == "quick", np.nan, self.rehearsal.fitted.unshifted(outcomes.scores))
        return rehearsal.quality(harmful, outcomes.flagged, outcomes.scores, chances, self._counts)

    def _at_review_threshold(self, threshold: float) -> dict[str, Any]:
        flagged = self.rehearsal.with_thresholds(review=threshold).run(self._rows).flagged
        harmful = self.table.harmful[self._rows]
        return {"threshold": threshold} | rehearsal.of_flags(harmful, flagged, self._counts, self._prevalence)

    def _block_advice(self) -> dict[str, Any]:
        rehearsal = self.rehearsal
        # At a threshold of 0, every post is blocked that any score can block.
        outcomes = rehearsal.with_thresholds(block=0.0).run(self._rows)
        may_block = outcomes.actions == "block"
        label_from = rehearsal.fitted.threshold if rehearsal.thresholds.review is None else rehearsal.thresholds.review
        advice = block_advice(
            self.table.harmful[self._rows],
            np.where(may_block, outcomes.scores, -1.0),
            self._counts,
            math.ceil(label_from * 1000) / 1000,
            self.targets.precision or USUAL_PRECISION,
            self._prevalence,
        )
        return advice | {"possible": bool(may_block.any())}

    def _screen(self, steps: Array) -> dict[str, float] | None:
        fitted, screened = self.rehearsal.fitted, steps == "screen"
        if not fitted.screen:
            return None
        return {
            "most_lost": fitted.screen.most_lost,
            "below": float(fitted.shifted(fitted.screen.below)),
            "spared": Share.of(screened, self.table.counts).value,
            "lost": by_label(screened, self.table.harmful, self.table.counts)[0].value,
        }

    def _quick_look(self, steps: Array) -> dict[str, Any] | None:
        """On the posts that it rated. Those that the screen takes first aren't its own."""
        fitted = self.rehearsal.fitted
        if not fitted.quick:
            return None
        rated = np.array([each.rated for each in self.rehearsal.observed])
        among = (self.table.harmful[rated], self.table.counts[rated])
        lost, settled = by_label(steps[rated] == "quick", *among)
        lost_to_either, _ = by_label(steps[rated] != "judge", *among)
        return fitted.quick.model_dump() | {
            "benign_settled": settled.value,
            "lost": lost.value,
            "joint_lost": lost_to_either.value,
            "joint_lost_at_most": lost_to_either.at_most(),
        }


def _limited(rehearsal: Rehearsal, limits: Limits) -> Rehearsal:
    return rehearsal.with_calibration(
        review_from=limits.threshold,
        budget_clears_flags=limits.clears_flags,
        flags_stand_from=None if limits.clears_sure_flags else rehearsal.fitted.flags_stand_from,
    )
