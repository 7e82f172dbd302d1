"""What a draft of guidance does to the judge's answers on decisions that its writer didn't see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from detector.messages import LABELS, Label, Opinion
from detector.scoring import judges_label

_FEWEST_NET = 3
_FEWEST_RIGHT = 3  # Of each label. Among corrections alone, guidance that flips everything would look perfect.


@dataclass(frozen=True)
class Answered:
    case_id: str
    truth: Label
    opinion: Opinion

    @property
    def is_right(self) -> bool:
        return self.opinion.label == self.truth

    def is_right_at(self, threshold: float) -> bool:
        return judges_label(self.opinion, threshold) == self.truth


def best_threshold(answers: Sequence[Answered]) -> float:
    """The threshold on the judge's score that makes the fewest mistakes. Of several, the nearest to a half."""
    candidates = sorted((step / 100 for step in range(1, 100)), key=lambda each: abs(each - 0.5))
    return max(candidates, key=lambda threshold: sum(each.is_right_at(threshold) for each in answers))


def compare(pairs: Sequence[tuple[Answered, Answered]], threshold: float) -> dict[str, Any]:
    """Each pair is one post's answer without the draft, and with it. `threshold` was fitted on other posts."""
    fixed = [before for before, after in pairs if after.is_right and not before.is_right]
    broken = [before for before, after in pairs if before.is_right and not after.is_right]
    right = [before for before, _ in pairs if before.is_right]
    net = len(fixed) - len(broken)
    untested = [label for label in LABELS if sum(each.truth == label for each in right) < _FEWEST_RIGHT]
    if net <= 0:
        doubt = "it breaks as many as it fixes, or more"
    elif net < max(_FEWEST_NET, math.sqrt(len(fixed) + len(broken))):  # The standard error of a sign test.
        doubt = "so small a gain could be chance"
    elif untested:
        doubt = (
            f"too few of the posts are {untested[0]} ones that the judge gets right, so it can't be seen to break any"
        )
    else:
        doubt = None
    return {
        "tested": len(pairs),
        "right_before": len(right),
        "fixed": len(fixed),
        "broken": len(broken),
        "newly_missed": sum(each.truth == "harmful" for each in broken),
        "fixed_cases": [each.case_id for each in fixed],
        "broken_cases": [each.case_id for each in broken],
        "threshold_alone": {
            "threshold": threshold,
            "fixed": sum(before.is_right_at(threshold) and not before.is_right for before, _ in pairs),
            "broken": sum(not each.is_right_at(threshold) for each in right),
        },
        "recommended": doubt is None,
        "doubt": doubt,
    }
