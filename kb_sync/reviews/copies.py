"""When a precedent is made, overturned or withdrawn, the copies of its post get new verdicts."""

from dataclasses import dataclass
from datetime import timedelta

from detector.authority import Precedent
from detector.content import Content
from detector.decision import Hold
from detector.evidence import precedent
from detector.live.repeats import ANY_COPY
from detector.messages import Verdict
from detector.pipeline import Detector
from detector.policies import Policy
from detector.store import cases, contents, precedents, revisions, tasks, writers
from detector.store.cases import WHOLE_POST, Case
from detector.store.database import Connection, Database, chunks
from detector.store.ledger import Ledger
from detector.verdicts import VerdictBuilder

# A re-encoded copy that was being judged while the change committed shows up only afterwards.
_SECOND_LOOK = timedelta(seconds=5)
_OWN = ("post_id", "author", "meta", "source")  # What a copy's new verdict keeps of its old one.


def put_case(connection: Connection, old: Case | None, new: Case) -> Case:
    """Stores the case's new state and, if it is or was a precedent, queues the settling of its copies."""
    withdrawn = old and old.review_id and not new.review_id  # Its own post is then a copy like any other.
    if new.fingerprint and new.policy != WHOLE_POST and (new.settles or (old and old.settles) or withdrawn):
        tasks.add(connection, "copies", new.fingerprint, new.policy)
    return cases.put(connection, new)


def _due(found: Precedent | Hold | None) -> precedents.Due:
    """A dispute takes a block back. A likeness, or a new version of the policy, is no reason to."""
    if isinstance(found, Precedent) and (found.disputed or not found.doubt):
        return found.action
    return "held" if found else None


@dataclass(frozen=True)
class CopySettler:
    database: Database
    ledger: Ledger
    detector: Detector

    async def settle_next(self) -> bool:
        """Puts one change's verdicts in the outbox. False if none was due. After Unavailable it is due again later."""
        known = self.detector.policies.names
        if not await self.database.read(tasks.any_copies_due, self.ledger.name, known):
            return False
        task = await self.database.write(tasks.lease_copies, self.ledger.name, known)
        if task is None:
            return False
        if task.kind == "copies":
            name, fingerprint = task.scope, task.key
        else:
            name, _, fingerprint = task.key.rpartition(" ")
        policy = self.detector.policies.find(name)
        assert policy
        reissued = False
        await writers.outwait(self.database)  # A copy that was being stored as the change committed.
        for content_hash in await self.database.read(self._affected, policy, fingerprint):
            if content := await self.database.read(contents.load, content_hash):
                reissued |= await self._settle(policy, content, fingerprint)
        await self.database.write(self._finish, task, reissued)
        return True

    def _affected(self, connection: Connection, policy: Policy, fingerprint: str) -> list[str]:
        lead = precedent.leading(connection, policy, fingerprint, revisions.head(connection).revision)
        removed = lead is not None and lead.ruling.label == "harmful"
        return precedents.affected_contents(connection, self.ledger.name, policy.name, fingerprint, removed)

    async def _settle(self, policy: Policy, content: Content, fingerprint: str) -> bool:
        """Whether any verdict on that content was out of date."""
        revision = (await self.database.read(revisions.head)).revision
        found = await self.detector.precedent(ANY_COPY, content, policy)
        due = _due(found)
        stale = await self.database.read(precedents.stale_verdicts, self.ledger.name, policy.name, content.hash, due)
        if not stale:
            return False
        if isinstance(found, Precedent):
            new = VerdictBuilder(ANY_COPY, content, policy).by_precedent(found)
        else:
            [new] = await self.detector.verdicts(ANY_COPY, content, [policy.name])
            why = "a post like it was removed" if found else "its precedent fell"
            new = new.model_copy(update={"warnings": [*new.warnings, f"judged anew, as {why}"]})
        for chunk in chunks(stale, 100):
            if not await self.database.write(self._reissue, chunk, new, [fingerprint, content.fingerprint], revision):
                await self.database.write(tasks.add, "copies", fingerprint, policy.name)
                break
        return True

    def _reissue(
        self, connection: Connection, stale: list[str], new: Verdict, fingerprints: list[str], revision: int
    ) -> bool:
        """Does nothing, and returns False, if a case that `new` rests on has changed since that revision."""
        if post_ids := precedents.post_ids(connection, stale):
            self.ledger.lock(connection, *post_ids)
        if precedents.changed_since(connection, fingerprints, revision):
            return False
        old = precedents.still_replaceable(connection, self.ledger.name, stale)
        again = (new.again(**{name: getattr(each, name) for name in _OWN}, audit=False) for each in old)
        self.ledger.append(connection, *((verdict, None) for verdict in again))
        return True

    def _finish(self, connection: Connection, task: tasks.Task, reissued: bool) -> None:
        """Another group that shares the store settles its own copies, as it may have to ask its own model."""
        if task.kind == "copies":
            for ledger in set(precedents.ledgers_with(connection, task.key)) - {self.ledger.name}:
                tasks.add(connection, "handed", f"{task.scope} {task.key}", ledger)
        second_look = task.added_at + _SECOND_LOOK
        if task.leased_at >= second_look:
            unchanged = tasks.finish(connection, task)
        else:
            unchanged = tasks.postpone(connection, task, second_look)
        if reissued and not unchanged:  # The precedent changed meanwhile, so the new verdicts may be out of date.
            tasks.add(connection, task.kind, task.key, task.scope)
