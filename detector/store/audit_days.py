"""How many verdicts could be audited each day, and how many were. A worker adds to a row of its own, so none waits."""

from datetime import date
from typing import NamedTuple

import sqlalchemy as sa

from detector.store import tables
from detector.store.database import insert_or_update

_row = tables.audit_days.c


class Day(NamedTuple):
    verdicts: int = 0
    risk: float = 0.0
    """The sum of theirs."""
    drawn: int = 0

    def less(self, earlier: "Day") -> "Day":
        return Day(self.verdicts - earlier.verdicts, self.risk - earlier.risk, self.drawn - earlier.drawn)


# Built once, as every batch of verdicts runs it.
_SUMS = (
    sa.select(_row.day, *(sa.func.sum(_row[name]) for name in Day._fields))
    .where(_row.ledger == sa.bindparam("book"), _row.day >= sa.bindparam("first"))
    .group_by(_row.day)
)


def since(connection: sa.Connection, ledger: str, first: date) -> dict[date, Day]:
    rows = connection.execute(_SUMS, {"book": ledger, "first": first})
    return {day: Day(int(verdicts), risk, int(drawn)) for day, verdicts, risk, drawn in rows}


def add(connection: sa.Connection, ledger: str, day: date, worker: str, more: Day) -> None:
    sums = {name: _row[name] + value for name, value in more._asdict().items()}
    row = {"ledger": ledger, "day": day, "worker": worker, **more._asdict()}
    connection.execute(insert_or_update(connection, tables.audit_days, sums), row)
