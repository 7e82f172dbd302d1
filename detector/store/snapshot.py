"""The whole store as rows of JSON values. `merge.py` takes them in again."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from detector.decision import DISPUTED
from detector.store import revisions, tables
from detector.store.clauses import case
from detector.store.columns import UtcTime
from detector.store.migrations import old_queues
from detector.store.revisions import Head

Row = tuple[str, dict[str, Any]]
"""A table's name, and one row's values."""

# Each comes after the tables that it points to.
_CONTENT = (tables.contents, tables.contexts, tables.pictures, tables.vectors)
_POLICIES = (tables.policy_versions, tables.calibrations, tables.guidance, tables.approvals, tables.signatures)
_KNOWLEDGE = (tables.erasures, *_CONTENT, tables.cases, tables.reviews, tables.tasks, *_POLICIES)
_LEDGER = (tables.posts, tables.verdicts, tables.citations, tables.outbox, tables.reports)
_DEPLOYMENT = (tables.users, tables.ledgers)
TABLES = {table.name: table for table in (*_KNOWLEDGE, *_LEDGER, *_DEPLOYMENT)}
_LATER_COLUMNS: dict[str, dict[str, object]] = {
    "cases": dict.fromkeys(["rule", "imported_note", "imported_by", "imported_at"]),
    "contents": dict.fromkeys(["speech", "lettering"]),
    "posts": {"to_fetch": None},
    "verdicts": {"severity": None, "holds": ""},
    "outbox": dict.fromkeys(["ledger", "judged_at"]),
    "reviews": {"of_current_edit": True, "teaches": True},
}
"""Those that earlier exports lack, with the values that they then have."""


def head(connection: sa.Connection, ledger: bool) -> Head:
    """Without the ledger, `seq_floor` covers the verdicts that are left out."""
    found = revisions.head(connection)
    highest = 0 if ledger else connection.scalar(sa.select(sa.func.max(tables.verdicts.c.seq))) or 0
    return replace(found, seq_floor=max(found.seq_floor, highest))


def rows(connection: sa.Connection, ledger: bool) -> Iterator[Row]:
    for table in TABLES.values() if ledger else _KNOWLEDGE:
        query = sa.select(table).order_by(*table.primary_key).execution_options(yield_per=100)
        if not ledger and table in _CONTENT:
            of_cases = sa.select(case.content_hash)
            link = tables.contexts.alias().c
            query = query.where(
                table.c[0].in_(of_cases.union(sa.select(link.shown).where(link.content_hash.in_(of_cases))))
            )
        if not ledger and table is tables.tasks:
            query = query.where(table.c.kind == "pattern")
        for row in connection.execute(query).mappings():
            yield table.name, {str(name): _encoded(value) for name, value in row.items()}


def parse(name: str, fields: dict[str, Any]) -> Row:
    """A row as any release wrote it, in today's shape. Raises KeyError, TypeError or ValueError if it is damaged."""
    if name in old_queues.TABLES:
        name, fields = "tasks", old_queues.as_task(name, fields)
    if name == "verdicts" and (fields["action"], fields["decided_by"]) == ("review", "precedent"):
        fields = {"holds": DISPUTED} | fields
    fields = _LATER_COLUMNS.get(name, {}) | fields
    row = {column: fields[column] for column in _columns(name)}
    for column, decode in _decoders(name).items():
        if row[column] is not None:
            row[column] = decode(row[column])
    return name, row


def rewind(connection: sa.Connection, revision: int) -> None:
    """Takes a scratch copy back to that revision. It drops the reviews, as one could outrank a label fed back."""
    connection.execute(sa.delete(tables.cases).where(case.revision > revision))
    connection.execute(sa.update(tables.cases).where(case.until > revision).values(until=None))
    for table in (tables.calibrations, tables.approvals, tables.signatures):
        connection.execute(sa.delete(table).where(table.c.revision > revision))
    connection.execute(sa.delete(tables.reviews))


def _encoded(value: Any) -> Any:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


@cache
def _columns(name: str) -> list[str]:
    return [str(column.name) for column in TABLES[name].c]


@cache
def _decoders(name: str) -> dict[str, Callable[[Any], Any]]:
    """For each of the table's columns whose JSON value isn't the stored one, what turns it into that."""
    by_type: dict[type, Callable[[Any], Any]] = {
        sa.LargeBinary: partial(base64.b64decode, validate=True),
        UtcTime: datetime.fromisoformat,
    }
    return {str(column.name): by_type[type(column.type)] for column in TABLES[name].c if type(column.type) in by_type}
