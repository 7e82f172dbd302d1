"""How a verdict is decided. Stages report a ruling, a score or holds, and `decide` alone picks the action.

docs/decisions.md shows the same table, and a test keeps the two alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from detector.messages import Action, Label, Problem, Verdict

# The codes of the holds that aren't an unseen part or a failed judgment. They appear on verdicts, so they never change.
EDITED_AFTER_REMOVAL = "edited_after_removal"
RESEMBLES_REMOVED = "resembles_removed"
POLICY_CHANGED = "policy_changed"
DISPUTED = "disputed"
CASES_DISAGREE = "cases_disagree"


@dataclass(frozen=True)
class Ruling:
    """What a person decided."""

    label: Label
    about: Literal["post", "content"]
    """This very post, or another with the same content. Of an earlier edit, only a removal counts."""


@dataclass(frozen=True)
class Score:
    """How likely harm is, by the screen, the quick look or the judge."""

    label: Label
    value: float | None = None
    block_from: float | None = None
    """The block threshold. None where there is none, or the rule that the post breaks may not block."""

    @property
    def blocks(self) -> bool:
        if self.label == "benign" or self.value is None or self.block_from is None:
            return False
        return self.value >= self.block_from


@dataclass(frozen=True)
class Hold:
    """A reason why a person must look."""

    code: str
    message: str
    doubts: Literal["ruling", "score"] | None = None
    """What it keeps from blocking the post."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(problem.code, problem.message)


def decide(ruling: Ruling | None, score: Score | None, holds: Sequence[Hold]) -> Action:
    """`holds` leaves out those that the ruling's person was shown. A post with no ruling and no score is held."""
    doubted = {hold.doubts for hold in holds}
    if ruling == Ruling("harmful", "post"):
        return "block"
    if ruling == Ruling("harmful", "content"):
        return "review" if "ruling" in doubted else "block"
    if ruling and not holds:
        return "allow"
    if score and score.blocks:
        return "review" if "score" in doubted else "block"
    if score and score.label == "benign" and not holds:
        return "allow"
    return "review"


def waits(verdict: Verdict) -> bool:
    """Whether it needs a person. A blocked post needs none, unless its author may have mended it."""
    return verdict.action == "review" or any(hold.code == EDITED_AFTER_REMOVAL for hold in verdict.holds)
