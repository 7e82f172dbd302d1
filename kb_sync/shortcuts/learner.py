"""A worker's chores for `quick.lose`: fitting the shortcuts, fitting them anew, and withdrawing them."""

import asyncio
import importlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from detector import shares, telemetry
from detector.concurrency import with_progress
from detector.content import Content
from detector.errors import Unavailable, Unjudgeable
from detector.evidence.calibration import Calibration, QuickCut
from detector.evidence.nearest import Array
from detector.evidence.weigher import Lapsed
from detector.messages import Post, Verdict
from detector.models import slots
from detector.pipeline import Detector
from detector.policies import Policy
from detector.quick.learned import ShortcutBook, Shortcuts, Situation
from detector.quick.look import QuickLook
from detector.quick.screen import Pieces, Screen
from detector.store import contents, revisions, shortcuts, statistics, tasks
from detector.store.answers import Usage, current_usage
from detector.store.database import Connection, Database
from detector.store.shortcuts import Change

log = telemetry.logger(__name__)

CHECKED = 0.03
_CHECKED_AT_FIRST = 0.2
"""While there are flags enough for one cut only. Only a checked post's flag can join the next fit."""
_MOST_ALLOWED = 2000
_AT_ONCE = 8
_FIT_ANEW_AFTER = timedelta(days=1)
_WINDOWS = (timedelta(days=1), timedelta(days=7))
_WITHDRAW_DOUBT = 0.1  # Withdrawing costs only model calls, so it takes less than the usual proof.
_PAUSE_SECONDS = 5


def passes_bound(lost: int, flags: int, fitted: Shortcuts) -> bool:
    """Whether so many `lost` among the flags that were seen show too great a loss. Only checked posts show theirs."""
    from scipy.special import bdtrc

    seen = fitted.checked * fitted.quick.most_lost
    at_the_bound = seen / (seen + 1 - fitted.quick.most_lost)
    return lost > 0 and bool(bdtrc(lost - 1, flags, at_the_bound) < _WITHDRAW_DOUBT)


@dataclass(frozen=True)
class State:
    situation: Situation
    revision: int
    in_force: Shortcuts | None
    last_change: Change | None


