"""What alarms rest on. Workers ask often, so each query reads a bounded number of verdicts, however many there are."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from detector.store import statistics, tables
from detector.store.clauses import verdict
from detector.store.reviews import is_last_word
from detector.waiting import CardKind

_MOST_VERDICTS, _MOST_REVIEWS = 10_000, 1000
_review, _waiting = tables.reviews.c, tables.waiting.c


class Cards(NamedTuple):
    """Those of one policy that wait."""

    flagged: int
    """Reported and escalated ones too."""
    audits: int
    oldest: datetime | None
    """Audits aside."""


def flags(connection: sa.Connection, ledger: str, before: datetime) -> dict[str, list[bool]]:
    """By policy, whether each of the last verdicts by then was other than `allow`. The newest comes first."""
    query = sa.select(verdict.policy, verdict.action != "allow").order_by(verdict.judged_at.desc())
    query = query.where(verdict.ledger == ledger, verdict.judged_at < before, verdict.record_id.is_not(None))
    return _by_policy(connection.execute(query.limit(_MOST_VERDICTS)))


def overturns(connection: sa.Connection, ledger: str, before: datetime) -> dict[str, list[bool]]:
    """The same for whether each of the last reviews contradicted a verdict."""
    query = sa.select(_review.policy, _review.label != statistics.our_label(ledger))
    query = query.where(_review.reviewed_at < before, ~_review.follows, is_last_word()).order_by(
        _review.reviewed_at.desc()
    )
    return _by_policy(connection.execute(query.limit(_MOST_REVIEWS)))


def reviews_since(connection: sa.Connection, policy: str, start: datetime) -> int:
    own = (_review.policy == policy, _review.reviewed_at >= start, _review.label.is_not(None))
    return connection.scalar(sa.select(sa.func.count()).where(*own)) or 0


def cards(connection: sa.Connection, ledger: str, policy: str) -> Cards:
    count, is_audit = sa.func.count(_waiting.card.distinct()), _waiting.lane == int(CardKind.AUDIT)
    query = sa.select(
        count.filter(~is_audit), count.filter(is_audit), sa.func.min(sa.case((~is_audit, _waiting.since)))
    )
    return Cards(*connection.execute(query.where(_waiting.ledger == ledger, _waiting.policy == policy)).one())


def _by_policy(rows: Iterable[Any]) -> dict[str, list[bool]]:
    found = defaultdict(list)
    for policy, happened in rows:
        if happened is not None:
            found[policy].append(bool(happened))
    return dict(found)
