"""Contents whose precedent has changed. Each is noted with the change, and stays until its copies are settled."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.store import cases, tables
from detector.store.cases import Case
from detector.store.database import upsert

_LEASE = timedelta(seconds=30)
# A re-encoded copy that was being judged while the change committed shows up only afterwards.
_SECOND_LOOK = timedelta(seconds=5)

_row = tables.unsettled.c


@dataclass(frozen=True)
class Change:
    policy: str
    fingerprint: str
    changed_at: datetime
    taken_at: datetime


def put_case(connection: sa.Connection, old: Case | None, new: Case) -> Case:
    """Stores the case's new state and, if it is or was a precedent, notes that its copies need a look."""
    withdrawn = old and old.review_id and not new.review_id  # Its own post is then a copy like any other.
    if new.fingerprint and (new.settles or (old and old.settles) or withdrawn):
        note(connection, new.policy, new.fingerprint)
    return cases.put(connection, new)


def any_due(connection: sa.Connection) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_row.not_before <= datetime.now(UTC)))))


def lease(connection: sa.Connection) -> Change | None:
    now = datetime.now(UTC)
    due = sa.select(_row.policy, _row.fingerprint, _row.changed_at).where(_row.not_before <= now)
    if not (
        row := connection.execute(due.order_by(_row.not_before).limit(1).with_for_update(skip_locked=True)).first()
    ):
        return None
    change = Change(row.policy, row.fingerprint, row.changed_at, now)
    connection.execute(sa.update(tables.unsettled).where(_same(change)).values(not_before=now + _LEASE))
    return change


def finish(connection: sa.Connection, change: Change, reissued: bool) -> None:
    again = change.changed_at + _SECOND_LOOK
    step = (
        sa.delete(tables.unsettled)
        if change.taken_at >= again
        else sa.update(tables.unsettled).values(not_before=again)
    )
    if not connection.execute(step.where(_same(change))).rowcount and reissued:
        # It changed meanwhile, so those verdicts may be out of date.
        note(connection, change.policy, change.fingerprint)


def note(connection: sa.Connection, policy: str, fingerprint: str) -> None:
    now = dict.fromkeys(("changed_at", "not_before"), datetime.now(UTC))
    row = upsert(connection, tables.unsettled).values(policy=policy, fingerprint=fingerprint, **now)
    connection.execute(row.on_conflict_do_update(index_elements=["policy", "fingerprint"], set_=now))


def _same(change: Change) -> sa.ColumnElement[bool]:
    return sa.and_(
        _row.policy == change.policy, _row.fingerprint == change.fingerprint, _row.changed_at == change.changed_at
    )
