"""The ledger: each verdict of the running sidecar, with its post's content."""

import json
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from detector.holds import waits
from detector.messages import Post, Verdict
from detector.store import cards, database, revisions, tables
from detector.store.database import upsert

ERASED_PATTERN = "(erased)"
_COPIED = [name for name in Verdict.model_fields if name in tables.verdicts.c and name != "holds"]


@dataclass(frozen=True)
class PostState:
    author: str | None = None
    version: int | None = None
    deleted: bool = False

    def outdates(self, post: Post) -> bool:
        return post.version is not None and self.version is not None and post.version < self.version

    def after(self, post: Post) -> "PostState":
        return PostState(
            post.author or self.author, self.version if post.version is None else post.version, post.deleted
        )


@dataclass(frozen=True)
class Arrival:
    """One delivery of a post. A redelivery has the same id."""

    id: str
    time: datetime

    @classmethod
    def now(cls) -> "Arrival":
        """For a post or review that no broker delivered, and none will deliver again."""
        return cls(uuid.uuid4().hex, datetime.now(UTC))


@dataclass(frozen=True)
class Entry:
    verdict: Verdict
    posted_at: datetime | None
    """When the edit that it answers arrived. None for a verdict that a review caused."""


@dataclass(frozen=True)
class Ledger:
    """One consumer group's verdicts. Each method is a step of the caller's transaction."""

    name: str

    def lock(self, connection: sa.Connection, *post_ids: str) -> dict[str, PostState]:
        """Holds off other writers of these posts until commit, and returns what is known of each."""
        database.announce(connection)
        row, known = upsert(connection, tables.posts), tables.posts.c
        touch = row.on_conflict_do_update(index_elements=["post_id", "ledger"], set_={"seen_at": row.excluded.seen_at})
        new = {"ledger": self.name, "deleted": False, "seen_at": datetime.now(UTC)}
        rows = connection.execute(
            touch.returning(known.post_id, known.author, known.version, known.deleted),
            [{"post_id": post_id, **new} for post_id in sorted(set(post_ids))],  # In one order, against deadlocks.
        )
        return {post_id: PostState(*state) for post_id, *state in rows}

    def states(self, connection: sa.Connection, post_ids: Collection[str]) -> dict[str, PostState]:
        """What is known of each post, with no lock."""
        known = tables.posts.c
        query = sa.select(known.post_id, known.author, known.version, known.deleted).where(known.ledger == self.name)
        rows = connection.execute(query.where(known.post_id.in_(post_ids)))
        return dict.fromkeys(post_ids, PostState()) | {post_id: PostState(*state) for post_id, *state in rows}

    def note(self, connection: sa.Connection, states: Mapping[str, PostState]) -> None:
        """Needs the posts' locks. Name the deleted ones to the `append` that follows."""
        if states:
            known = tables.posts.c
            step = sa.update(tables.posts).where(known.post_id == sa.bindparam("post"), known.ledger == self.name)
            connection.execute(step, [{"post": post_id, **vars(state)} for post_id, state in states.items()])

    def entries(self, connection: sa.Connection, post_id: str) -> list[Entry]:
        """The post's verdicts, oldest first."""
        stored = tables.verdicts.c
        query = sa.select(stored.body, stored.posted_at).where(stored.post_id == post_id, stored.ledger == self.name)
        rows = connection.execute(query.order_by(stored.seq))
        return [Entry(read_body(row.body), row.posted_at) for row in rows]

    def latest(self, connection: sa.Connection, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """For each of one post's verdicts, the last under the same policy."""
        last = {entry.verdict.policy: entry.verdict for entry in self.entries(connection, verdicts[0].post_id)}
        return [last.get(verdict.policy, verdict) for verdict in verdicts]

    def answers(self, connection: sa.Connection, records: Mapping[str, str]) -> dict[str, list[Verdict]]:
        """`records` maps post ids to record ids. For each post, the verdicts already given to that record."""
        stored, found = tables.verdicts.c, {post_id: list[Verdict]() for post_id in records}
        query = sa.select(stored.post_id, stored.record_id, stored.body).where(stored.ledger == self.name)
        for row in connection.execute(query.where(stored.post_id.in_(records), stored.record_id.in_(records.values()))):
            if records[row.post_id] == row.record_id:
                found[row.post_id].append(read_body(row.body))
        return found

    def append(
        self, connection: sa.Connection, *entries: tuple[Verdict, Arrival | None], deleted: Iterable[str] = ()
    ) -> list[Verdict]:
        """Stores each verdict under its next `seq`. Needs the posts' locks. One with no arrival joins the outbox.

        It ends by updating the queue, also for the `deleted` posts, so save contents first.
        """
        numbered, known = self._numbered(connection, [verdict for verdict, _ in entries])
        verdicts = _without_erased(connection, numbered)
        rows: dict[sa.Table, list[dict[str, Any]]] = {tables.verdicts: [], tables.citations: [], tables.outbox: []}
        for verdict, (_, arrival) in zip(verdicts, entries, strict=True):
            row = {name: getattr(verdict, name) for name in _COPIED}
            row |= {"record_id": arrival and arrival.id, "posted_at": arrival and arrival.time}
            row |= {"ledger": self.name, "holds": " ".join(dict.fromkeys(hold.code for hold in verdict.holds))}
            rows[tables.verdicts].append(row | {"queued": waits(verdict) or verdict.audit, "body": verdict.to_json()})
            cited = {verdict.precedent_case_id, *(pattern.case_id for pattern in verdict.patterns)} - {None}
            rows[tables.citations] += [{"verdict_id": verdict.id, "case_id": case_id} for case_id in cited]
            rows[tables.outbox] += [] if arrival else [self._outgoing(verdict)]
        for table, new in rows.items():
            if new:
                connection.execute(sa.insert(table), new)
        queued = {row["post_id"] for row in rows[tables.verdicts] if row["queued"]}
        reported = self._reported(connection, {verdict.post_id for verdict in verdicts} - known)
        cards.refresh(connection, self.name, {*known, *queued, *reported, *deleted})
        return verdicts

    def _reported(self, connection: sa.Connection, post_ids: set[str]) -> set[str]:
        """Those that were reported before they came."""
        report = tables.reports.c
        query = sa.select(report.post_id).distinct().where(report.post_id.in_(post_ids), report.ledger == self.name)
        return set(connection.scalars(query)) if post_ids else set()

    def _numbered(self, connection: sa.Connection, verdicts: list[Verdict]) -> tuple[list[Verdict], set[str]]:
        """Also returns the ids of the posts that had verdicts before. Those that these replace leave the queue."""
        stored = tables.verdicts.c
        own = (stored.post_id.in_({verdict.post_id for verdict in verdicts}), stored.ledger == self.name)
        query = sa.select(stored.post_id, stored.policy, sa.func.max(stored.seq)).where(*own)
        last = {(row[0], row[1]): row[2] for row in connection.execute(query.group_by(stored.post_id, stored.policy))}
        if replaced := [{"post": v.post_id, "under": v.policy} for v in verdicts if (v.post_id, v.policy) in last]:
            same = (stored.post_id == sa.bindparam("post"), stored.policy == sa.bindparam("under"), own[1])
            connection.execute(sa.update(tables.verdicts).where(*same).values(queued=False), replaced)
        # A post with no verdict here may have had some that expired, and a consumer keeps the highest that it saw.
        floor = revisions.head(connection).seq_floor
        numbered = [v.model_copy(update={"seq": last.get((v.post_id, v.policy), floor) + 1}) for v in verdicts]
        return numbered, {post_id for post_id, _ in last}

    def follow_up(self, connection: sa.Connection, verdict: Verdict) -> None:
        """Puts the verdict in the outbox if the post came from Kafka before, as its consumers hold an older one."""
        if any(entry.verdict.source for entry in self.entries(connection, verdict.post_id)):
            self.publish_later(connection, verdict)

    def publish_later(self, connection: sa.Connection, verdict: Verdict) -> None:
        connection.execute(sa.insert(tables.outbox), self._outgoing(verdict))

    def _outgoing(self, verdict: Verdict) -> dict[str, Any]:
        return {"verdict_id": verdict.id, "ledger": self.name, "judged_at": verdict.judged_at}

    def forget(self, connection: sa.Connection, post_id: str) -> None:
        """Drops the row that `lock` made, which would keep an erased post's id."""
        known = tables.posts.c
        connection.execute(sa.delete(tables.posts).where(known.post_id == post_id, known.ledger == self.name))

    def unpublished(self, connection: sa.Connection, limit: int) -> list[Verdict]:
        stored, waiting = tables.verdicts.c, tables.outbox.c
        oldest = sa.select(waiting.verdict_id).where(waiting.ledger == self.name).order_by(waiting.judged_at)
        query = sa.select(stored.body).where(stored.id.in_(oldest.limit(limit))).order_by(stored.judged_at)
        return [read_body(body) for body in connection.scalars(query)]


def mark_published(connection: sa.Connection, *verdict_ids: str) -> None:
    connection.execute(sa.delete(tables.outbox).where(tables.outbox.c.verdict_id.in_(verdict_ids)))


def rewrite(connection: sa.Connection, verdict: Verdict) -> None:
    """Replaces a stored body: for one too large to publish, or one that quotes an erased pattern."""
    connection.execute(
        sa.update(tables.verdicts).where(tables.verdicts.c.id == verdict.id).values(body=verdict.to_json())
    )


def read_body(body: bytes) -> Verdict:
    return Verdict.model_validate(json.loads(body))  # With no limit on nesting: what was stored must open.


def without_patterns(verdict: Verdict, case_ids: set[str]) -> Verdict:
    """The verdict with the text of those cases' patterns blanked."""
    patterns = [
        pattern.model_copy(update={"text": ERASED_PATTERN}) if pattern.case_id in case_ids else pattern
        for pattern in verdict.patterns
    ]
    return verdict.model_copy(update={"patterns": patterns})


def _without_erased(connection: sa.Connection, verdicts: list[Verdict]) -> list[Verdict]:
    cited, case = {pattern.case_id for verdict in verdicts for pattern in verdict.patterns}, tables.cases.c
    erased = set(
        connection.scalars(sa.select(case.id).where(case.id.in_(cited), case.status == "erased")) if cited else ()
    )
    return [without_patterns(verdict, erased) for verdict in verdicts] if erased else verdicts
