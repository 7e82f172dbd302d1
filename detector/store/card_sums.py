"""Sums up each card of the review queue from its waiting verdicts."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from detector.store import tables
from detector.store.database import chunks, upsert

_waiting, _card = tables.waiting.c, tables.cards.c
_KEY = ["key", "ledger"]
_FIGURES = ["lane", "policies", "rank", "since", "copies", "reports"]


def recount(connection: sa.Connection, touched: Collection[tuple[str, str]]) -> None:
    """Brings the cards with those keys and ledgers up to date, and drops the ones on which nothing waits."""
    if not touched:  # As for most batches of verdicts, which then needn't build the statement.
        return
    insert = upsert(connection, tables.cards).from_select([*_KEY, *_FIGURES], _SUMS)
    sum_up = insert.on_conflict_do_update(index_elements=_KEY, set_={name: insert.excluded[name] for name in _FIGURES})
    for chunk in chunks(sorted(touched)):  # In one order, against deadlocks.
        _lock(connection, chunk)
        for ledger in {ledger for _, ledger in chunk}:
            which = {"keys": [key for key, own in chunk if own == ledger], "book": ledger}
            connection.execute(sum_up, which)
            connection.execute(_DROP_EMPTY, which)


def _lock(connection: sa.Connection, cards: list[tuple[str, str]]) -> None:
    """Once the locks are ours, the sums include whatever another worker added. SQLite has one writer at a time."""
    if connection.dialect.name == "postgresql":
        blank = dict.fromkeys(_FIGURES, 0) | {"policies": "", "since": datetime.now(UTC)}
        lock = upsert(connection, tables.cards).on_conflict_do_update(index_elements=_KEY, set_={"rank": 0})
        connection.execute(lock, [{"key": key, "ledger": ledger, **blank} for key, ledger in cards])


def _sums() -> sa.Select[*tuple[Any, ...]]:
    """Copies and reports are counted under each policy, and the card takes the highest count."""
    by_policy = (
        sa.select(
            *_waiting["card", "ledger", "policy"],
            *(sa.func.min(_waiting[name]).label(name) for name in ("lane", "since")),
            *(sa.func.max(_waiting[name]).label(name) for name in ("severity", "score")),
            sa.func.sum(_waiting.reports).label("reports"),
            sa.func.count().label("copies"),
        )
        .where(_waiting.card.in_(sa.bindparam("keys")), _waiting.ledger == sa.bindparam("book"))
        .group_by(*_waiting["card", "ledger", "policy"])
        .order_by(*_waiting["card", "ledger", "policy"])
        .subquery()
        .c
    )
    severity, reports, score, copies = map(sa.func.max, by_policy["severity", "reports", "score", "copies"])
    # Four sort keys as the digits of one number, which is highest for the most urgent.
    urgency: sa.ColumnElement[int] = sa.cast(severity, sa.BigInteger)
    for value, digits in ((reports, 4), (sa.func.round(score * 10**6), 7), (copies, 6)):
        capped = sa.case((value < 10**digits, value), else_=10**digits - 1)
        urgency = urgency * 10**digits + sa.cast(capped, sa.BigInteger)
    policies = sa.func.aggregate_strings(by_policy.policy, " ")
    figures = (sa.func.min(by_policy.lane), policies, -urgency, sa.func.min(by_policy.since), copies, reports)
    return sa.select(by_policy.card, by_policy.ledger, *figures).group_by(by_policy.card, by_policy.ledger)


# Built once, as every batch of verdicts runs them.
_SUMS = _sums()
_DROP_EMPTY = sa.delete(tables.cards).where(
    _card.key.in_(sa.bindparam("keys")),
    _card.ledger == sa.bindparam("book"),
    ~sa.exists().where(_waiting.card == _card.key, _waiting.ledger == _card.ledger),
)
