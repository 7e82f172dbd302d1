"""Letting go of the ledgers' old verdicts and content. Cases are kept, and so are the posts that wait for a person."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.store import cards, contents, revisions, tables
from detector.store.cards import Lane
from detector.store.clauses import Condition, content, post, verdict
from detector.store.database import Database, chunks, upsert
from detector.store.ledger import mark_published, read_body

_BATCH = 500
_LONGEST_DAYS = 365_000.0
"""As good as for ever. Much more would reach back before the first date that Python has."""


def period(days: float) -> timedelta:
    return timedelta(days=min(days, _LONGEST_DAYS))


def record(connection: sa.Connection, ledger: str, days: float) -> None:
    """Tells the other groups' workers how long this ledger is kept, for when its own have stopped."""
    own = {"retention_days": min(days, _LONGEST_DAYS)}
    row = upsert(connection, tables.ledgers).values(name=ledger, **own)
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=own))


def recorded(connection: sa.Connection) -> dict[str, timedelta]:
    """How long each ledger is kept, by its name."""
    return {row.name: period(row.retention_days) for row in connection.execute(sa.select(tables.ledgers))}


def unrecorded(connection: sa.Connection) -> list[str]:
    """The ledgers whose retention no worker has recorded. They are kept, as any guess could be too short."""
    query = sa.select(post.ledger).distinct().where(post.ledger.not_in(sa.select(tables.ledgers.c.name)))
    return sorted(connection.scalars(query))


async def sweep(database: Database, ledger: str, kept: timedelta, unsent_too: bool = False) -> None:
    """The time is fixed at the start. Under load there is always one more old verdict, and content goes last."""
    before = datetime.now(UTC) - kept
    if unsent_too:
        for chunk in chunks(await database.read(_awaited_by_no_one, ledger, before)):
            await database.write(mark_published, *chunk)
    while await database.write(expire, ledger, before):
        pass


def expire(connection: sa.Connection, ledger: str, before: datetime) -> int:
    """Deletes one batch of what is older, and returns how many rows that took. Call it until that is 0."""
    return (
        _expire_verdicts(connection, ledger, before)
        or _expire_posts(connection, ledger, before)
        or _expire_the_rest(connection, ledger, before)
    )


def _expire_verdicts(connection: sa.Connection, ledger: str, before: datetime) -> int:
    due = _is_due(ledger, before)
    oldest = sa.select(verdict.post_id).where(due).order_by(verdict.judged_at).limit(_BATCH)
    post_ids = set(connection.scalars(oldest))
    if not post_ids:
        return 0
    # A report may be putting one of them in the queue. Once the locks are ours, the second look sees that.
    theirs = sa.select(post.post_id).where(post.ledger == ledger, post.post_id.in_(post_ids))
    connection.execute(theirs.order_by(post.post_id).with_for_update(key_share=True)).all()
    old = connection.execute(sa.select(verdict.id, verdict.seq).where(due, verdict.post_id.in_(post_ids))).all()
    revisions.raise_seq_floor(connection, max((row.seq for row in old), default=0))
    verdict_ids = [row.id for row in old]
    touched = cards.take_off(connection, verdict_ids=verdict_ids)
    for chunk in chunks(verdict_ids):
        connection.execute(sa.delete(tables.verdicts).where(verdict.id.in_(chunk)))
    cards.recount(connection, touched)
    return len(post_ids)


def _is_due(ledger: str, before: datetime) -> Condition:
    """Of a verdict. A post that waits for more than an audit keeps all of its own, as the moderator needs its story."""
    waiting, earlier = tables.waiting.c, tables.verdicts.alias().c
    waits = sa.exists().where(
        waiting.post_id == verdict.post_id, waiting.ledger == verdict.ledger, waiting.lane != int(Lane.AUDIT)
    )
    unsent = sa.exists().where(tables.outbox.c.verdict_id == verdict.id)
    # An earlier verdict that outlived this one would pass for the post's latest.
    same = (earlier.post_id == verdict.post_id, earlier.ledger == verdict.ledger, earlier.policy == verdict.policy)
    is_kept = (earlier.judged_at >= before) | sa.exists().where(tables.outbox.c.verdict_id == earlier.id)
    follows_a_kept_one = sa.exists().where(*same, earlier.seq < verdict.seq, is_kept)
    return sa.and_(verdict.ledger == ledger, verdict.judged_at < before, ~waits, ~unsent, ~follows_a_kept_one)


def _expire_posts(connection: sa.Connection, ledger: str, before: datetime) -> int:
    """Their reports go with them."""
    idle = sa.and_(post.ledger == ledger, post.seen_at < before)
    judged = sa.exists().where(verdict.post_id == post.post_id, verdict.ledger == ledger)
    # While a reply keeps it as context, erasing its author has to find it.
    is_context = sa.exists().where(tables.contexts.c.post_id == post.post_id, tables.contexts.c.shown.is_not(None))
    ids = connection.scalars(sa.select(post.post_id).where(idle, ~judged, ~is_context).limit(_BATCH)).all()
    if not ids:
        return 0
    return connection.execute(sa.delete(tables.posts).where(idle, post.post_id.in_(ids))).rowcount


def _expire_the_rest(connection: sa.Connection, ledger: str, before: datetime) -> int:
    attempt, task, calls = tables.attempts.c, tables.tasks.c, tables.model_calls.c
    # These count crashes for any consumer, so a group with a very short retention mustn't reset another's count.
    abandoned = min(before, datetime.now(UTC) - timedelta(days=1))
    connection.execute(sa.delete(tables.attempts).where(attempt.started_at < abandoned))
    own_tasks = sa.and_(task.kind.in_(["handed", "fetch"]), task.scope == ledger)
    connection.execute(sa.delete(tables.tasks).where(own_tasks, task.added_at < before))
    connection.execute(sa.delete(tables.model_calls).where(calls.ledger == ledger, calls.made_at < before))
    stale = sa.select(content.hash).where(content.used_at < before, contents.unused()).limit(_BATCH)
    return contents.drop_unused(connection, connection.scalars(stale).all())


def _awaited_by_no_one(connection: sa.Connection, ledger: str, before: datetime) -> list[str]:
    """Old verdicts in the outbox, but for those on a post from Kafka, whose consumers hold an earlier one."""
    waiting = tables.outbox.c
    old = sa.select(verdict.body).join(tables.outbox).where(waiting.ledger == ledger, waiting.judged_at < before)
    return [each.id for each in map(read_body, connection.scalars(old)) if each.source is None]
