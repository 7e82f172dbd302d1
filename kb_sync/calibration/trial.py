"""Whether a candidate is better than what is in force, by the actions that each gives the same reviewed posts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detector.evidence.nearest import Array
from detector.shares import Share

FEWEST_TESTED = 30
"""With fewer of the posts that a test should have, it makes do with others."""
_CHANCE = 0.1
"""A difference is clear if two equally good systems would show one as large less often than this."""
_SHUFFLES = 4000
_WORSE_THAN_A_GUESS = 0.35  # The mean share that is right of each label. Guessing gives a half.


@dataclass(frozen=True)
class Trial:
    """The counts are of posts, and the shares are weighted to stand for the traffic."""

    tested: int
    right_before: int
    fixed: int
    broken: int
    newly_missed: int
    macro_f1_before: float | None
    macro_f1_after: float | None
    fault: str | None
    """Why it is clearly worse, or unsafe."""
    doubt: str | None
    """Why it isn't clearly better. It is the fault, if there is one."""

    @property
    def is_no_worse(self) -> bool:
        return not self.fault and (self.macro_f1_after or 0) >= (self.macro_f1_before or 1)

    @property
    def figures(self) -> str:
        if self.macro_f1_before is None:
            return "the judge scored too few posts for a test"
        return (
            f"on {self.tested} labelled posts, macro-F1 goes from {self.macro_f1_before:.3f} to "
            f"{self.macro_f1_after:.3f}, with {self.fixed} fixed and {self.broken} broken"
        )

    def __str__(self) -> str:
        return f"{self.doubt}: {self.figures}" if self.doubt else self.figures


@dataclass(frozen=True, eq=False)
class Contest:
    """An entry for each post, the oldest first."""

    names: Sequence[str]
    """Its case's id, if it has one."""
    harmful: Array
    before: Array
    """Its action under what is in force."""
    after: Array
    counts: Array
    """How many posts it stands for."""
    groups: Array
    """Duplicates have the same one, and count as one piece of evidence."""

    @property
    def was_right(self) -> Array:
        return np.asarray(self._flags[0] == self.harmful)

    @property
    def fixed(self) -> Array:
        return np.asarray(self._gain_in_right > 0)

    @property
    def broken(self) -> Array:
        return np.asarray(self._gain_in_right < 0)

    def trial(self) -> Trial:
        has_both = len(set(self.harmful)) == 2
        before, after = (float(self._macro_f1(*self._totals(each))) if has_both else None for each in self._flags)
        fault = self._fault() if has_both else None
        return Trial(
            tested=len(self.harmful),
            right_before=int(self.was_right.sum()),
            fixed=int(self.fixed.sum()),
            broken=int(self.broken.sum()),
            newly_missed=int(np.sum(self.broken & self.harmful)),
            macro_f1_before=before,
            macro_f1_after=after,
            fault=fault,
            doubt=fault or (self._doubt() if has_both else "it can't be shown to be better"),
        )

    def _fault(self) -> str | None:
        shuffled = self._shuffled
        if _is_clear(-shuffled["caught"]):
            return "it misses more harm than chance explains"
        if _is_clear(-shuffled["macro_f1"]):
            return "it is clearly worse"
        were_blocked, are_blocked = self.before == "block", self.after == "block"
        if are_blocked.any() and not were_blocked.any():
            return "it would block posts, where none is blocked now"
        if are_blocked.any() and self._harm_among(are_blocked) < self._harm_among(were_blocked):
            return "its blocks are less precise"
        return None

    def _doubt(self) -> str | None:
        """Careless labels can make more flags look good by macro-F1, but not by accuracy. So it takes both."""
        flagged = self._flags[0]
        right_of_each = self._share(flagged, self.harmful), self._share(~flagged, ~self.harmful)
        if np.mean(right_of_each) < _WORSE_THAN_A_GUESS:
            return "the reviews look like corrections alone, which are no fair sample"
        gains = self._shuffled["macro_f1"], self._shuffled["right"]
        if min(each[0] for each in gains) <= 0:
            return "it is no better"
        if not all(map(_is_clear, gains)):
            return "so small a gain could be chance"
        if min(half.sum() for half in np.array_split(self._gain_in_right, 2)) < 0:
            return "it is better only on the older or the newer half of the posts"
        return None

    @cached_property
    def _flags(self) -> tuple[Array, Array]:
        return np.isin(self.before, ["review", "block"]), np.isin(self.after, ["review", "block"])

    @property
    def _gain_in_right(self) -> Array:
        before, after = self._flags
        return np.asarray(self.counts * (after.astype(int) - before) * np.where(self.harmful, 1, -1))

    @cached_property
    def _shuffled(self) -> dict[str, Array]:
        """Each figure's gain, and after it what that comes to when groups swap their two actions at random."""
        before, after = self._flags
        changed = before != after
        places = np.unique(self.groups[changed], return_inverse=True)[1]
        change = (self.counts * (after.astype(int) - before))[changed]
        of_harm, of_benign = (np.bincount(places, change * each[changed]) for each in (self.harmful, ~self.harmful))

        swaps = np.random.default_rng(0).integers(2, size=(_SHUFFLES, len(of_harm)))
        swaps[0] = 0
        moved = np.array([swaps @ of_harm, swaps @ of_benign])
        old, new = self._totals(before)[:, None] + moved, self._totals(after)[:, None] - moved
        caught, false_alarms = new - old
        macro_f1 = self._macro_f1(*new) - self._macro_f1(*old)
        return {"caught": caught, "right": caught - false_alarms, "macro_f1": macro_f1}

    def _totals(self, flagged: Array) -> Array:
        """The weight of the harmful posts that are flagged, and of the benign ones."""
        return np.array([self.counts @ (flagged & self.harmful), self.counts @ (flagged & ~self.harmful)])

    def _macro_f1(self, caught: Any, false_alarms: Any) -> Any:
        missed = self.counts @ self.harmful - caught
        cleared = self.counts @ ~self.harmful - false_alarms
        errors = missed + false_alarms
        return caught / (2 * caught + errors) + cleared / (2 * cleared + errors)

    def _harm_among(self, chosen: Array) -> float:
        return self._share(self.harmful, chosen)

    def _share(self, counted: Array, among: Array) -> float:
        return Share.of(counted[among], self.counts[among]).value


def _is_clear(gains: Array) -> bool:
    """A paired randomisation test. The first is the gain that was seen."""
    return bool(gains[0] > 1e-9 and np.mean(gains >= gains[0] - 1e-9) < _CHANCE)
