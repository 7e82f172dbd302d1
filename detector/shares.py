"""Shares that are estimated from a sample in which some posts stand for more than others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

DOUBT = 0.05
"""Every bound and interval here holds at 95% confidence."""


@dataclass(frozen=True)
class Share:
    """Sums over a sample. A post's weight is the number of posts that it stands for."""

    part: float = 0.0
    """The weight of the posts that are counted."""
    whole: float = 0.0
    squares: float = 0.0
    """The sum of every weight's square."""

    @classmethod
    def of(cls, counted: NDArray[Any], weights: NDArray[Any] | None = None) -> Self:
        weights = np.ones(len(counted)) if weights is None else weights
        return cls(float(weights @ counted), float(weights.sum()), float(weights @ weights))

    @property
    def value(self) -> float:
        return self.part / self.whole

    @property
    def size(self) -> float:
        """How many posts of equal weight would tell as much. This is Kish's effective sample size."""
        return round(self.whole**2 / self.squares, 6) if self.squares else 0.0

    def at_most(self, doubt: float = DOUBT) -> float:
        """Clopper and Pearson's exact bound, at the effective size, as Korn and Graubard propose."""
        from scipy.special import betaincinv

        count = self.value * self.size
        return 1.0 if math.isclose(count, self.size) else float(betaincinv(count + 1, self.size - count, 1 - doubt))

    def at_least(self, doubt: float = DOUBT) -> float:
        return 1 - Share(self.whole - self.part, self.whole, self.squares).at_most(doubt)

    def interval(self) -> list[float]:
        return [self.at_least(DOUBT / 2), self.at_most(DOUBT / 2)]


def effective_size(weights: NDArray[Any]) -> float:
    return Share.of(np.zeros(len(weights)), weights).size


def needed_for_cut(most_lost: float) -> int:
    """How many examples show that a cut loses no more than that share, if it loses none of them."""
    return math.ceil(math.log(DOUBT) / math.log(1 - most_lost))


def size_for_cut(weights: NDArray[Any]) -> int:
    """What a cut loses may lie among the posts that were least likely to be drawn, so those set the size."""
    return int(weights.sum() / weights.max() + 1e-6) if len(weights) else 0


def most_cuts(size: int, most_lost: float) -> int:
    """How many of so many examples a bound can spend. Each cut spends the one that it stands at, and any under it."""
    from scipy.special import bdtr

    return int(np.sum(bdtr(np.arange(size), size, most_lost) <= DOUBT))


def cuts_below(steps: Sequence[NDArray[Any]], most_lost: float, weights: NDArray[Any] | None = None) -> list[float]:
    """For each step's scores of the same posts, a cut. Together they lose no more than that share of such posts.

    A post is lost if it is under any cut. Each step is cut among the posts that the steps before it left, which makes
    the bound exact (Wald, 1943). A cut is 0 if the sample is too small for it.
    """
    weights = np.ones(len(steps[0])) if weights is None else weights
    size, left, cuts = size_for_cut(weights), np.arange(len(weights)), []
    to_spend = most_cuts(size, most_lost)
    for place, scores in enumerate(steps):
        own = to_spend // (len(steps) - place)
        order = left[np.argsort(scores[left])]
        lost_below = (weights[order].cumsum() - weights[order]) / weights.sum()
        spent = order[lost_below * size <= own - 1 + 1e-6]
        cuts.append(float(scores[spent[-1]]) if len(spent) else 0.0)
        to_spend, left = to_spend - own, order[len(spent) :]
    return cuts
