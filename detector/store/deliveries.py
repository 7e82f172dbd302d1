"""The later verdicts that the webhook has yet to take. Where there is no webhook, they expire with their verdicts."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from detector.messages import Message
from detector.store import tables
from detector.store.clauses import Condition, verdict

_row = tables.deliveries.c


class Due(NamedTuple):
    verdict_id: str
    body: bytes
    tries: int


class Failure(NamedTuple):
    error: str
    not_before: datetime


class Backlog(Message):
    verdicts: int
    oldest: datetime | None
    error: str | None
    """Why the last try of one that still waits failed."""


def due(connection: sa.Connection, ledger: str, limit: int) -> list[Due]:
    """Of each post only the first that waits, so that none overtakes another."""
    earlier, its_row = tables.verdicts.alias().c, tables.deliveries.alias().c
    same_post = (earlier.post_id == verdict.post_id, earlier.ledger == verdict.ledger)
    follows_another = sa.exists().where(*same_post, earlier.seq < verdict.seq, its_row.verdict_id == earlier.id)
    query = sa.select(verdict.id, verdict.body, _row.tries).join_from(tables.deliveries, tables.verdicts)
    query = query.where(_row.ledger == ledger, _row.not_before <= datetime.now(UTC), ~follows_another)
    return [Due(*row) for row in connection.execute(query.order_by(_row.not_before).limit(limit))]


def record(connection: sa.Connection, taken: Sequence[str], failed: Mapping[str, Failure]) -> None:
    """Both by the verdicts' ids."""
    connection.execute(sa.delete(tables.deliveries).where(_row.verdict_id.in_(taken)))
    for verdict_id, failure in failed.items():
        step = sa.update(tables.deliveries).where(_row.verdict_id == verdict_id)
        connection.execute(step.values(**failure._asdict(), tries=_row.tries + 1, tried_at=datetime.now(UTC)))


def backlog(connection: sa.Connection, ledger: str) -> Backlog:
    waiting = sa.select(sa.func.count(), sa.func.min(verdict.judged_at)).join_from(tables.deliveries, tables.verdicts)
    count, oldest = connection.execute(waiting.where(_row.ledger == ledger)).one()
    failures = sa.select(_row.error).where(_row.ledger == ledger, _row.error.is_not(None))
    error = connection.scalar(failures.order_by(_row.tried_at.desc()).limit(1))
    return Backlog(verdicts=count, oldest=oldest, error=error)


def keep(connection: sa.Connection, ledger: str) -> None:
    """Says that the ledger has a webhook, for verdicts that grew old while no worker ran to try them."""
    one = sa.select(_row.verdict_id).where(_row.ledger == ledger).order_by(_row.not_before.desc()).limit(1)
    connection.execute(sa.update(tables.deliveries).where(_row.verdict_id.in_(one)).values(tried_at=datetime.now(UTC)))


def is_held_up(verdict_id: sa.ColumnElement[str], ledger: str, since: datetime) -> Condition:
    """Whether it waits, and a worker with a webhook has seen to that ledger since then. So an outage loses nothing."""
    other = tables.deliveries.alias().c
    has_a_webhook = sa.exists().where(other.ledger == ledger, other.tried_at >= since)
    return sa.and_(has_a_webhook, sa.exists().where(_row.verdict_id == verdict_id))
