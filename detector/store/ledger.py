"""The ledger: each verdict of the running sidecar, with its post's content."""

import json
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from detector import standing
from detector.holds import WATCHED, waits
from detector.messages import Post, Verdict
from detector.store import cards, database, revisions, strikes, tables, watch_terms
from detector.store.clauses import ERASED, case, is_latest
from detector.store.database import upsert

_ERASED_WITH_A_NOTE = "The reasons were erased, together with a moderator's note that the judge was shown."
_post, _verdict = tables.posts.c, tables.verdicts.c
_STATE = (_post.post_id, _post.author, _post.version, _post.deleted)
_COPIED = [name for name in Verdict.model_fields if name in _verdict and name != "holds"]


@dataclass(frozen=True)
class PostState:
    author: str | None = None
    version: int | None = None
    deleted: bool = False

    def outdates(self, post: Post) -> bool:
        return post.version is not None and self.version is not None and post.version < self.version

    def after(self, post: Post) -> "PostState":
        version = self.version if post.version is None else post.version
        return PostState(post.author or self.author, version, post.deleted)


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
    shadow: frozenset[str] | None = field(default=None, compare=False)
    """The policies that act on nothing. None for another group's ledger, whose settings aren't known here."""

    def lock(self, connection: sa.Connection, *post_ids: str) -> dict[str, PostState]:
        """Holds off other writers of these posts until commit, and returns what is known of each."""
        database.announce(connection)
        row = upsert(connection, tables.posts)
        touch = row.on_conflict_do_update(index_elements=["post_id", "ledger"], set_={"seen_at": row.excluded.seen_at})
        new = {"ledger": self.name, "deleted": False, "seen_at": datetime.now(UTC)}
        rows = connection.execute(
            touch.returning(*_STATE),
            [{"post_id": post_id, **new} for post_id in sorted(set(post_ids))],  # In one order, against deadlocks.
        )
        return {post_id: PostState(*state) for post_id, *state in rows}

    def states(self, connection: sa.Connection, post_ids: Collection[str]) -> dict[str, PostState]:
        """What is known of each post, with no lock."""
        query = sa.select(*_STATE).where(_post.ledger == self.name)
        rows = connection.execute(query.where(_post.post_id.in_(post_ids)))
        return dict.fromkeys(post_ids, PostState()) | {post_id: PostState(*state) for post_id, *state in rows}

    def note(self, connection: sa.Connection, states: Mapping[str, PostState]) -> None:
        """Needs the posts' locks. Name the deleted ones to the `append` that follows."""
        if states:
            step = sa.update(tables.posts).where(_post.post_id == sa.bindparam("post"), _post.ledger == self.name)
            connection.execute(step, [{"post": post_id, **vars(state)} for post_id, state in states.items()])

    def entries(self, connection: sa.Connection, post_id: str) -> list[Entry]:
        """The post's verdicts, oldest first."""
        query = sa.select(_verdict.body, _verdict.posted_at).order_by(_verdict.seq)
        rows = connection.execute(query.where(_verdict.post_id == post_id, _verdict.ledger == self.name))
        return [Entry(read_body(row.body), row.posted_at) for row in rows]

    def latest(self, connection: sa.Connection, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """For each of one post's verdicts, the last under the same policy."""
        last = {entry.verdict.policy: entry.verdict for entry in self.entries(connection, verdicts[0].post_id)}
        return [last.get(verdict.policy, verdict) for verdict in verdicts]

    def answers(self, connection: sa.Connection, records: Mapping[str, str]) -> dict[str, list[Verdict]]:
        """`records` maps post ids to record ids. For each post, the verdicts already given to that record."""
        found = {post_id: list[Verdict]() for post_id in records}
        query = sa.select(_verdict.post_id, _verdict.record_id, _verdict.body).where(_verdict.ledger == self.name)
        query = query.where(_verdict.post_id.in_(records), _verdict.record_id.in_(records.values()))
        for row in connection.execute(query):
            if records[row.post_id] == row.record_id:
                found[row.post_id].append(read_body(row.body))
        return found

    def append(
        self, connection: sa.Connection, *entries: tuple[Verdict, Arrival | None], deleted: Iterable[str] = ()
    ) -> list[Verdict]:
        """Stores each verdict under its next `seq`. Needs the posts' locks. One with no arrival joins the outbox.

        It ends by updating the queue, also for the `deleted` posts, so save contents first.
        """
        earlier = self.last_verdicts(connection, {verdict.post_id for verdict, _ in entries})
        # The post may have had verdicts that expired, and a consumer keeps the highest number that it saw.
        floor, known = revisions.head(connection).seq_floor, {each.post_id for each in earlier}
        numbered = standing.numbered([verdict for verdict, _ in entries], earlier, floor, self.shadow)
        verdicts = strikes.counted(connection, self.name, _without_erased(connection, numbered))
        rows: dict[sa.Table, list[dict[str, Any]]] = {
            table: [] for table in (tables.verdicts, tables.citations, tables.watch_hits)
        }
        for verdict, (_, arrival) in zip(verdicts, entries, strict=True):
            row = {name: getattr(verdict, name) for name in _COPIED}
            row |= {"record_id": arrival and arrival.id, "posted_at": arrival and arrival.time}
            row |= {"ledger": self.name, "holds": " ".join(dict.fromkeys(hold.code for hold in verdict.holds))}
            rows[tables.verdicts].append(row | {"body": verdict.to_json()})
            cited = {verdict.precedent_case_id, *(pattern.case_id for pattern in verdict.patterns)} - {None}
            rows[tables.citations] += [{"verdict_id": verdict.id, "case_id": case_id} for case_id in cited]
            watched = {
                watch_terms.id_of(verdict.policy, hold.message) for hold in verdict.holds if hold.code == WATCHED
            }
            rows[tables.watch_hits] += [{"verdict_id": verdict.id, "term_id": term_id} for term_id in watched]
        for table, new in rows.items():
            if new:
                connection.execute(sa.insert(table), new)
        later = (verdict for verdict, (_, arrival) in zip(verdicts, entries, strict=True) if not arrival)
        self.publish_later(connection, *later)
        waiting = {verdict.post_id for verdict in verdicts if waits(verdict) or verdict.audit}
        reported = self.reported(connection, {verdict.post_id for verdict in verdicts} - known)
        cards.refresh(connection, self.name, {*known, *waiting, *reported, *deleted})
        return verdicts

    def follow_up(self, connection: sa.Connection, verdict: Verdict) -> None:
        """Puts the verdict in the outbox if the post came from Kafka before, as its consumers hold an older one."""
        if any(entry.verdict.source for entry in self.entries(connection, verdict.post_id)):
            self.publish_later(connection, verdict)

    def publish_later(self, connection: sa.Connection, *verdicts: Verdict) -> None:
        """To Kafka and to the webhook, unless they are a shadow policy's."""
        if times := {each.id: each.judged_at for each in verdicts if not each.shadow}:
            rows = [({"verdict_id": key, "ledger": self.name}, time) for key, time in times.items()]
            connection.execute(sa.insert(tables.outbox), [row | {"judged_at": time} for row, time in rows])
            connection.execute(sa.insert(tables.deliveries), [row | {"not_before": at, "tries": 0} for row, at in rows])

    def forget(self, connection: sa.Connection, post_id: str) -> None:
        """Drops the row that `lock` made, which would keep an erased post's id."""
        connection.execute(sa.delete(tables.posts).where(_post.post_id == post_id, _post.ledger == self.name))

    def unpublished(self, connection: sa.Connection, limit: int) -> list[Verdict]:
        waiting = tables.outbox.c
        oldest = sa.select(waiting.verdict_id).where(waiting.ledger == self.name).order_by(waiting.judged_at)
        query = sa.select(_verdict.body).where(_verdict.id.in_(oldest.limit(limit)))
        return [read_body(body) for body in connection.scalars(query.order_by(_verdict.judged_at, _verdict.seq))]

    def reported(self, connection: sa.Connection, post_ids: set[str]) -> set[str]:
        """Those that were reported before they came."""
        report = tables.reports.c
        query = sa.select(report.post_id).distinct().where(report.post_id.in_(post_ids), report.ledger == self.name)
        return set(connection.scalars(query)) if post_ids else set()

    def last_verdicts(self, connection: sa.Connection, post_ids: Collection[str]) -> list[standing.Earlier]:
        query = sa.select(*_verdict[standing.Earlier._fields]).where(_verdict.ledger == self.name, is_latest())
        return [standing.Earlier(*row) for row in connection.execute(query.where(_verdict.post_id.in_(post_ids)))]


def mark_published(connection: sa.Connection, *verdict_ids: str) -> None:
    connection.execute(sa.delete(tables.outbox).where(tables.outbox.c.verdict_id.in_(verdict_ids)))


def rewrite(connection: sa.Connection, verdict: Verdict) -> None:
    """Replaces a stored body: for one too large to publish, or one that quotes an erased pattern."""
    connection.execute(sa.update(tables.verdicts).where(_verdict.id == verdict.id).values(body=verdict.to_json()))


def read_body(body: bytes) -> Verdict:
    return Verdict.model_validate(json.loads(body))  # With no limit on nesting: what was stored must open.


def without_patterns(verdict: Verdict, case_ids: set[str]) -> Verdict:
    """The verdict with those cases' patterns blanked. If the judge saw a note of theirs, it may have retold it."""
    patterns = [
        pattern.model_copy(update={"text": ERASED}) if pattern.case_id in case_ids else pattern
        for pattern in verdict.patterns
    ]
    changes: dict[str, object] = {"patterns": patterns}
    if verdict.judge and any(each.noted and each.case_id in case_ids for each in verdict.patterns):
        changes["judge"] = verdict.judge.model_copy(update={"analysis": ERASED})
        changes["rationale"] = _ERASED_WITH_A_NOTE
    return verdict.model_copy(update=changes)


def _without_erased(connection: sa.Connection, verdicts: list[Verdict]) -> list[Verdict]:
    cited = {pattern.case_id for verdict in verdicts for pattern in verdict.patterns}
    query = sa.select(case.id).where(case.id.in_(cited), case.status == "erased")
    erased = set(connection.scalars(query)) if cited else set()
    return [without_patterns(verdict, erased) for verdict in verdicts] if erased else verdicts
