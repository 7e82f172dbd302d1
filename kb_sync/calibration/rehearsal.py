"""What the running system would do with each held-out post of the sample, and the figures that this gives.

No rule of its own is here: scores and holds come from `scoring.weigh` and the quick look's cut, and actions from
`decide`. So a figure that is counted from these outcomes is that of the real system.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from detector.decision import decide
from detector.evidence import scoring
from detector.evidence.calibration import Calibration
from detector.evidence.findings import Evidence
from detector.evidence.nearest import Array
from detector.evidence.scoring import Score
from detector.holds import Hold
from detector.messages import Action, Opinion
from detector.policies import Policy
from detector.quick.look import Cut
from detector.settings import ThresholdSettings
from detector.shares import DOUBT, Share
from kb_sync.calibration.weights import Fold

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
Step = Literal["screen", "quick", "judge"]


def reliability(harmful: Array, scores: Array, counts: Array | None = None) -> list[dict[str, float]]:
    """For each tenth of the scale that has posts: their share of all, their mean score, and how many are harmful."""
    counts = np.ones(len(scores)) if counts is None else counts
    bins = np.minimum((scores * 10).astype(int), 9)
    posts, said, true = (np.bincount(bins, counts * each) for each in (1, scores, harmful))
    return [
        {"share": float(n / counts.sum()), "score": float(s / n), "harmful": float(t / n)}
        for n, s, t in zip(posts, said, true, strict=True)
        if n
    ]


def calibration_error(bins: list[dict[str, float]]) -> float:
    return sum(each["share"] * abs(each["score"] - each["harmful"]) for each in bins)


def auroc(harmful: Array, scores: Array, counts: Array) -> float | None:
    return float(roc_auc_score(harmful, scores, sample_weight=counts)) if len(set(harmful)) == 2 else None


def quality(harmful: Array, flagged: Array, scores: Array, chances: Array, counts: Array) -> dict[str, Any]:
    """`chances` are the scores that claim to be probabilities. Both are NaN for a post that has none."""
    claimed = ~np.isnan(chances)
    bins = reliability(harmful[claimed], chances[claimed], counts[claimed])
    return {
        "n": len(scores),
        "accuracy": float(np.average(flagged == harmful, weights=counts)),
        "macro_f1": float(f1_score(harmful, flagged, average="macro", sample_weight=counts)),
        "auroc": auroc(harmful, np.where(np.isnan(scores), flagged, scores), counts),
        "calibration_error": calibration_error(bins),
        "reliability": bins,
    }


def by_label(chosen: Array, harmful: Array, counts: Array) -> tuple[Share, Share]:
    """The chosen posts' share of the harmful ones, and of the benign ones."""
    return Share.of(chosen[harmful], counts[harmful]), Share.of(chosen[~harmful], counts[~harmful])


def of_flags(harmful: Array, flagged: Array, counts: Array, prevalence: float) -> dict[str, Any]:
    """For traffic of which `prevalence` is harmful. `precision_at_least` takes the false alarms' 95% upper bound."""
    of_harmful, of_benign = by_label(flagged, harmful, counts)
    recall = of_harmful.value
    caught = prevalence * recall
    alarms = (1 - prevalence) * of_benign.value
    most_alarms = (1 - prevalence) * of_benign.at_most()
    return {
        "flagged": caught + alarms,
        "recall": recall,
        "precision": caught / (caught + alarms) if caught + alarms else None,
        "precision_at_least": caught / (caught + most_alarms),
    }


def block_advice(
    harmful: Array, scores: Array, counts: Array, lowest: float, precision: float, prevalence: float
) -> dict[str, Any]:
    """The lowest threshold that can be shown to have that precision. With none, the labels that it would take.

    A post that no score may block has a negative one.
    """
    advice = {"precision": precision, "prevalence": prevalence, "threshold": None, "recall": None}
    candidates = np.maximum(np.floor(scores[harmful] * 1000) / 1000, lowest)
    for threshold in np.unique(candidates).tolist():
        blocks = of_flags(harmful, scores >= threshold, counts, prevalence)
        if blocks["precision_at_least"] >= precision:
            return advice | {"threshold": threshold, "recall": blocks["recall"]}
    # At best every harmful post is caught and no benign one, and the bound on false alarms is then about 3 / n.
    needed = math.ceil(-math.log(DOUBT) * precision * (1 - prevalence) / ((1 - precision) * prevalence))
    return advice | {"benign_labels_needed": needed if needed > np.sum(~harmful) else None}


