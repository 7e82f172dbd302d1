"""What the operator asks of a calibration, what of that carries over to the next, and what a new one changes."""

from dataclasses import dataclass

from detector.errors import UsageError
from detector.evidence.calibration import Calibration

USUAL_PRECISION = 0.95
_BUDGET = ("reviews_per_day", "posts_per_day")


@dataclass(frozen=True)
class Targets:
    """Each is a flag of `patmd calibrate`. None says nothing of it, and 0 turns it off."""

    screen: float | None = None
    precision: float | None = None
    prevalence: float | None = None
    reviews_per_day: float | None = None
    posts_per_day: float | None = None
    quick: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value:
                continue
            if name in _BUDGET and not value >= 1:
                raise UsageError(f"{name} is {value}: give a number of posts, or 0 for no budget")
            if name not in _BUDGET and not 0 < value < 1:
                raise UsageError(f"{name} is {value}: give a share between 0 and 1, such as 0.02, or 0 to turn it off")

    @classmethod
    def of(cls, fitted: Calibration | None) -> "Targets":
        """Those that it was fitted to. The oldest calibrations list none, but show their screen."""
        if fitted is None:
            return cls()
        screen = fitted.screen.most_lost if fitted.screen else None
        return cls(**{"screen": screen} | fitted.targets)

    def over(self, earlier: "Targets") -> "Targets":
        """These, and the earlier ones where these say nothing. In the result, what is off is None."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if any(given.get(name) == 0 for name in _BUDGET):
            given |= dict.fromkeys(_BUDGET, 0)
        merged = {name: value or None for name, value in (vars(earlier) | given).items()}
        if (merged["reviews_per_day"] is None) != (merged["posts_per_day"] is None):
            raise UsageError("a review budget takes both --reviews-per-day and --posts-per-day")
        return Targets(**merged | {"precision": merged["precision"] or USUAL_PRECISION})
