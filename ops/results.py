"""What the workflows return. The commands print the same fields with `--json`."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from detector.messages import Action, Label, Message, Verdict
from detector.store.reviews import StoredReview
from kb_sync.files.options import Reject
from kb_sync.reviews.intake import ReviewOutcome


class Verdicts(list[Verdict]):
    """One verdict for each policy. With none, `skipped` says why: `deleted`, `outdated` or `erased`.

    Those of shadow policies are apart, in `shadow`, so that nothing acts on them.
    """

    def __init__(self, verdicts: Iterable[Verdict], skipped: str | None = None) -> None:
        every = list(verdicts)
        super().__init__(each for each in every if not each.shadow)
        self.shadow, self.skipped = [each for each in every if each.shadow], skipped


class Reviewed(Message):
    """What became of a review."""

    outcome: Literal["learned", "unchanged", "erased", "skipped", "waiting"]
    reason: str | None = None
    """Why it waits, was skipped, or doesn't do all that it asked for."""
    case_id: str | None = None
    verdict: Verdict | None = None
    """The post's new verdict, if the review changed its action."""
    settles: int = 0
    """How many posts it decides: its own, and the copies whose action it changes."""

    @classmethod
    def of(cls, taken: ReviewOutcome) -> Self:
        case_id = taken.case.id if taken.case else None
        return cls(
            outcome=taken.outcome, reason=taken.reason, case_id=case_id, verdict=taken.verdict, settles=taken.settles
        )


class Reported(Message):
    """What became of a report."""

    queued: bool
    reason: str | None = None
    """Why the post isn't in the queue."""


class Withdrawn(Message):
    """A decision that was taken back."""

    post_id: str
    policy: str
    label: Label
    reviewed_at: datetime

    @classmethod
    def of(cls, review: StoredReview) -> Self:
        return cls.model_validate(vars(review))


class Ground(Message):
    """The rule that a post was found to break, in the wording that applied."""

    policy: str
    policy_version: str
    definition: str
    rule: str | None
    exceptions: list[str]


class Statement(Message):
    """Why a post is treated as it is, fit to send to its author."""

    post_id: str
    action: Action
    decided_at: datetime
    grounds: list[Ground]
    automated_detection: bool
    automated_decision: bool
    text: str
    """All of that, in English."""


@dataclass(frozen=True, kw_only=True)
class Imported:
    """How many rows had each outcome."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    erased: int = 0
    rejected: list[Reject]
    patterns_written: int
    patterns_failed: dict[str, str]
    """By case id, why the teacher wrote none."""


@dataclass(frozen=True, kw_only=True)
class Calibrated:
    """A calibration, and its figures on posts that it wasn't fitted to."""

    calibration_id: str | None
    """None unless it went live, as is `revision`."""
    passes: bool
    """Whether it went live or, in a dry run, would."""
    reason: str
    trial: dict[str, Any]
    """How it did against what was in force."""
    policy: str
    cases: int
    sample: dict[str, int]
    judged: int
    weights: dict[str, float]
    flags_stand_from: float | None
    false_alarms: int
    """How many benign cases the judge flagged. Near those, the cases may clear a flag."""
    held_out: dict[str, Any]
    auroc_on_sample: dict[str, float | None]
    auroc_on_judged: dict[str, float | None]
    thresholds: list[dict[str, Any]]
    block: dict[str, Any]
    screen: dict[str, float] | None
    quick: dict[str, Any] | None
    budget: dict[str, Any] | None
    choices: dict[str, float | None]
    """By the name of its argument, each that was given or kept. None is off."""
    replaces: str | None
    """The id of the calibration that was in force."""
    changes: list[dict[str, Any]]
    """What differs from that one: each has a `name`, and the values `before` and `after`."""
    revision: int | None
    rejected: list[Reject]
