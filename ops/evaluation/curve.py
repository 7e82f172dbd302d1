"""The learning curve of `eval --online`: how each arm does as the posts go by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

_STRETCHES = 10
_SHORTEST_STRETCH = 40


@dataclass(frozen=True, slots=True)
class Step:
    """One post under one arm."""

    harmful: bool
    flagged: bool
    reviewed: bool
    model_calls: int


def curve(steps: Sequence[Step]) -> list[dict[str, Any]]:
    """A point for each stretch of posts. Quality is of that stretch, and the counts are of all the posts so far."""
    stretches = np.array_split(np.arange(len(steps)), min(max(len(steps) // _SHORTEST_STRETCH, 1), _STRETCHES))
    points = []
    for places in stretches:
        own, so_far = steps[places[0] : places[-1] + 1], steps[: places[-1] + 1]
        harmful, flagged = [each.harmful for each in own], [each.flagged for each in own]
        points.append(
            {
                "posts": len(so_far),
                "accuracy": float(np.mean(np.equal(harmful, flagged))),
                "macro_f1": float(f1_score(harmful, flagged, average="macro")),
                "reviews": sum(each.reviewed for each in so_far),
                "model_calls": sum(each.model_calls for each in so_far),
            }
        )
    return points
