"""A correction reaches back: the recent allowed posts most like a removed one are judged again with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from detector import telemetry
from detector.concurrency import together
from detector.decision import with_hold
from detector.holds import LIKE_A_CORRECTION, Hold
from detector.live.indexer import Indexer
from detector.live.recorder import ANY_COPY
from detector.live.search import Hit
from detector.messages import Verdict
from detector.method.lessons import OneLesson
from detector.models import slots
from detector.pipeline import Detector
from detector.store import bundles, cases, contents, precedents, revisions, statistics, tasks
from detector.store.cases import Case
from detector.store.database import Connection, Database, chunks
from detector.store.ledger import Ledger
from kb_sync.reviews.settling import OWN, asks_for_a_sweep

log = telemetry.logger(__name__)

MOST_CALLS = 100
_AT_ONCE = 4
_LOOSELY_RELATED = 0.2  # The judge reads each, so a sweep may look further than a search does.
_WAITS_FOR_ITS_PATTERN = timedelta(minutes=2)
_CATCHING_UP = 4  # Turns of the indexer. A sweep doesn't wait for a long backlog.


@dataclass(frozen=True)
class Swept:
    judged: list[str]
    """The ids of the posts."""
    flagged: list[str]
    calls: int


@dataclass(frozen=True)
class Sweeper:
    database: Database
    ledger: Ledger
    detector: Detector
    indexer: Indexer

    async def sweep_next(self) -> bool:
        """Does one sweep, or withdraws the cards of one. False if none was due. Raises Unavailable."""
        if not await self.database.read(tasks.any_due, "sweep"):
            return False
        task = await self.database.write(tasks.lease_sweep, self.ledger.name, self.detector.policies.names)
        if task is None:
            return False
        case = await self.database.read(cases.get, task.key)
        if not (case and asks_for_a_sweep(case)):
            await self.database.write(_withdraw, task.key)
        elif task.scope:
            is_unexplained = case.lacks_pattern and not case.remark
            if is_unexplained and task.leased_at - task.added_at < _WAITS_FOR_ITS_PATTERN:
                await self.database.write(tasks.postpone, task, datetime.now(UTC) + timedelta(seconds=2))
                return False
            with slots.at(slots.Urgency.BACKGROUND):
                swept = await tasks.while_leased(self.database, task, self.sweep(case))
            log.info("swept", case_id=case.id, judged=len(swept.judged), flagged=len(swept.flagged), calls=swept.calls)
        await self.database.write(tasks.finish, task)
        return True

    async def sweep(self, case: Case) -> Swept:
        """It stops at `MOST_CALLS`, but for the posts in hand. The posts that it flags share a card."""
        finder, judged, flagged = self.indexer.finder, list[str](), list[str]()
        content = await self.database.read(contents.load, case.content_hash)
        if not (content and finder.days):
            return Swept([], [], 0)
        for _ in range(_CATCHING_UP):
            if not await self.indexer.embed_some():
                break
        filters = finder.filters(policy=case.policy, action="allow", unreviewed=True)
        hits = await replace(finder, related_text=_LOOSELY_RELATED).like(content, case.remark, filters, MOST_CALLS)
        judge = self.detector.judge.for_scores(explaining=("harmful",))  # Only its flags are kept.
        detector = replace(self.detector, judge=judge, guide=OneLesson(self.database, case), watchlist=None)

        with telemetry.collected() as calls:
            for some in chunks(hits, _AT_ONCE):
                if len(calls) + len(some) > MOST_CALLS:
                    break
                verdicts = await together(self._judged(detector, case, hit) for hit in some)
                judged += [found.post_id for hit in some for found in hit.verdicts]
                for hit, verdict in zip(some, verdicts, strict=True):
                    if verdict and (new := await self.database.write(self._flag, case, hit, verdict)):
                        flagged += new
                        await self.database.write(bundles.join, self.ledger, flagged)
        await self.database.write(statistics.add, self.ledger.name, [replace(call, step="sweep") for call in calls])
        return Swept(judged, flagged, len(calls))

    async def _judged(self, detector: Detector, case: Case, hit: Hit) -> Verdict | None:
        """The new verdict, if the judge now flags the content. Likeness alone never blocks, so neither does this."""
        content = await self.database.read(contents.load, hit.content_hash)
        if not content:
            return None
        [verdict] = await detector.verdicts(ANY_COPY, content, [case.policy], shortcuts=False)
        if (verdict.decided_by, verdict.label) != ("judge", "harmful"):  # Its copies are the settler's business.
            return None
        hold = Hold(LIKE_A_CORRECTION, f"it is like case {case.id}, which was allowed until a moderator removed it")
        return with_hold(verdict.model_copy(update={"action": "review"}), hold)

    def _flag(self, connection: Connection, case: Case, hit: Hit, new: Verdict) -> list[str]:
        """The posts that get it: those that no one has decided or edited meanwhile, if the correction still stands."""
        self.ledger.lock(connection, *{each.post_id for each in hit.verdicts})
        revisions.lock(connection)
        now = cases.get(connection, case.id)
        if not (now and asks_for_a_sweep(now)):
            return []
        old = _still_open(connection, self.ledger.name, [each.verdict_id for each in hit.verdicts])
        again = (new.again(**{name: getattr(each, name) for name in OWN}) for each in old)
        return [each.post_id for each in self.ledger.append(connection, *((verdict, None) for verdict in again))]


def _still_open(connection: Connection, ledger: str, verdict_ids: Sequence[str]) -> list[Verdict]:
    return [each for some in chunks(verdict_ids) for each in precedents.still_replaceable(connection, ledger, some)]


def _withdraw(connection: Connection, case_id: str) -> None:
    """Each post that still waits only because of that correction gets its earlier verdict again."""
    for name, found in precedents.held_for(connection, case_id, LIKE_A_CORRECTION).items():
        ledger = Ledger(name)
        ledger.lock(connection, *found.values())
        for swept in _still_open(connection, name, list(found)):
            before = [each.verdict for each in ledger.entries(connection, swept.post_id)]
            allowed = [
                each for each in before if each.policy == swept.policy and each.content_hash == swept.content_hash
            ]
            if earlier := [each for each in allowed if each.action == "allow" and each.decided_by != "moderator"]:
                warnings = [*earlier[-1].warnings, "given again, as the correction that it was like was withdrawn"]
                ledger.append(connection, (earlier[-1].again(warnings=warnings, audit=False, review_chance=None), None))
