"""Counting the workers that died with a record in hand, so that one which kills them all can be found."""

from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from detector.store import tables
from detector.store.database import chunks, rows_among, upsert

ALONE_AFTER = 2
"""After this many crashes a record is worked on alone, so that the next crash is surely its own."""
GIVE_UP_AFTER = 4

_attempt = tables.attempts.c


def count(connection: sa.Connection, ledger: str, record_ids: Sequence[str]) -> dict[str, int]:
    query = sa.select(_attempt.record_id, _attempt["count"]).where(_attempt.ledger == ledger)
    return dict.fromkeys(record_ids, 0) | dict(rows_among(connection, query, _attempt.record_id, record_ids))


def begin(connection: sa.Connection, ledger: str, crashes: dict[str, int]) -> None:
    """Counts one more crash for each, in advance. `end` takes it back."""
    row = upsert(connection, tables.attempts)
    now = datetime.now(UTC)
    connection.execute(
        row.on_conflict_do_update(index_elements=["record_id", "ledger"], set_={"count": row.excluded["count"]}),
        [{"record_id": key, "ledger": ledger, "count": crashes[key] + 1, "started_at": now} for key in sorted(crashes)],
    )


def end(connection: sa.Connection, ledger: str, record_ids: Sequence[str]) -> None:
    for chunk in chunks(record_ids):
        connection.execute(sa.delete(tables.attempts).where(_attempt.ledger == ledger, _attempt.record_id.in_(chunk)))
