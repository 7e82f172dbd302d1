"""Each policy's calibrations, as JSON under their revisions. One without an `id` records a turning off."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from detector.store import revisions, tables

_row = tables.calibrations.c


def latest(connection: sa.Connection, policy: str, revision: int) -> int | None:
    """The revision of the last change by then."""
    query = sa.select(sa.func.max(_row.revision)).where(_row.policy == policy, _row.revision <= revision)
    return connection.scalars(query).first()


def newest_first(connection: sa.Connection, policy: str, revision: int | None) -> Iterator[dict[str, Any]]:
    """Those stored up to that revision. Each is read when it is reached, as it lists thousands of cases."""
    stored = sa.select(_row.revision).where(_row.policy == policy, _row.revision <= (revision or 0))
    for each in connection.scalars(stored.order_by(_row.revision.desc())).all():
        yield connection.execute(sa.select(_row.body).where(_row.revision == each)).scalar_one()


def put(connection: sa.Connection, policy: str, name: str, body: dict[str, Any]) -> int:
    """Stores it under the next revision, and returns that. Only `kb_sync` calls it."""
    revision = revisions.take_next(connection)
    row = {"revision": revision, "changed_at": datetime.now(UTC), "id": name, "policy": policy, "body": body}
    connection.execute(sa.insert(tables.calibrations), row)
    return revision
