"""The shortcuts that a worker has fitted on the judge's own verdicts, and which of them are in force."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache
from pydantic import BaseModel, ConfigDict

from detector.concurrency import SharedWork
from detector.content import digest
from detector.evidence.calibration import Calibration, QuickCut
from detector.quick.screen import Screen
from detector.store import shortcuts
from detector.store.database import Database


class Shortcuts(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    quick: QuickCut
    """Its `most_lost` is for both together, and of the whole method's flags."""
    screen: Screen | None
    flags: int
    """How many it was fitted on."""
    checked: float
    """The share of all posts that gets the whole method anyway."""


@dataclass(frozen=True)
class Situation:
    """All that the whole method's flags, or the shortcuts' scores, depend on. A change of any lapses the shortcuts."""

    judge_setup: str
    calibration: Calibration | None
    review_from: float | None
    rater: str
    policies: Sequence[str]
    """Those that share the quick look's question."""
    encoders: str

    @property
    def has_own_cuts(self) -> bool:
        """Whether the team has had a calibration fit them on labels. Two bounds would add up, so those stand alone."""
        return bool(self.calibration and (self.calibration.screen or self.calibration.quick))

    def key(self, lose: float) -> str:
        scoring = f"{self.calibration.id if self.calibration else None} {self.review_from} {lose}"
        return digest(self.judge_setup, scoring, self.rater, *self.policies, self.encoders)[:16]


@dataclass(frozen=True)
class ShortcutBook:
    database: Database
    lose: float
    _latest: SharedWork[int | None] = field(default_factory=lambda: SharedWork(LRUCache(256)), init=False)
    _loaded: SharedWork[Shortcuts | None] = field(default_factory=lambda: SharedWork(LRUCache(32)), init=False)

    async def at(self, situation: Situation, revision: int) -> Shortcuts | None:
        """None until a worker has fitted some, and after it has withdrawn them."""
        if situation.has_own_cuts:
            return None
        key = (situation.key(self.lose), revision)
        stored_at = await self._latest.run(key, lambda: self.database.read(shortcuts.latest, *key))

        async def load() -> Shortcuts | None:
            body = await self.database.read(shortcuts.body, stored_at)
            return Shortcuts.model_validate(body) if body else None

        return await self._loaded.run(stored_at, load) if stored_at else None
