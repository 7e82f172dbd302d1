"""Waiting for the transactions that are adding verdicts. On PostgreSQL nobody else sees their rows until they end."""

import asyncio
import time

import sqlalchemy as sa

from detector.errors import Unavailable
from detector.store.database import Database

_KEY = {"classid": 0x7061746D, "objid": 1}
_LONGEST_WAIT = 90
_HOLDERS = sa.text(
    "SELECT virtualtransaction FROM pg_locks JOIN pg_database ON pg_database.oid = database"
    " WHERE locktype = 'advisory' AND classid = :classid AND objid = :objid AND datname = current_database()"
).bindparams(**_KEY)


def announce(connection: sa.Connection) -> None:
    """Call it before reading what a verdict depends on. The lock is only a sign: it never makes anyone wait."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(*_KEY.values())))


async def outwait(database: Database) -> None:
    """Afterwards each verdict is either visible, or will take in all that was committed before. Raises Unavailable."""
    if database.is_sqlite:  # It has one writer at a time.
        return
    deadline, running = time.monotonic() + _LONGEST_WAIT, await database.read(_running)
    while running:
        if time.monotonic() > deadline:
            raise Unavailable(f"a worker's transaction hasn't ended in {_LONGEST_WAIT} s: see pg_stat_activity")
        await asyncio.sleep(0.05)
        running &= await database.read(_running)


def _running(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(_HOLDERS))