@dataclass(frozen=True)
class Observed:
    """What was found out about a post of the sample, apart from its likeness to the cases."""

    uncompared: str | None = None
    holds: tuple[Hold, ...] = ()
    """Its unseen parts."""
    asked: bool = False
    was_stored: bool = False
    """Whether the judge's answer was at hand, so that the post wasn't chosen to be asked about."""
    opinion: Opinion | None = None
    """None if the judge wasn't asked, or failed."""
    rated: bool = False
    rating: float | None = None
    """The quick look's score. None if it wasn't asked, or gave none."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """An entry for each post."""

    actions: Array
    scores: Array
    """As on the verdict. NaN where it has none."""
    steps: Array
    """The `Step` that ended the work."""

    @property
    def flagged(self) -> Array:
        return np.asarray(self.actions != "allow")


@dataclass(frozen=True, eq=False)
class Rehearsal:
    policy: Policy
    thresholds: ThresholdSettings
    """Those in force for the policy."""
    fitted: Calibration
    folds: Sequence[Fold]
    """A row that is in none gets the calibration's own weights."""
    cut: Cut | None
    """The quick look's, whether it is the calibration's or the operator's."""
    observed: Sequence[Observed]
    evidence: Mapping[int, Evidence]
    """By row."""

    def with_thresholds(self, **changes: float | None) -> "Rehearsal":
        return replace(self, thresholds=self.thresholds.model_copy(update=changes))

    def with_calibration(self, **changes: Any) -> "Rehearsal":
        return replace(self, fitted=self.fitted.model_copy(update=changes))

    def without_trade_offs(self) -> "Rehearsal":
        """With no shortcut and no budget, which buy time with misses."""
        plain = self.with_calibration(screen=None, review_from=None, budget_clears_flags=False)
        return replace(plain, cut=None)

    def run(self, rows: Array) -> Outcomes:
        """Each of those rows under the weights of the fold that left it out."""
        calibrations: dict[int, Calibration] = {}
        for fold in self.folds:
            own = self.fitted.model_copy(update={"cases_alone": fold.cases_alone, "with_judge": fold.with_judge})
            calibrations |= dict.fromkeys(fold.rows.tolist(), own)

        actions, scores, steps = [], [], []
        for row in rows.tolist():
            fitted = calibrations.get(row, self.fitted)
            evidence = replace(self.evidence[row], calibration=fitted, review_from=self.thresholds.review)
            observed = self.observed[row]
            step, weighed = self._scored(observed, evidence)
            score = weighed.score if weighed else None
            holds = [*observed.holds, *(weighed.holds if weighed else ())]
            actions.append(decide(None, score, holds))
            scores.append(score.value if score else None)
            steps.append(step)
        return Outcomes(np.array(actions), np.array(scores, float), np.array(steps))

    def _scored(self, observed: Observed, evidence: Evidence) -> tuple[Step, scoring.Weighed | None]:
        """The steps in the pipeline's order. Where the judge wasn't asked, the cases alone stand in for it."""
        if not observed.holds:
            if evidence.screens:
                return "screen", scoring.weigh(None, evidence, self.policy, self.thresholds)
            cut = self.cut.for_post(evidence, self.policy) if self.cut else None
            if cut and observed.rating is not None and observed.rating < cut.below:
                return "quick", scoring.Weighed(Score("benign", observed.rating))
        if observed.asked and observed.opinion is None:
            return "judge", None
        return "judge", scoring.weigh(observed.opinion, evidence, self.policy, self.thresholds)


def uncalibrated(policy: Policy, thresholds: ThresholdSettings, cut: Cut | None, observed: Observed) -> Action:
    """A post's action where the judge alone decides."""
    score = scoring.unweighed(observed.opinion, policy, thresholds) if observed.opinion else None
    if (
        cut
        and not observed.holds
        and observed.rating is not None
        and observed.rating < cut.uncalibrated(thresholds).below
    ):
        score = Score("benign", observed.rating)
    return decide(None, score, observed.holds)