@dataclass(frozen=True)
class ShortcutLearner:
    """Its methods raise Unavailable."""

    database: Database
    ledger: str
    detector: Detector
    quick: QuickLook
    book: ShortcutBook
    _lost_before: dict[str, list[int]] = field(default_factory=dict, init=False)

    async def state(self, policy: Policy) -> State:
        detector = self.detector
        revision = (await self.database.read(revisions.head)).revision
        status = await detector.weigher.chosen(policy, detector.judge) if detector.weigher else None
        review_from = None if isinstance(status, Lapsed) else detector.thresholds_of(policy).review
        fitted = status if isinstance(status, Calibration) else None
        situation = await detector.situation(policy, fitted, review_from, revision)
        last_change = await self.database.read(shortcuts.last_change, situation.key(self.book.lose))
        return State(situation, revision, await self.book.at(situation, revision), last_change)

    async def flags(self, policy: Policy, now: State) -> list[Verdict]:
        """Those that a fit may use: by the method as it is now, and from after any withdrawal."""
        most = 4 * shares.needed_for_cut(self.book.lose)
        found = await self.database.read(
            shortcuts.fair_flags, self.ledger, policy.name, await self._since(policy), most
        )
        calibration_id = now.situation.calibration.id if now.situation.calibration else None
        alike = (now.situation.judge_setup, calibration_id)
        return [each for each in found if each.judge and (each.judge.setup, each.calibration_id) == alike]

    async def check(self) -> None:
        """Withdraws the shortcuts that the checked posts show to lose more than they may."""
        for policy in self.detector.policies.enabled:
            now = await self.state(policy)
            if now.in_force and (why := await self.database.read(self._why_withdraw, policy, now.in_force)):
                await self.database.write(self._replace, policy, now, None, why)
                log.warning("the shortcuts are withdrawn", policy=policy.name, cause=why)

    async def fit_if_due(self) -> None:
        """One worker does it, behind live posts."""
        for policy in self.detector.policies.enabled:
            if task := await tasks.claim(self.database, "shortcuts", f"{policy.name} {self.ledger}"):
                started = time.monotonic()
                with slots.at(slots.Urgency.BACKGROUND):
                    await tasks.while_leased(self.database, task, self._fit_unasked(policy))
                # In a large ledger with few flags, even counting them takes a while.
                pause = timedelta(seconds=max(_PAUSE_SECONDS, 10 * min(time.monotonic() - started, 60)))
                await self.database.write(tasks.postpone, task, datetime.now(UTC) + pause)

    async def fit(self, policy: Policy) -> Shortcuts | None:
        """Puts new ones in force, if they are due and the flags can show the bound."""
        now = await self.state(policy)
        is_old = not now.last_change or datetime.now(UTC) - now.last_change.changed_at > _FIT_ANEW_AFTER
        awaits_screen = now.in_force is not None and now.in_force.checked != CHECKED
        if now.situation.has_own_cuts or (now.in_force and not (is_old or awaits_screen)):
            return None
        flags = await self.flags(policy, now)
        cuts = shares.most_cuts(len(flags), self.book.lose)
        if cuts < (2 if awaits_screen and not is_old else 1):
            return None
        with telemetry.collected() as calls:
            fitted = await self._fitted(policy, now, flags, with_screen=cuts > 1)
        await self.database.write(statistics.add, self.ledger, [replace(call, step="refit") for call in calls])
        await self.database.write(self._replace, policy, now, fitted, None)
        log.info("shortcuts are fitted", policy=policy.name, flags=len(flags), screen=fitted.screen is not None)
        return fitted

    async def _fit_unasked(self, policy: Policy) -> None:
        try:
            await self.fit(policy)
        except Unavailable:
            raise
        except Exception as error:  # A shortcut is never worth a worker.
            log.warning("no shortcuts were fitted", policy=policy.name, cause=type(error).__name__)

    async def _fitted(self, policy: Policy, now: State, flags: Sequence[Verdict], with_screen: bool) -> Shortcuts:
        detector, lose = self.detector, self.book.lose
        asked = [
            await detector.guided(each, now.revision) for each in map(detector.policies.choose, now.situation.policies)
        ]
        flagged = await self._contents(flags)

        async def rating(content: Content) -> float:
            current_usage.set(Usage(Post(id=content.hash, text="")))
            score = (await self.quick.scores(content, asked))[now.situation.policies.index(policy.name)]
            return 1.0 if score is None else score  # A post with no score is under no cut.

        ratings = np.array(await with_progress("Taking quick looks", rating, flagged, _AT_ONCE))
        screen, scores = await self._screen(policy, flagged) if with_screen else (None, np.ones(0))
        if screen:
            screen_below, quick_below = shares.cuts_below([scores, ratings], lose)
            screen = screen.model_copy(update={"below": min(screen.below, screen_below)})
        else:
            [quick_below] = shares.cuts_below([ratings], lose)
        # From a half on, the model itself says harmful.
        cut = QuickCut(most_lost=lose, below=min(quick_below, 0.5), rater=now.situation.rater)
        checked = CHECKED if with_screen else _CHECKED_AT_FIRST
        return Shortcuts(id=uuid.uuid4().hex[:12], quick=cut, screen=screen, flags=len(flagged), checked=checked)

    async def _screen(self, policy: Policy, flagged: Sequence[Content]) -> tuple[Screen | None, Array]:
        """With each flag's score, which is 1 for one that the screen would never take."""
        await asyncio.to_thread(importlib.import_module, "kb_sync.shortcuts.screening")  # It takes seconds.
        from kb_sync.shortcuts import screening

        async def pieces_of(content: Content) -> Pieces | None:
            try:
                return await Pieces.of(content, self.detector.encoders)
            except Unjudgeable:
                return None

        asked = (self.ledger, policy.name, await self._since(policy), _MOST_ALLOWED)
        posts = [*flagged, *await self._contents(await self.database.read(shortcuts.allowed, *asked))]
        pieces = await with_progress("Embedding", pieces_of, posts, _AT_ONCE)
        examples = {
            row: screening.Example(posts[row].words, each, row < len(flagged))
            for row, each in enumerate(pieces)
            if each
        }
        found = await asyncio.to_thread(screening.fit, list(examples.values()))
        scores = np.ones(len(posts))
        if found:
            scores[list(examples)] = found.scores
        return found.screen if found else None, scores[: len(flagged)]

    async def _contents(self, verdicts: Sequence[Verdict]) -> list[Content]:
        found = [await self.database.read(contents.load, each.content_hash) for each in verdicts]
        return [each for each in found if each]

    async def _since(self, policy: Policy) -> datetime | None:
        """A withdrawal shows that the traffic has changed, so what came before it no longer counts."""
        withdrawal = await self.database.read(shortcuts.last_withdrawal, policy.name)
        return withdrawal.changed_at if withdrawal else None

    def _why_withdraw(self, connection: Connection, policy: Policy, fitted: Shortcuts) -> str | None:
        about, starts = (self.ledger, policy.name, fitted.id), [datetime.now(UTC) - each for each in _WINDOWS]
        losses = [shortcuts.count_lost(connection, *about, start) for start in starts]
        if self._lost_before.get(fitted.id, [0] * len(starts)) == losses:  # Counting the flags takes far longer.
            return None
        for lost, start in zip(losses, starts, strict=True):
            flags = shortcuts.count_flags(connection, *about, start)
            if passes_bound(lost, flags, fitted):
                unseen = lost / fitted.checked
                share = unseen / (unseen + flags - lost)
                return f"checked posts show a loss of about {share:.0%} of the flags, over {self.book.lose:.1%}"
        self._lost_before[fitted.id] = losses
        return None

    def _replace(
        self, connection: Connection, policy: Policy, before: State, fitted: Shortcuts | None, why: str | None
    ) -> None:
        """Unless another worker has changed them meanwhile: a fit that began before a withdrawal mustn't undo it."""
        revisions.lock(connection)
        key = before.situation.key(self.book.lose)
        if shortcuts.last_change(connection, key) == before.last_change:
            shortcuts.put(connection, policy.name, key, fitted.model_dump(mode="json") if fitted else None, why)
