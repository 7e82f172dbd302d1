"""The learned shortcuts under their revisions, and the verdicts that they are fitted on and checked by."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from detector.holds import CASES_DISAGREE
from detector.messages import Verdict
from detector.store import revisions, tables
from detector.store.clauses import Condition, verdict
from detector.store.ledger import read_body

_row = tables.shortcuts.c
_KEPT = timedelta(days=60)
# One that has another hold would never have been settled.
_IS_FLAG = sa.and_(verdict.decided_by == "judge", verdict.action != "allow", verdict.holds.in_(["", CASES_DISAGREE]))


@dataclass(frozen=True)
class Change:
    revision: int
    changed_at: datetime
    why_withdrawn: str | None
    """None where shortcuts were put in force."""


def put(connection: sa.Connection, policy: str, key: str, body: dict[str, Any] | None, why: str | None = None) -> None:
    """With no body it withdraws those with that key, and `why` is the reason."""
    now = datetime.now(UTC)
    connection.execute(sa.delete(tables.shortcuts).where(_row.policy == policy, _row.changed_at < now - _KEPT))
    row = {"revision": revisions.take_next(connection), "changed_at": now, "policy": policy, "key": key}
    connection.execute(sa.insert(tables.shortcuts), row | {"body": body, "why_withdrawn": why})


def latest(connection: sa.Connection, key: str, revision: int) -> int | None:
    query = sa.select(sa.func.max(_row.revision)).where(_row.key == key, _row.revision <= revision)
    return connection.scalars(query).first()


def body(connection: sa.Connection, revision: int | None) -> dict[str, Any] | None:
    return connection.scalars(sa.select(_row.body).where(_row.revision == revision)).first()


def last_change(connection: sa.Connection, key: str) -> Change | None:
    return _last(connection, _row.key == key)


def last_withdrawal(connection: sa.Connection, policy: str) -> Change | None:
    return _last(connection, _row.policy == policy, _row.why_withdrawn.is_not(None))


def fair_flags(
    connection: sa.Connection, ledger: str, policy: str, since: datetime | None, limit: int
) -> list[Verdict]:
    """The newest flags on posts that would have got the whole method whatever a learned shortcut said of them."""
    is_fair = verdict.shortcuts_id.is_(None) | verdict.spot_check.is_not(None)
    return _newest(connection, limit, _own(ledger, policy, since), _IS_FLAG, is_fair)


def allowed(connection: sa.Connection, ledger: str, policy: str, since: datetime | None, limit: int) -> list[Verdict]:
    """The newest that a model has allowed. The screen never learns from what it has settled itself."""
    by_a_model = verdict.decided_by.in_(["judge", "quick"])
    return _newest(connection, limit, _own(ledger, policy, since), verdict.action == "allow", by_a_model)


def count_lost(connection: sa.Connection, ledger: str, policy: str, shortcuts_id: str, since: datetime) -> int:
    """The checked posts that a shortcut would have settled, and the whole method flagged. Copies count once."""
    checked = (verdict.spot_check.is_not(None), verdict.spot_check != "none", verdict.shortcuts_id == shortcuts_id)
    query = sa.select(sa.func.count(verdict.content_hash.distinct())).where(_own(ledger, policy, since), _IS_FLAG)
    return connection.scalar(query.where(*checked)) or 0


def count_flags(connection: sa.Connection, ledger: str, policy: str, shortcuts_id: str, since: datetime) -> int:
    query = sa.select(sa.func.count(verdict.content_hash.distinct())).where(_own(ledger, policy, since), _IS_FLAG)
    return connection.scalar(query.where(verdict.shortcuts_id == shortcuts_id)) or 0


def _own(ledger: str, policy: str, since: datetime | None) -> Condition:
    own = sa.and_(verdict.ledger == ledger, verdict.policy == policy, verdict.record_id.is_not(None))
    return own & (verdict.judged_at >= since) if since else own


def _newest(connection: sa.Connection, limit: int, *conditions: Condition) -> list[Verdict]:
    """One for each content."""
    query = sa.select(verdict.content_hash, verdict.body).where(*conditions).order_by(verdict.judged_at.desc())
    found: dict[str, bytes] = {}
    with connection.execute(query.execution_options(yield_per=limit)) as rows:
        for row in rows:
            found.setdefault(row.content_hash, row.body)
            if len(found) == limit:
                break
    return [read_body(each) for each in found.values()]


def _last(connection: sa.Connection, *conditions: Condition) -> Change | None:
    query = sa.select(_row.revision, _row.changed_at, _row.why_withdrawn).where(*conditions)
    row = connection.execute(query.order_by(_row.revision.desc()).limit(1)).first()
    return Change(*row) if row else None
