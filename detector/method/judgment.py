"""What the pipeline asks of a judge. Another kind of judge is a class with these methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from detector.content import Content
from detector.messages import CitedPattern, Opinion, Problem, TreePath
from detector.policies import Policy


@dataclass(frozen=True)
class Judgment:
    opinion: Opinion
    rationale: str
    parts: int = 1
    unread: Problem | None = None
    """What the model was shown, but can't have read."""


class Judge(Protocol):
    """Its methods raise Unjudgeable if the post is at fault, and Unavailable if the post should wait."""

    async def name(self) -> str:
        """A calibration holds only for the judge with the name that it was fitted under."""

    async def sees_pictures(self) -> bool:
        """If not, it is given a post's text alone, and the pictures count as unseen."""

    async def tree(self, content: Content, categories: Sequence[str]) -> list[TreePath]:
        """The post's harm tree, under those categories. With none, patterns are ranked by content alone."""

    async def judge(
        self, content: Content, policy: Policy, patterns: Sequence[CitedPattern], clarifications: Sequence[str] = ()
    ) -> Judgment:
        """It must read all of the content, or raise. `clarifications` are the policy's approved guidance."""
