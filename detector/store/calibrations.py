"""Each policy's calibrations, as JSON under their revisions. An empty one means that it was turned off."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from detector.store import revisions, tables

_row = tables.calibrations.c


def latest(connection: sa.Connection, policy: str, revision: int) -> int | None:
    """The revision of the one that was in force then."""
    found: int | None = connection.scalar(
        sa.select(sa.func.max(_row.revision)).where(_row.policy == policy, _row.revision <= revision)
    )
    return found


def body(connection: sa.Connection, revision: int | None) -> dict[str, Any]:
    return connection.scalar(sa.select(_row.body).where(_row.revision == revision)) or {}


def put(connection: sa.Connection, policy: str, name: str, body: dict[str, Any]) -> int:
    """Stores it under the next revision, and returns that. Only `kb_sync` calls it."""
    revision = revisions.take_next(connection)
    row = {"revision": revision, "changed_at": datetime.now(UTC), "id": name, "policy": policy, "body": body}
    connection.execute(sa.insert(tables.calibrations), row)
    return revision
