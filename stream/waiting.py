"""Reviews that came before their posts. They wait in SQL, so that the topic moves on."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.messages import Review
from detector.store import tables
from detector.store.database import upsert
from stream.records import Record

_waiting = tables.waiting_reviews.c

PAUSE = timedelta(seconds=10)
"""Between tries of one review. A try that an outage or a kill cut short is made again after it."""
_TRY_ANYWAY_AFTER = timedelta(minutes=5)


@dataclass(frozen=True)
class Waiting:
    id: str
    """The record's, as it was stored. Packing rounds its time, which would give another."""
    review: Review
    record: Record
    overdue: bool


def add(connection: sa.Connection, ledger: str, review: Review, record: Record) -> None:
    now = datetime.now(UTC)
    row: dict[str, object] = {"post_id": review.post_id, "review": review.model_dump(), "record": record.pack()}
    row |= {"record_id": record.id, "ledger": ledger, "since": now, "tried_at": now - PAUSE}
    connection.execute(upsert(connection, tables.waiting_reviews).values(row).on_conflict_do_nothing())


def due(connection: sa.Connection, ledger: str, longest: timedelta) -> list[Waiting]:
    """Takes some whose post has a verdict, or whose time is up."""
    now, verdict = datetime.now(UTC), tables.verdicts.c
    judged = sa.exists().where(verdict.post_id == _waiting.post_id, verdict.ledger == ledger)
    ready = judged | (_waiting.since <= now - longest) | (_waiting.tried_at < now - _TRY_ANYWAY_AFTER)
    rested = (_waiting.ledger == ledger, _waiting.tried_at <= now - PAUSE)
    query = sa.select(tables.waiting_reviews).where(*rested, ready).order_by(_waiting.tried_at)
    rows = connection.execute(query.limit(100).with_for_update(skip_locked=True, of=tables.waiting_reviews)).all()
    if rows:
        taken = (_waiting.ledger == ledger, _waiting.record_id.in_([row.record_id for row in rows]))
        connection.execute(sa.update(tables.waiting_reviews).where(*taken).values(tried_at=now))
    return [
        Waiting(row.record_id, Review.parse(row.review), Record.unpack(row.record), row.since <= now - longest)
        for row in rows
    ]


def remove(connection: sa.Connection, ledger: str, record_id: str) -> None:
    connection.execute(
        sa.delete(tables.waiting_reviews).where(_waiting.ledger == ledger, _waiting.record_id == record_id)
    )
