"""What the operator asks of a calibration, what of that carries over to the next, and what a new one changes."""

from dataclasses import dataclass
from typing import Any

from detector.errors import UsageError
from detector.evidence.calibration import Calibration
from detector.policies import Policy
from detector.store import calibrations
from detector.store.database import Connection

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
        """Those that it was fitted to."""
        return cls(**fitted.targets) if fitted else cls()

    def over(self, earlier: "Targets") -> "Targets":
        """These, and the earlier ones where these say nothing. In the result, what is off is None."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if any(given.get(name) == 0 for name in _BUDGET):
            given |= dict.fromkeys(_BUDGET, 0)
        merged = {name: value or None for name, value in (vars(earlier) | given).items()}
        if (merged["reviews_per_day"] is None) != (merged["posts_per_day"] is None):
            raise UsageError("a review budget takes both --reviews-per-day and --posts-per-day")
        return Targets(**merged | {"precision": merged["precision"] or USUAL_PRECISION})


def last_calibration(connection: Connection, policy: Policy, revision: int) -> Calibration | None:
    """The one whose targets carry over: the newest of this version or else of any, whether or not it has lapsed.

    A calibration that was turned off took its targets with it.
    """
    turned_off: set[str] = set()
    of_another_version = None
    for body in calibrations.newest_first(connection, policy.name, revision):
        if "id" not in body:
            version = body.get("turned_off", policy.version)
            if version == policy.version:
                break
            turned_off.add(version)
            continue
        version = body["fitted_under"].get("policy version")
        if version == policy.version:
            return Calibration.model_validate(body)
        if version not in turned_off:
            of_another_version = of_another_version or body
    return Calibration.model_validate(of_another_version) if of_another_version else None


def changes(in_force: Calibration | None, fitted: Calibration) -> list[dict[str, Any]]:
    """Each target and each cut that differs, by `name`, with its values `before` and `after`."""
    before, after = _effects(in_force) if in_force else {"precision": USUAL_PRECISION}, _effects(fitted)
    return [
        {"name": name, "before": before.get(name), "after": value}
        for name, value in after.items()
        if before.get(name) != value
    ]


def _effects(fitted: Calibration) -> dict[str, Any]:
    cuts = {
        "threshold": fitted.threshold,
        "judge_weight": fitted.with_judge.judge,
        "flags_stand_from": fitted.flags_stand_from,
        "screen_below": fitted.shifted(fitted.screen.below) if fitted.screen else None,
        "quick_below": fitted.quick.below if fitted.quick else None,
        "audit_rate": fitted.audit_rate,
    }
    # To three figures, as they are printed, so that a refit's last digits are no change.
    rounded = {name: None if value is None else float(f"{value:.3g}") for name, value in cuts.items()}
    targets = Targets().over(Targets.of(fitted))
    return vars(targets) | rounded | {"budget_clears_flags": fitted.budget_clears_flags or None}
