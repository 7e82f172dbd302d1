"""What the running system would do with each held-out post of the sample.

No rule of its own is here: scores and holds come from `scoring.weigh` and the quick look's cut, and actions from
`decide`. So a figure that is counted from these outcomes is that of the real system.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from detector import scoring
from detector.decision import Hold, Score, decide
from detector.evidence.calibration import Calibration
from detector.evidence.features import Array
from detector.evidence.findings import Evidence
from detector.messages import Opinion
from detector.policies import Policy
from detector.quick.look import Cut
from detector.settings import ThresholdSettings
from kb_sync.calibration.weights import Fold

Step = Literal["screen", "quick", "judge"]


@dataclass(frozen=True)
class Observed:
    """What was found out about a post of the sample, apart from its likeness to the cases."""

    uncompared: str | None = None
    holds: tuple[Hold, ...] = ()
    """Its unseen parts."""
    asked: bool = False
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
        found: Array = self.actions != "allow"
        return found


@dataclass(frozen=True, eq=False)
class Rehearsal:
    policy: Policy
    thresholds: ThresholdSettings
    """Those in force for the policy."""
    fitted: Calibration
    folds: Sequence[Fold]
    cut: Cut | None
    """The quick look's, whether it is the calibration's or the operator's."""
    observed: Sequence[Observed]
    evidence: Sequence[Evidence]

    def with_thresholds(self, **changes: float | None) -> "Rehearsal":
        return replace(self, thresholds=self.thresholds.model_copy(update=changes))

    def with_calibration(self, **changes: Any) -> "Rehearsal":
        return replace(self, fitted=self.fitted.model_copy(update=changes))

    def run(self, rows: Array) -> Outcomes:
        """Each of those rows under the weights of the fold that left it out."""
        calibrations: dict[int, Calibration] = {}
        for fold in self.folds:
            own = self.fitted.model_copy(update={"cases_alone": fold.cases_alone, "with_judge": fold.with_judge})
            calibrations |= dict.fromkeys(fold.rows.tolist(), own)

        actions, scores, steps = [], [], []
        for row in rows.tolist():
            evidence = replace(self.evidence[row], calibration=calibrations[row], review_from=self.thresholds.review)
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
