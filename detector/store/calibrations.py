"""Each policy's calibrations, as JSON under their revisions.

A record without an `id` says that they were `turned_off` for a version of the policy, or that one was `withdrawn`.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from detector.store import revisions, tables

_row = tables.calibrations.c


def latest(connection: sa.Connection, policy: str, revision: int) -> int | None:
    """The revision of the last change by then to the calibrations, or to the guidance that they depend on."""
    lasts = (
        connection.scalar(sa.select(sa.func.max(row.revision)).where(row.policy == policy, row.revision <= revision))
        for row in (_row, tables.approvals.c)
    )
    return max(filter(None, lasts), default=None)


def newest_first(connection: sa.Connection, policy: str, revision: int | None) -> Iterator[dict[str, Any]]:
    """Those that stood at that revision. Each is read when it is reached, as it lists thousands of cases."""
    stored = sa.select(_row.revision, _row.id).where(_row.policy == policy, _row.revision <= (revision or 0))
    withdrawn = set()
    for each in connection.execute(stored.order_by(_row.revision.desc())).all():
        if each.id in withdrawn:
            continue
        body = connection.execute(sa.select(_row.body).where(_row.revision == each.revision)).scalar_one()
        if "withdrawn" in body:
            withdrawn.add(body["withdrawn"])
        else:
            yield body


def turned_off_at(connection: sa.Connection, policy: str) -> int | None:
    """The revision of the last change, if that turned them off, for whichever version."""
    query = sa.select(_row.revision, _row.body).where(_row.policy == policy).order_by(_row.revision.desc())
    last = connection.execute(query.limit(1)).first()
    return last.revision if last and not last.body.keys() & {"id", "withdrawn"} else None


def put(connection: sa.Connection, policy: str, name: str, body: dict[str, Any]) -> int:
    """Stores it under the next revision, and returns that. Only `kb_sync` calls it."""
    revision = revisions.take_next(connection)
    row = {"revision": revision, "changed_at": datetime.now(UTC), "id": name, "policy": policy, "body": body}
    connection.execute(sa.insert(tables.calibrations), row)
    return revision
