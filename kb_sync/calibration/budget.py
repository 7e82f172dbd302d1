"""Fitting the review threshold and the audit rate to the number of posts that a team can review."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detector.evidence.features import Array
from kb_sync.calibration.figures import upper_bound

_AUDITS_AT_MOST = 0.2  # Of the budget. Audits are the only count of misses, but flags catch far more harm.
_DOUBT = 0.05
_FEWEST_CAUGHT = 5  # A recall that rests on fewer harmful posts of the sample is little more than a guess.


@dataclass(frozen=True, eq=False)
class Traffic:
    """Held-out posts that stand for a day's traffic."""

    harmful: Array
    prevalence: float
    posts_per_day: float

    def per_day(self, chosen: Array) -> float:
        """How many posts of a day are like the chosen ones."""
        return self._per_day(chosen[self.harmful].mean(), chosen[~self.harmful].mean())

    def per_day_at_most(self, chosen: Array) -> float:
        """The same, with the false alarms at their 95% upper bound."""
        return self._per_day(chosen[self.harmful].mean(), upper_bound(chosen[~self.harmful]))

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
        if chosen is harshest and (unavoidable := reviews(harshest)) > room / 2:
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
        needed = math.ceil(-math.log(_DOUBT) * (1 - traffic.prevalence) * traffic.posts_per_day / self.room)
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
            "recall": float(caught.mean()),
            "recall_unlimited": float((unlimited[harmful] != "allow").mean()),
            "sample_too_small": too_few_benign or int(caught.sum()) < _FEWEST_CAUGHT,
            "benign_labels_needed": needed if too_few_benign else None,
        }
