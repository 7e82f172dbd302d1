"""Every version of each policy that has been in use, so that its wording outlives its file."""

from collections.abc import Iterable
from datetime import UTC, datetime

import sqlalchemy as sa

from detector import jsontext
from detector.content import digest
from detector.policies import Policy
from detector.store import tables
from detector.store.database import upsert

_row = tables.policy_versions.c


def remember(connection: sa.Connection, policies: Iterable[Policy]) -> bool:
    """Returns whether any was new."""
    added: list[str] = []
    for policy in policies:
        body = policy.model_dump(exclude_defaults=True)
        row = {"id": digest(jsontext.dumps(body)), "policy": policy.name, "first_seen": datetime.now(UTC), "body": body}
        insert = upsert(connection, tables.policy_versions).values(row).on_conflict_do_nothing()
        added += connection.scalars(insert.returning(_row.id))
    return bool(added)


def history(connection: sa.Connection, name: str | None = None) -> list[tuple[Policy, datetime]]:
    """The versions of that policy, or of all, each with when it was first seen. The oldest come first."""
    query = sa.select(_row.body, _row.first_seen).order_by(_row.first_seen)
    rows = connection.execute(query.where(_row.policy == name) if name else query)
    return [(Policy.model_validate(row.body), row.first_seen) for row in rows]
