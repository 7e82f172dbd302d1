"""Near copies share a card. A row here sends the posts of one card's key to another card, and `cards.py` heeds it."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from detector.store import cards, tables
from detector.store.clauses import verdict
from detector.store.database import insert_or_update, rows_among
from detector.store.ledger import Ledger
from detector.waiting import CardKind

_waiting, _card, _bundle = tables.waiting.c, tables.cards.c, tables.bundles.c


class Waiting(NamedTuple):
    verdict_id: str
    post_id: str
    policy: str
    content_hash: str
    card: str


def flagged_with(connection: sa.Connection, ledger: str, content_hashes: Collection[str]) -> list[Waiting]:
    """The flags on those contents that wait for a moderator, the oldest first."""
    flags = _rows(ledger).where(_waiting.lane == int(CardKind.FLAGGED), verdict.action == "review")
    return [Waiting(*row) for row in rows_among(connection, flags, verdict.content_hash, content_hashes)]


def on_card(connection: sa.Connection, ledger: str, key: str, limit: int) -> list[Waiting]:
    return [Waiting(*row) for row in connection.execute(_rows(ledger).where(_waiting.card == key).limit(limit))]


def join(connection: sa.Connection, ledger: Ledger, post_ids: Sequence[str]) -> None:
    """Moves the posts' cards onto that of the first. One that a moderator holds, or that waits for a lead, stays."""
    is_free = _card.held_until.is_(None) | (_card.held_until <= datetime.now(UTC))
    query = sa.select(_waiting.post_id, _waiting.card, is_free.label("is_free")).where(_waiting.ledger == ledger.name)
    query = query.where(_card.key == _waiting.card, _card.ledger == ledger.name, _card.lane != int(CardKind.ESCALATED))
    found = {row.post_id: row for row in rows_among(connection, query, _waiting.post_id, post_ids)}
    rows = [found[post_id] for post_id in post_ids if post_id in found]
    moved = sorted({row.card for row in rows if row.is_free and row.card != rows[0].card})
    if not moved:
        return
    theirs = _posts_on(connection, ledger.name, moved)
    ledger.lock(connection, *theirs)
    target = {"card": rows[0].card, "added_at": datetime.now(UTC)}
    connection.execute(
        sa.update(tables.bundles).where(_bundle.ledger == ledger.name, _bundle.card.in_(moved)).values(target)
    )
    new = [{"key": key, "ledger": ledger.name, **target} for key in moved]
    connection.execute(insert_or_update(connection, tables.bundles, target), new)
    cards.refresh(connection, ledger.name, theirs)


def split_off(connection: sa.Connection, ledger: Ledger, post_ids: Collection[str]) -> None:
    """Gives each of those posts, with its exact copies, its own card again."""
    shared = sa.select(_waiting.card).where(_waiting.ledger == ledger.name)
    theirs = _posts_on(
        connection, ledger.name, {row.card for row in rows_among(connection, shared, _waiting.post_id, post_ids)}
    )
    if theirs:
        ledger.lock(connection, *theirs)
        own = cards.own_keys(connection, ledger.name, list(post_ids))
        connection.execute(sa.delete(tables.bundles).where(_bundle.ledger == ledger.name, _bundle.key.in_(own)))
        cards.refresh(connection, ledger.name, theirs)


def _posts_on(connection: sa.Connection, ledger: str, keys: Collection[str]) -> set[str]:
    query = sa.select(_waiting.post_id).where(_waiting.ledger == ledger)
    return {row.post_id for row in rows_among(connection, query, _waiting.card, keys)}


def _rows(ledger: str) -> sa.Select[str, str, str, str, str]:
    query = sa.select(_waiting.verdict_id, _waiting.post_id, _waiting.policy, verdict.content_hash, _waiting.card)
    return query.join_from(tables.waiting, tables.verdicts).where(_waiting.ledger == ledger).order_by(_waiting.since)
