"""What the quick look asks of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from detector.content import Content
from detector.messages import Label
from detector.policies import Policy
from detector.store.guidance import Guidance


@dataclass(frozen=True)
class Brief:
    """A policy with its approved guidance."""

    policy: Policy
    guidance: Guidance | None = None

    @property
    def clarifications(self) -> list[str]:
        return self.guidance.clarifications if self.guidance else []


def agreeing(score: float | None, label: Label) -> float | None:
    """A model that says harmful hasn't found the post plainly benign, whatever its probabilities come to."""
    if score is None or label == "benign":
        return score
    return max(score, 0.5)


class Rater(Protocol):
    @property
    def reads_guidance(self) -> bool: ...

    @property
    def reads_context(self) -> bool: ...

    @property
    def asks_together(self) -> bool:
        """Whether one question holds all the policies, so that each score depends on which are asked."""

    async def name(self) -> str:
        """A calibrated cut holds only for the rater with the name that it was fitted under."""

    async def sees_pictures(self) -> bool: ...

    async def scores(self, content: Content, briefs: Sequence[Brief]) -> Sequence[float | None]:
        """The probability of harm under each policy, or None. It reads all of the content, or raises Unjudgeable."""
