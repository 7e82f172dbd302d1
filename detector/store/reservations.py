"""Who holds a card, and who has skipped it. Each write locks one card, so no two can deadlock."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.store import card_sums, cards, tables
from detector.store.cards import Lane
from detector.store.clauses import Condition
from detector.store.database import upsert
from detector.store.lanes import Card, Lanes

SKIP_LASTS = timedelta(hours=1)
_card, _skip, _waiting = tables.cards.c, tables.skips.c, tables.waiting.c


def held_by(lanes: Lanes, holder: str) -> Card | None:
    """Also once the lease has lapsed, until another takes the card."""
    return lanes.find(_card.holder == holder)


def held_key(lanes: Lanes, holder: str) -> str | None:
    """Whether or not the card is among those that `lanes` shows."""
    rows = lanes.connection.execute(sa.select(_card.key, _card.ledger).where(_card.holder == holder))
    return next((row.key for row in rows if row.ledger == lanes.ledger), None)


def of_post(lanes: Lanes, post_id: str) -> Card | None:
    """Its card, if it can be decided under one of the policies that the post waits under."""
    own = sa.select(_waiting.card, _waiting.ledger, _waiting.policy).where(_waiting.post_id == post_id)
    rows = [row for row in lanes.connection.execute(own) if row.ledger == lanes.ledger]
    card = lanes.find(_card.key == rows[0].card) if rows else None
    return card if card and any(row.policy in card.policies for row in rows) else None


def first_free(lanes: Lanes, lane: Lane, holder: str) -> Card | None:
    skipped = sa.select(_skip.card).where(*_skips_of(lanes.ledger, holder))
    return next(iter(lanes.first(lane, 1, _free_for(holder), _card.key.not_in(skipped))), None)


def count_skipped(connection: sa.Connection, ledger: str, holder: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(*_skips_of(ledger, holder))) or 0


def take(connection: sa.Connection, ledger: str, key: str, post_id: str | None, holder: str, lease: timedelta) -> bool:
    """False if another was quicker, or the card turns out to need no one any more."""
    if post_id is None:
        card_sums.recount(connection, [(key, ledger)])
    else:
        cards.refresh(connection, ledger, [post_id])
    step = sa.update(tables.cards).where(_card.key == key, _card.ledger == ledger, _free_for(holder))
    taken = connection.execute(step.values(holder=holder, held_until=datetime.now(UTC) + lease)).rowcount
    if taken:
        connection.execute(sa.delete(tables.skips).where(_skip.card == key, _skip.holder == holder))
    return bool(taken)


def release(connection: sa.Connection, ledger: str, key: str, holder: str) -> None:
    step = sa.update(tables.cards).where(_card.key == key, _card.ledger == ledger, _card.holder == holder)
    connection.execute(step.values(holder=None, held_until=None))


def skip(connection: sa.Connection, ledger: str, key: str, holder: str) -> None:
    """Others get the card, and this holder doesn't for a while."""
    if connection.scalar(sa.select(_card.key).where(_card.key == key, _card.ledger == ledger).with_for_update()):
        release(connection, ledger, key, holder)
        until = {"until": datetime.now(UTC) + SKIP_LASTS}
        row = upsert(connection, tables.skips).values(card=key, ledger=ledger, holder=holder, **until)
        connection.execute(row.on_conflict_do_update(index_elements=list(tables.skips.primary_key), set_=until))


def forget_skips(connection: sa.Connection, ledger: str, holder: str) -> None:
    connection.execute(sa.delete(tables.skips).where(_skip.holder == holder, _skip.ledger == ledger))


def _skips_of(ledger: str, holder: str) -> tuple[Condition, ...]:
    return _skip.holder == holder, _skip.ledger == ledger, _skip.until > datetime.now(UTC)


def _free_for(holder: str) -> Condition:
    return sa.or_(_card.held_until.is_(None), _card.held_until <= datetime.now(UTC), _card.holder == holder)
