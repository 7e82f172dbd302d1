"""What is in force for a policy, and the transactions that replace it, take it back or turn it off."""

import uuid
from dataclasses import dataclass, replace

from detector.errors import BadInput, Conflict
from detector.evidence.calibration import Calibration, setup_of
from detector.evidence.weigher import Lapsed, choose
from detector.policies import Policy
from detector.settings import LearningSettings
from detector.store import calibrations, guidance, policy_versions, refits, revisions
from detector.store.database import Connection
from detector.store.guidance import Guidance
from detector.store.refits import Refit
from kb_sync.calibration import targets
from kb_sync.calibration.targets import Targets

_GROWTH = 0.2
"""Fewer new reviews than this share of the earlier ones seldom change a fit."""
_MOST_EARLIER = 10_000


@dataclass(frozen=True)
class Standing:
    """A policy's calibration and guidance at one moment, under one judge."""

    policy: Policy
    status: Calibration | Lapsed | None
    guidance: Guidance | None
    setup: str
    changed_at: int | None
    """The revision at which its calibrations or its guidance last changed."""
    targets: Targets
    """The team's choices, which the next calibration keeps."""
    is_off: bool
    reviews: int
    last_refit: Refit | None
    """Under this setup."""

    @property
    def calibration(self) -> Calibration | None:
        return self.status if isinstance(self.status, Calibration) else None

    @property
    def is_outdated(self) -> bool:
        """Whether the judge has changed since it was calibrated."""
        if isinstance(self.status, Calibration):
            return self.status.is_outdated(self.guidance.id if self.guidance else None)
        return self.status is not None

    @property
    def was_tried(self) -> bool:
        """Whether a refit has been made since the last change."""
        return self.last_refit is not None and self.last_refit.up_to >= (self.changed_at or 0)

    def reviews_until_refit(self, settings: LearningSettings) -> int | None:
        """0 if one is due. None if workers make none."""
        if self.is_off or not settings.refit_after:
            return None
        if self.is_outdated and not self.was_tried:
            return 0
        earlier = min(self.last_refit.reviews, self.reviews) if self.last_refit else 0
        wanted = max(settings.refit_after, int(_GROWTH * min(earlier, _MOST_EARLIER)))
        if self.last_refit and self.last_refit.by_worker and not self.last_refit.trial:
            wanted = max(wanted // 10, 1)  # It lacked labels, perhaps only a few, and finding that out costs little.
        return max(earlier + wanted - self.reviews, 0)


def standing(connection: Connection, policy: Policy, encoders: str, judge: str | None) -> Standing:
    """With no judge's name, it is for whichever judge."""
    revision = revisions.head(connection).revision
    given = guidance.in_force(connection, policy.name, policy.version, revision)
    setup = setup_of(judge or "", policy, given.id if given else None)
    off_at = calibrations.turned_off_at(connection, policy.name)
    asked = refits.last(connection, policy.name, by_person=True) if off_at else None
    return Standing(
        policy=policy,
        status=choose(connection, policy, encoders, judge, revision),
        guidance=given,
        setup=setup,
        changed_at=calibrations.latest(connection, policy.name, revision),
        targets=Targets().over(Targets.of(targets.last_calibration(connection, policy, revision))),
        is_off=off_at is not None and not (asked and asked.up_to >= off_at),
        reviews=refits.count_reviews(connection, policy.name),
        last_refit=refits.last(connection, policy.name, setup if judge else None),
    )


def require_unchanged(connection: Connection, before: Standing) -> None:
    """Holds off other changes until commit. Raises Conflict if a test against `before` no longer says anything."""
    name = before.policy.name
    if calibrations.latest(connection, name, revisions.lock(connection).revision) != before.changed_at:
        raise Conflict("changed", f"the calibration or the guidance of {name} changed during the test: try again")


def record(connection: Connection, policy: Policy, refit: Refit, fitted: Calibration | None) -> Refit:
    """Stores the refit and, if it is given, puts its calibration in force."""
    if fitted:
        policy_versions.remember(connection, [policy])
        calibrations.put(connection, policy.name, fitted.id, fitted.model_dump())
    refit = replace(refit, up_to=revisions.head(connection).revision, calibration_id=fitted.id if fitted else None)
    refits.add(connection, refit)
    return refit


def turn_off(connection: Connection, policy: Policy) -> int:
    """For this version of the policy. Returns the revision from which the judge alone decides."""
    return calibrations.put(connection, policy.name, uuid.uuid4().hex, {"turned_off": policy.version})


def roll_back(connection: Connection, before: Standing) -> int:
    """Withdraws the calibration in force for good, and returns the revision."""
    require_unchanged(connection, before)
    policy, fitted = before.policy, before.calibration
    if not fitted:
        raise BadInput(f"{policy.name} has no calibration in force to roll back")
    revision = calibrations.put(connection, policy.name, uuid.uuid4().hex, {"withdrawn": fitted.id})
    # It counts as a refit, so that no worker puts the same fit back before new reviews have come.
    reason = f"calibration {fitted.id} was rolled back"
    record(connection, policy, Refit(policy.name, before.setup, False, before.reviews, reason), None)
    return revision
