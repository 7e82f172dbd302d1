"""Letting go of the ledgers' old verdicts and content. Cases are kept, and so are the posts that wait for a person."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.store import cards, contents, deliveries, revisions, tables
from detector.store.clauses import Condition, content, is_latest, post, verdict
from detector.store.database import Database, chunks, insert_or_update
from detector.store.ledger import mark_published, read_body
from detector.waiting import CardKind

_BATCH = 500
_LONGEST_DAYS = 365_000.0
"""As good as for ever. Much more would reach back before the first date that Python has."""


def period(days: float) -> timedelta:
    return timedelta(days=min(days, _LONGEST_DAYS))


def record(connection: sa.Connection, ledger: str, days: float) -> None:
    """Tells the other groups' workers how long this ledger is kept, for when its own have stopped."""
    own = {"retention_days": min(days, _LONGEST_DAYS)}
    connection.execute(insert_or_update(connection, tables.ledgers, own), {"name": ledger, **own})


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
    # Each batch is chosen with no lock, as the search passes over every old post that still waits.
    while post_ids := await database.read(_with_old_verdicts, ledger, before):
        await database.write(_expire_verdicts, ledger, before, post_ids)
    while post_ids := await database.read(_idle_posts, ledger, before):
        await database.write(_expire_posts, ledger, before, post_ids)
    await database.write(_expire_the_rest, ledger, before)
    while hashes := await database.read(_unused_contents, before):
        await database.write(contents.drop_unused, hashes)


def _with_old_verdicts(connection: sa.Connection, ledger: str, before: datetime) -> list[str]:
    oldest = sa.select(verdict.post_id).where(_is_due(ledger, before)).order_by(verdict.judged_at).limit(_BATCH)
    return list(set(connection.scalars(oldest)))


def _expire_verdicts(connection: sa.Connection, ledger: str, before: datetime, post_ids: list[str]) -> None:
    due = _is_due(ledger, before)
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


def _is_due(ledger: str, before: datetime) -> Condition:
    """Of a verdict. A post that waits for more than an audit keeps all of its own, as the moderator needs its story."""
    waiting, earlier = tables.waiting.c, tables.verdicts.alias().c
    flag = tables.verdicts.alias().c
    # No review can answer a verdict under a policy that doesn't exist, or one on an erased post.
    can_be_decided = sa.exists().where(
        flag.id == waiting.verdict_id, ~flag.holds.startswith("unknown_policy"), flag.holds != "erased"
    )
    own = (waiting.post_id == verdict.post_id, waiting.ledger == verdict.ledger)
    waits = sa.exists().where(*own, waiting.lane != int(CardKind.AUDIT), can_be_decided)
    unsent: Condition = sa.exists().where(tables.outbox.c.verdict_id == verdict.id)
    unsent |= deliveries.is_held_up(verdict.id, ledger, _lately(before))
    # An earlier verdict that outlived this one would pass for the post's latest.
    same = (earlier.post_id == verdict.post_id, earlier.ledger == verdict.ledger, earlier.policy == verdict.policy)
    is_kept = (earlier.judged_at >= before) | sa.exists().where(tables.outbox.c.verdict_id == earlier.id)
    is_kept |= deliveries.is_held_up(earlier.id, ledger, _lately(before))
    follows_a_kept_one = sa.exists().where(*same, earlier.seq < verdict.seq, is_kept)
    # While the post has another, its next `post_action` needs each block that stands.
    has_a_kept_one = sa.exists().where(earlier.post_id == verdict.post_id, earlier.ledger == verdict.ledger, is_kept)
    still_blocks = sa.and_(verdict.action == "block", is_latest(), has_a_kept_one)
    is_old = sa.and_(verdict.ledger == ledger, verdict.judged_at < before)
    return sa.and_(is_old, ~waits, ~unsent, ~follows_a_kept_one, ~still_blocks)


def _lately(before: datetime) -> datetime:
    """At least a day back, however short the retention."""
    return min(before, datetime.now(UTC) - timedelta(days=1))


def _is_idle(ledger: str, before: datetime) -> Condition:
    judged = sa.exists().where(verdict.post_id == post.post_id, verdict.ledger == ledger)
    # While a reply keeps it as context, erasing its author has to find it.
    is_context = sa.exists().where(tables.contexts.c.post_id == post.post_id, tables.contexts.c.shown.is_not(None))
    return sa.and_(post.ledger == ledger, post.seen_at < before, ~judged, ~is_context)


def _idle_posts(connection: sa.Connection, ledger: str, before: datetime) -> list[str]:
    return list(connection.scalars(sa.select(post.post_id).where(_is_idle(ledger, before)).limit(_BATCH)))


def _expire_posts(connection: sa.Connection, ledger: str, before: datetime, post_ids: list[str]) -> None:
    """Their reports go with them."""
    connection.execute(sa.delete(tables.posts).where(post.post_id.in_(post_ids), _is_idle(ledger, before)))


def _expire_the_rest(connection: sa.Connection, ledger: str, before: datetime) -> None:
    attempt, task, calls = tables.attempts.c, tables.tasks.c, tables.model_calls.c
    # These count crashes for any consumer, so a group with a very short retention mustn't reset another's count.
    abandoned = _lately(before)
    connection.execute(sa.delete(tables.attempts).where(attempt.started_at < abandoned))
    own_tasks = sa.and_(task.kind.in_(["handed", "fetch", "sweep"]), task.scope == ledger)
    connection.execute(sa.delete(tables.tasks).where(own_tasks, task.added_at < before))
    connection.execute(sa.delete(tables.model_calls).where(calls.ledger == ledger, calls.made_at < before))
    bundle = tables.bundles.c
    is_open = sa.exists().where(tables.cards.c.key == bundle.card, tables.cards.c.ledger == ledger)
    connection.execute(sa.delete(tables.bundles).where(bundle.ledger == ledger, bundle.added_at < abandoned, ~is_open))
    yesterday = (datetime.now(UTC) - timedelta(days=1)).date()
    connection.execute(sa.delete(tables.audit_days).where(tables.audit_days.c.day < yesterday))


def _unused_contents(connection: sa.Connection, before: datetime) -> list[str]:
    stale = sa.select(content.hash).where(content.used_at < before, contents.unused()).limit(_BATCH)
    return list(connection.scalars(stale))


def _awaited_by_no_one(connection: sa.Connection, ledger: str, before: datetime) -> list[str]:
    """Old verdicts in the outbox, but for those on a post from Kafka, whose consumers hold an earlier one."""
    waiting = tables.outbox.c
    old = sa.select(verdict.body).join(tables.outbox).where(waiting.ledger == ledger, waiting.judged_at < before)
    return [each.id for each in map(read_body, connection.scalars(old)) if each.source is None]
