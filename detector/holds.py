"""Holds: the reasons why a person must look at a post.

To add one, give it a code here and a row in docs/decisions.md, and hand it to `builder.held` in pipeline.py. Do that
before the precedent is looked up, and nothing can then allow the post but a person who has seen the hold.
"""

from dataclasses import dataclass
from typing import Literal, Self

from detector.messages import Problem, Verdict

# The codes of the holds that aren't an unseen part or a failed judgment. They appear on verdicts, so they never change.
EDITED_AFTER_REMOVAL = "edited_after_removal"
RESEMBLES_REMOVED = "resembles_removed"
POLICY_CHANGED = "policy_changed"
DISPUTED = "disputed"
CASES_DISAGREE = "cases_disagree"
WATCHED = "watched"
LIKE_A_CORRECTION = "like_a_correction"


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


def waits(verdict: Verdict) -> bool:
    """Whether it needs a person. A blocked post needs none, unless its author may have mended it."""
    return verdict.action == "review" or any(hold.code == EDITED_AFTER_REMOVAL for hold in verdict.holds)
