"""Which cases are a random draw from the traffic, how likely each was, and how many drawn posts still wait."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from detector.store import tables
from detector.store.clauses import Condition, case, in_use, verdict
from detector.store.database import chunks

AUDITS = 0
"""The stratum of the audits. Flags have the others, by their score, as the queue hands out the highest first."""

_IS_A_FLAG = sa.and_(verdict.action == "review", ~verdict.shadow)
_STRATUM = sa.case((~_IS_A_FLAG, AUDITS), (verdict.score < 0.6, 1), (verdict.score >= 0.85, 3), else_=2).label(
    "stratum"
)
# A calibration has no bearing on what precedent or an error decides.
_IS_DRAWN = sa.and_(
    verdict.review_chance > 0,
    _IS_A_FLAG | verdict.audit,
    verdict.decided_by.in_(["judge", "quick", "screen"]),
)


class Draw(NamedTuple):
    chance: float | None = None
    stratum: int | None = None


def of_edit(
    connection: sa.Connection, ledger: str, post_id: str, policy: str, content_hash: str, shown: str | None
) -> Draw:
    """How the post came before a person, in the ledger of the verdict that they were `shown`, or else in that one."""
    theirs = sa.select(verdict.ledger).where(verdict.id == shown, verdict.post_id == post_id)
    own = (verdict.post_id == post_id, verdict.policy == policy, verdict.content_hash == content_hash)
    query = sa.select(verdict.review_chance, _STRATUM).where(*own, _IS_DRAWN)
    query = query.where(verdict.ledger == ((shown and connection.scalar(theirs)) or ledger))
    return Draw(*connection.execute(query.order_by(verdict.seq)).first() or ())


def newest(connection: sa.Connection, policy: str, revision: int, limit: int) -> list[str]:
    """The ids of the cases that were drawn with a known chance."""
    return _newest(connection, limit, in_use(policy, revision), case.chance.is_not(None))


def uniform(connection: sa.Connection, policy: str, revision: int, limit: int) -> list[str]:
    """Those of the imported cases, and of audits that all had one chance. An id is a hash, so the first are fair."""
    is_uniform = sa.and_(case.chance.is_(None), case.imported_label.is_not(None) | case.audited)
    query = sa.select(case.id).where(in_use(policy, revision), is_uniform)
    return list(connection.scalars(query.order_by(case.id).limit(limit)))


def first_revisions(connection: sa.Connection, ids: Collection[str]) -> dict[str, int]:
    """By id, the revision at which each case came."""
    query = sa.select(case.id, sa.func.min(case.revision)).group_by(case.id)
    return {key: first for chunk in chunks(ids) for key, first in connection.execute(query.where(case.id.in_(chunk)))}


def reviewed(connection: sa.Connection, policy: str, since: datetime) -> Counter[int]:
    """By stratum, how many drawn posts have been reviewed."""
    query = sa.select(case.stratum, sa.func.count()).where(in_use(policy, None), case.chance.is_not(None))
    rows = connection.execute(query.where(case.changed_at >= since).group_by(case.stratum))
    return Counter({row.stratum: row[1] for row in rows})


def waiting(connection: sa.Connection, ledger: str, policy: str, since: datetime) -> Counter[int]:
    """By stratum, how many cards of drawn posts wait."""
    row = tables.waiting.c
    drawn = sa.select(_STRATUM, row.card).join_from(tables.waiting, tables.verdicts)
    each = drawn.where(row.ledger == ledger, row.policy == policy, row.since >= since, _IS_DRAWN).subquery().c
    rows = connection.execute(sa.select(each.stratum, sa.func.count(each.card.distinct())).group_by(each.stratum))
    return Counter({row.stratum: row[1] for row in rows})


def allows_more_than(connection: sa.Connection, ledger: str, policy: str, count: int) -> bool:
    allowed = sa.select(verdict.id).where(verdict.ledger == ledger, verdict.policy == policy, verdict.action == "allow")
    return connection.scalar(allowed.offset(count).limit(1)) is not None


def _newest(connection: sa.Connection, limit: int, *conditions: Condition) -> list[str]:
    earlier = tables.cases.alias().c
    first = sa.select(sa.func.min(earlier.revision)).where(earlier.id == case.id).scalar_subquery()
    return list(connection.scalars(sa.select(case.id).where(*conditions).order_by(first.desc()).limit(limit)))
