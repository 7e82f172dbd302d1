"""Working through the review queue: reading its cards in order, and taking, releasing and skipping them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from detector.store import clauses, tables
from detector.store.cards import is_card, recount, refresh
from detector.store.clauses import Condition, case
from detector.store.database import insert_or_update
from detector.waiting import CardKind

_waiting, _card, _skip, _task = tables.waiting.c, tables.cards.c, tables.skips.c, tables.tasks.c


@dataclass(frozen=True)
class Card:
    key: str
    kind: CardKind
    policies: list[str]
    """Those under which it can be decided now."""
    since: datetime
    copies: int
    reports: int
    holder: str | None
    held_until: datetime | None

    @property
    def is_held(self) -> bool:
        return self.held_until is not None and self.held_until > datetime.now(UTC)


class Queue:
    """Reads one ledger's cards, for the length of a transaction."""

    def __init__(self, connection: sa.Connection, ledger: str, known: Collection[str], policy: str | None = None):
        """Only the `known` policies can be reviewed. With `policy`, only the cards that have it count."""
        self.connection, self.ledger, self._known, self._policy = connection, ledger, set(known), policy
        self._ours = _card.ledger == ledger
        # For a moment after a review, its copies are still in the queue.
        decided = sa.exists().where(
            case.fingerprint == _task.key, case.policy == _task.scope, clauses.as_of(None), case.precedent
        )
        own = (_card.key == _task.key, self._ours)
        kind, policies = (sa.select(_card[name]).where(*own).scalar_subquery() for name in ("lane", "policies"))
        query = sa.select(_task.key, _task.scope, kind, policies).where(_task.kind == "copies", decided)
        rows = connection.execute(query.where(kind.is_not(None))).all()
        self._settling = {(row.key, row.scope) for row in rows}
        self._hidden = {
            key: CardKind(kind) for key, _, kind, names in rows if self._open(names) and not self._open(names, key)
        }

    def first(self, kind: CardKind, limit: int, free_for: str | None = None) -> list[Card]:
        """The most urgent cards of that kind. With `free_for`, those that no other holds and they haven't skipped."""
        query = sa.select(tables.cards).where(self._ours, _card.lane == int(kind))
        if free_for is not None:
            skipped = sa.select(_skip.card).where(_skipped_by(self.ledger, free_for))
            query = query.where(_is_free_for(free_for), _card.key.not_in(skipped))
        query = query.order_by(_card.rank, _card.since).limit(limit + len(self._hidden))
        rows: list[Any] = []
        for policies in self._policy_sets(kind):
            rows += self.connection.execute(query.where(_card.policies == policies))
        ranked = sorted(rows, key=lambda row: (row.rank, row.since))
        return [self._card(row) for row in ranked if row.key not in self._hidden][:limit]

    def held_by(self, holder: str) -> list[Card]:
        """Also once the lease has lapsed, until another takes the card, and also if it has no policy left."""
        return self._find(_card.holder == holder)

    def of_post(self, post_id: str) -> Card | None:
        """Its card, if it can be decided under one of the policies that the post waits under."""
        rows = self._waiting(post_id)
        cards = self._find(_card.key == rows[0].card) if rows else []
        return next((card for card in cards if any(row.policy in card.policies for row in rows)), None)

    def oldest_post(self, card: Card) -> str | None:
        """The one that has waited longest or, on a card with reports, the most reported."""
        query = sa.select(_waiting.post_id).where(_waiting.card == card.key, _waiting.ledger == self.ledger)
        query = query.order_by(_waiting.reports.desc()) if card.reports else query
        query = query.where(_waiting.policy == (self._policy or card.policies[0]))
        return self.connection.scalars(query.order_by(_waiting.since).limit(1)).first()

    def verdict_ids(self, card: Card, post_id: str | None) -> list[str]:
        """Those of that post's verdicts that can be decided on the card, the most urgent first."""
        return [
            row.verdict_id for row in self._waiting(post_id) if row.card == card.key and row.policy in card.policies
        ]

    def totals(self) -> Counter[CardKind]:
        """The one step that reads every card, though only its entry in the index."""
        query = sa.select(_card.lane, _card.policies, sa.func.count()).where(self._ours)
        counts = Counter[CardKind]()
        for kind, policies, count in self.connection.execute(query.group_by(_card.lane, _card.policies)):
            counts[CardKind(kind)] += count if self._open(policies) else 0
        return counts - Counter(self._hidden.values())

    def oldest(self) -> datetime | None:
        """Since when the oldest card that isn't an audit has waited."""
        query = sa.select(_card.policies, sa.func.min(_card.since)).where(self._ours, _card.lane != int(CardKind.AUDIT))
        rows = self.connection.execute(query.where(_card.key.not_in(self._hidden)).group_by(_card.policies))
        return min((since for policies, since in rows if self._open(policies)), default=None)

    # These two leave the ledger out of the query, or SQLite might walk all of its cards by that index.

    def _find(self, which: Condition) -> list[Card]:
        rows = self.connection.execute(sa.select(tables.cards).where(which))
        return [self._card(row) for row in rows if row.ledger == self.ledger]

    def _waiting(self, post_id: str | None) -> list[Any]:
        query = sa.select(tables.waiting).where(_waiting.post_id == post_id)
        rows = self.connection.execute(query.order_by(_waiting.severity.desc(), _waiting.score.desc(), _waiting.policy))
        return [row for row in rows if row.ledger == self.ledger]

    def _policy_sets(self, kind: CardKind) -> list[str]:
        """The distinct values of `policies`, by one seek in the index for each."""
        query = sa.select(sa.func.min(_card.policies)).where(self._ours, _card.lane == int(kind))
        found = [""]
        while following := self.connection.scalar(query.where(_card.policies > found[-1])):
            found.append(following)
        return [policies for policies in found if self._open(policies)]

    def _open(self, policies: str, key: str = "") -> list[str]:
        names = [name for name in policies.split() if name in self._known and (key, name) not in self._settling]
        return names if self._policy in (None, *names) else []

    def _card(self, row: Any) -> Card:
        kind, policies = CardKind(row.lane), self._open(row.policies, row.key)
        return Card(row.key, kind, policies, row.since, row.copies, row.reports, row.holder, row.held_until)


