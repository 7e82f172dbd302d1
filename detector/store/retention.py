"""Letting go of the ledger's old verdicts and content. Cases are kept."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.store import card_sums, cards, contents, revisions, tables
from detector.store.database import Database, chunks
from detector.store.ledger import mark_published, read_body

_BATCH = 500


async def sweep(database: Database, ledger: str, kept: timedelta, unsent_too: bool = False) -> None:
    """The time is fixed at the start. Under load there is always one more old verdict, and content goes last."""
    before = datetime.now(UTC) - kept
    if unsent_too:
        for chunk in chunks(await database.read(_awaited_by_no_one, ledger, before)):
            await database.write(mark_published, *chunk)
    while await database.write(expire, ledger, before):
        pass


def expire(connection: sa.Connection, ledger: str, before: datetime) -> int:
    """Deletes one batch of what is older, and returns how many rows went. Call it until that is 0."""
    verdict, post, content = tables.verdicts.c, tables.posts.c, tables.contents.c
    old = connection.execute(
        sa.select(verdict.id, verdict.seq)
        .where(verdict.ledger == ledger, verdict.judged_at < before)
        .where(~sa.exists().where(tables.outbox.c.verdict_id == verdict.id))
        .order_by(verdict.judged_at)
        .limit(_BATCH)
    ).all()
    if old:
        revisions.raise_seq_floor(connection, max(row.seq for row in old))
        verdict_ids = [row.id for row in old]
        card_sums.recount(connection, cards.take_off(connection, verdict_ids=verdict_ids))
        return connection.execute(sa.delete(tables.verdicts).where(verdict.id.in_(verdict_ids))).rowcount

    idle = sa.and_(post.ledger == ledger, post.seen_at < before)
    judged = sa.exists().where(verdict.post_id == post.post_id, verdict.ledger == ledger)
    # While a reply keeps it as context, erasing its author has to find it.
    is_context = sa.exists().where(tables.contexts.c.post_id == post.post_id, tables.contexts.c.shown.is_not(None))
    ids = connection.scalars(sa.select(post.post_id).where(idle, ~judged, ~is_context).limit(_BATCH)).all()
    if ids:
        return connection.execute(sa.delete(tables.posts).where(idle, post.post_id.in_(ids))).rowcount

    connection.execute(sa.delete(tables.attempts).where(tables.attempts.c.started_at < before))
    task = tables.tasks.c  # Those of a group that has stopped for good would stay for ever.
    connection.execute(sa.delete(tables.tasks).where(task.kind.in_(["handed", "fetch"]), task.added_at < before))
    calls = tables.model_calls.c
    connection.execute(sa.delete(tables.model_calls).where(calls.ledger == ledger, calls.made_at < before))
    stale = sa.select(content.hash).where(content.used_at < before, contents.unused()).limit(_BATCH)
    return contents.drop_unused(connection, connection.scalars(stale).all())


def _awaited_by_no_one(connection: sa.Connection, ledger: str, before: datetime) -> list[str]:
    """Old verdicts in the outbox, but for those on a post from Kafka, whose consumers hold an earlier one."""
    waiting = tables.outbox.c
    old = (
        sa.select(tables.verdicts.c.body)
        .join(tables.outbox)
        .where(waiting.ledger == ledger, waiting.judged_at < before)
    )
    return [verdict.id for verdict in map(read_body, connection.scalars(old)) if verdict.source is None]
