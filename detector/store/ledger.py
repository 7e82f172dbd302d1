"""The ledger: each verdict of the running sidecar, with its post's content."""

from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from detector import jsontext
from detector.messages import Post, Verdict
from detector.store import revisions, tables
from detector.store.database import upsert

ERASED_PATTERN = "(erased)"
_COPIED = [name for name in Verdict.model_fields if name in tables.verdicts.c]


@dataclass(frozen=True)
class PostState:
    author: str | None
    version: int | None
    deleted: bool

    def outdates(self, post: Post) -> bool:
        return post.version is not None and self.version is not None and post.version < self.version


@dataclass(frozen=True)
class Arrival:
    """One delivery of a post. A redelivery has the same id."""

    id: str
    time: datetime


@dataclass(frozen=True)
class Entry:
    verdict: Verdict
    posted_at: datetime | None
    """When the edit that it answers arrived. None for a verdict that a review caused."""


@dataclass(frozen=True)
class Ledger:
    """One consumer group's verdicts. Each method is a step of the caller's transaction."""

    name: str

    def lock(self, connection: sa.Connection, post_id: str) -> PostState:
        """Holds off other writers of this post until commit, and returns what is known of it."""
        now = datetime.now(UTC)
        row = upsert(connection, tables.posts).values(post_id=post_id, ledger=self.name, deleted=False, seen_at=now)
        touched = row.on_conflict_do_update(index_elements=["post_id", "ledger"], set_={"seen_at": now})
        known = tables.posts.c
        return PostState(*connection.execute(touched.returning(known.author, known.version, known.deleted)).one())

    def note(self, connection: sa.Connection, post: Post) -> None:
        """Remembers the post's author and version, and whether it is deleted. Needs its lock."""
        given = {"author": post.author, "version": post.version, "deleted": post.deleted}
        connection.execute(
            sa.update(tables.posts)
            .where(tables.posts.c.post_id == post.id, tables.posts.c.ledger == self.name)
            .values({name: value for name, value in given.items() if value is not None})
        )

    def entries(self, connection: sa.Connection, post_id: str, *conditions: sa.ColumnElement[bool]) -> list[Entry]:
        """The post's verdicts, oldest first."""
        stored = tables.verdicts.c
        query = sa.select(stored.body, stored.posted_at).where(stored.post_id == post_id, stored.ledger == self.name)
        rows = connection.execute(query.where(*conditions).order_by(stored.seq))
        return [Entry(read_body(row.body), row.posted_at) for row in rows]

    def answers(self, connection: sa.Connection, post_id: str, record_id: str) -> dict[str, Verdict]:
        """The verdicts already given to that record, by policy."""
        entries = self.entries(connection, post_id, tables.verdicts.c.record_id == record_id)
        return {entry.verdict.policy: entry.verdict for entry in entries}

    def append(self, connection: sa.Connection, verdict: Verdict, arrival: Arrival | None) -> Verdict:
        """Stores the verdict under the next `seq`. Needs the post's lock. With no arrival, it joins the outbox."""
        stored = tables.verdicts.c
        last = connection.scalar(
            sa.select(sa.func.max(stored.seq)).where(
                stored.post_id == verdict.post_id, stored.ledger == self.name, stored.policy == verdict.policy
            )
        )
        # A post with no verdict here may have had some that expired, and a consumer keeps the highest that it saw.
        verdict = verdict.model_copy(update={"seq": (last or revisions.head(connection).seq_floor) + 1})
        cited = {pattern.case_id for pattern in verdict.patterns}
        if cited:
            erased = sa.select(tables.cases.c.id).where(tables.cases.c.id.in_(cited), tables.cases.c.status == "erased")
            verdict = without_patterns(verdict, set(connection.scalars(erased)))
        cited |= {verdict.precedent_case_id} if verdict.precedent_case_id else set()
        if last:
            own = (stored.post_id == verdict.post_id, stored.ledger == self.name, stored.policy == verdict.policy)
            connection.execute(sa.update(tables.verdicts).where(*own, stored.seq == last).values(queued=False))
        row = {name: getattr(verdict, name) for name in _COPIED}
        row["queued"] = verdict.action == "review" or verdict.audit
        if arrival:
            row |= {"record_id": arrival.id, "posted_at": arrival.time}
        connection.execute(sa.insert(tables.verdicts), {**row, "ledger": self.name, "body": verdict.to_json()})
        if cited:
            connection.execute(sa.insert(tables.citations), [{"verdict_id": verdict.id, "case_id": c} for c in cited])
        if arrival is None:
            connection.execute(sa.insert(tables.outbox), {"verdict_id": verdict.id})
        return verdict

    def undecided(self) -> sa.ColumnElement[bool]:
        """Selects this ledger's verdicts on posts that aren't deleted, and that no moderator has decided."""
        stored, post = tables.verdicts.c, tables.posts.c
        deleted = sa.exists().where(post.post_id == stored.post_id, post.ledger == self.name, post.deleted)
        return sa.and_(stored.ledger == self.name, ~deleted, ~sa.exists().where(reviewed_as()))

    def unpublished(self, connection: sa.Connection, limit: int) -> list[Verdict]:
        stored = tables.verdicts.c
        query = sa.select(stored.body).join(tables.outbox).where(stored.ledger == self.name)
        return [read_body(body) for body in connection.scalars(query.order_by(stored.judged_at).limit(limit))]


def is_latest() -> sa.ColumnElement[bool]:
    stored, later = tables.verdicts.c, tables.verdicts.alias().c
    same = (later.post_id == stored.post_id, later.ledger == stored.ledger, later.policy == stored.policy)
    return ~sa.exists().where(*same, later.seq > stored.seq)


def reviewed_as() -> sa.ColumnElement[bool]:
    """Joins a verdict to the case that holds a moderator's decision on the same edit."""
    stored, case = tables.verdicts.c, tables.cases.c
    same = (case.post_id == stored.post_id, case.policy == stored.policy, case.content_hash == stored.content_hash)
    return sa.and_(*same, case.until.is_(None), case.review_id.is_not(None))


def mark_published(connection: sa.Connection, verdict_id: str) -> None:
    connection.execute(sa.delete(tables.outbox).where(tables.outbox.c.verdict_id == verdict_id))


def rewrite(connection: sa.Connection, verdict: Verdict) -> None:
    """Replaces a stored body: for one too large to publish, or one that quotes an erased pattern."""
    connection.execute(
        sa.update(tables.verdicts).where(tables.verdicts.c.id == verdict.id).values(body=verdict.to_json())
    )


def read_body(body: bytes) -> Verdict:
    # A post's `meta` sits as deep in its verdict as it did in the post, so it is within the nesting limit.
    return Verdict.model_validate(jsontext.loads(body))


def without_patterns(verdict: Verdict, case_ids: set[str]) -> Verdict:
    """The verdict with the text of those cases' patterns blanked."""
    patterns = [
        pattern.model_copy(update={"text": ERASED_PATTERN}) if pattern.case_id in case_ids else pattern
        for pattern in verdict.patterns
    ]
    return verdict.model_copy(update={"patterns": patterns})