def take(connection: sa.Connection, ledger: str, key: str, post_id: str | None, holder: str, lease: timedelta) -> bool:
    """False if another was quicker, or the card turns out to need no one any more."""
    if post_id is None:
        recount(connection, [(key, ledger)])
    else:
        refresh(connection, ledger, [post_id])
    step = sa.update(tables.cards).where(is_card(ledger, key), _is_free_for(holder))
    taken = connection.execute(step.values(holder=holder, held_until=datetime.now(UTC) + lease)).rowcount
    if taken:
        connection.execute(sa.delete(tables.skips).where(_skip.card == key, _skip.holder == holder))
    return bool(taken)


def release(connection: sa.Connection, ledger: str, key: str, holder: str) -> None:
    step = sa.update(tables.cards).where(is_card(ledger, key), _card.holder == holder)
    connection.execute(step.values(holder=None, held_until=None))


def skip(connection: sa.Connection, ledger: str, key: str, holder: str, lasts: timedelta) -> None:
    """Others get the card, and this holder doesn't for that long."""
    if connection.scalar(sa.select(_card.key).where(is_card(ledger, key)).with_for_update()):
        release(connection, ledger, key, holder)
        until = {"until": datetime.now(UTC) + lasts}
        row = {"card": key, "ledger": ledger, "holder": holder, **until}
        connection.execute(insert_or_update(connection, tables.skips, until), row)


def count_skipped(connection: sa.Connection, ledger: str, holder: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(_skipped_by(ledger, holder))) or 0


def forget_skips(connection: sa.Connection, ledger: str, holder: str) -> None:
    connection.execute(sa.delete(tables.skips).where(_skip.holder == holder, _skip.ledger == ledger))


def _skipped_by(ledger: str, holder: str) -> Condition:
    return sa.and_(_skip.holder == holder, _skip.ledger == ledger, _skip.until > datetime.now(UTC))


def _is_free_for(holder: str) -> Condition:
    return sa.or_(_card.held_until.is_(None), _card.held_until <= datetime.now(UTC), _card.holder == holder)
