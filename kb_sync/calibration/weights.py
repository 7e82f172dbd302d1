"""Fitting the weights of the evidence, and the threshold for the label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats
from sklearn.model_selection import StratifiedGroupKFold

from detector.evidence.calibration import SURE, Weights, probability
from detector.evidence.nearest import Array
from detector.shares import Share, effective_size

_FOLDS = 5
_LEVELS = ((SURE, 0.03), (0.95, 0.03), (0.98, 0.15), (0.995, 0.15))  # Scores, each with the share that counts as rare.
_UNMEASURED = 0.95
_CONVINCING = 5.41  # Twice the gain in log-likelihood that useless evidence reaches once in a hundred times.


@dataclass(frozen=True, eq=False)
class Table:
    """A row for each post of the sample."""

    harmful: Array
    groups: Array
    prior: Array
    nearest: Array
    judge: Array
    """NaN where the judge wasn't asked."""
    counts: Array
    """How many posts of the traffic it stands for."""
    stands_for: Array
    """The same, if only the posts that the judge was asked about are counted."""

    def take(self, places: Array) -> "Table":
        return Table(*(column[places] for column in vars(self).values()))

    @property
    def judged(self) -> Array:
        return np.asarray(~np.isnan(self.judge))

    @property
    def share_of_harm(self) -> float:
        return Share.of(self.harmful, self.counts).value

    def probabilities(self, weights: Weights) -> Array:
        return np.asarray(probability(weights.log_odds(self.prior, self.nearest, np.nan_to_num(self.judge))))


def cases_alone(table: Table) -> Weights:
    evidence = np.column_stack([table.prior, table.nearest])
    (intercept, prior, nearest), _ = _logistic(evidence, table.harmful, table.counts)
    weights = Weights(intercept=intercept, prior=prior, nearest=nearest)
    return weights.model_copy(update={"threshold": _threshold(table.probabilities(weights), table.counts)})


def with_judge(table: Table) -> Weights:
    """The cases alone unless the judge clearly adds to them, and the judge alone unless they clearly add to it."""
    alone, asked = cases_alone(table), table.take(table.judged)
    if len(set(asked.harmful)) < 2:
        return alone
    cases, counts = alone.log_odds(asked.prior, asked.nearest), asked.stands_for
    _, loss_without = _logistic(cases[:, None], asked.harmful, counts)
    (intercept, scale, judge), loss = _logistic(np.column_stack([cases, asked.judge]), asked.harmful, counts)
    if 2 * (loss_without - loss) < _CONVINCING:
        return alone
    (start, slope), loss_without = _logistic(asked.judge[:, None], asked.harmful, counts)
    if 2 * (loss_without - loss) < _CONVINCING:
        weights = Weights(intercept=start, prior=0, nearest=0, judge=slope)
    else:
        intercept += scale * alone.intercept
        weights = Weights(intercept=intercept, prior=scale * alone.prior, nearest=scale * alone.nearest, judge=judge)
    return weights.model_copy(update={"threshold": _threshold(asked.probabilities(weights), counts)})


def flags_stand_from(table: Table) -> float | None:
    """The judge's lowest score that says something: it is far likelier of harmful posts, or rare among benign ones."""
    asked = table.take(table.judged)
    if len(set(asked.harmful)) < 2:
        return _UNMEASURED
    for level, rare in _LEVELS:
        reached = probability(asked.judge) + 1e-9 >= level
        harmful, benign = (Share.of(reached[some], asked.stands_for[some]) for some in (asked.harmful, ~asked.harmful))
        counts = np.rint([[each.value * each.size, (1 - each.value) * each.size] for each in (harmful, benign)])
        telling = harmful.value >= 2 * benign.value and stats.fisher_exact(counts, "greater").pvalue < 0.01
        if telling or benign.value <= rare:
            return level
    return None


@dataclass(frozen=True, eq=False)
class Fold:
    """Some rows of the table, and the weights of a fit that saw neither them nor their duplicates."""

    rows: Array
    cases_alone: Weights
    with_judge: Weights


def folds(table: Table, weighs_judge: bool) -> list[Fold]:
    splits = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0).split(table.prior, table.harmful, table.groups)
    found = []
    for seen, unseen in splits:
        alone = cases_alone(table.take(seen))
        found.append(Fold(unseen, alone, with_judge(table.take(seen)) if weighs_judge else alone))
    return found


def cross_fitted(table: Table, fits: Sequence[Fold], judged: bool) -> Array:
    """Each post's probability by its fold's weights, with the judge or from the cases alone."""
    scores = np.zeros(len(table.prior))
    for fold in fits:
        scores[fold.rows] = table.take(fold.rows).probabilities(fold.with_judge if judged else fold.cases_alone)
    return scores


def _logistic(columns: Array, harmful: Array, counts: Array) -> tuple[list[float], float]:
    """The intercept and weights, and the loss. No weight is negative: evidence of harm never counts against it."""
    # Each label weighs as much as its rows tell. That shifts the log-odds by a known constant, and nothing else.
    per_row = [counts[some].sum() / effective_size(counts[some]) if some.any() else 1 for some in (~harmful, harmful)]
    told = counts / np.take(per_row, harmful.astype(int))
    means, spreads = columns.mean(axis=0), np.where(columns.std(axis=0) > 1e-9, columns.std(axis=0), np.inf)
    inputs = np.column_stack([np.ones(len(harmful)), (columns - means) / spreads])
    shrinkage = np.array([0.01, *[0.1] * len(means)])  # Keeps the weights finite when the labels separate perfectly.

    def loss(weights: Array) -> tuple[float, Array]:
        odds = inputs @ weights
        value = told @ (np.logaddexp(0, odds) - harmful * odds) + shrinkage @ weights**2 / 2
        return value, inputs.T @ (told * (probability(odds) - harmful)) + shrinkage * weights

    best = optimize.minimize(
        loss, np.zeros(inputs.shape[1]), jac=True, bounds=[(None, None), *[(0, None)] * len(means)]
    )
    weights = best.x[1:] / spreads
    intercept = best.x[0] - weights @ means + np.log(per_row[1] / per_row[0])
    return [float(intercept), *weights.tolist()], float(best.fun)


def _threshold(scores: Array, counts: Array) -> float:
    """The one with the best macro-F1 that the probabilities themselves expect, which is steadier than the labels'."""
    candidates = np.linspace(0.01, 0.99, 99)
    flagged = scores >= candidates[:, None]
    total = np.zeros(len(candidates))
    for called, chance in ((flagged, scores), (~flagged, 1 - scores)):
        total += 2 * called @ (counts * chance) / (called @ counts + counts @ chance)
    return round(float(np.median(candidates[total >= total.max() - 1e-9])), 3)
