"""The whole store as rows of JSON values, and adding such rows to a store that may have its own on the same posts."""

import base64
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from detector.errors import BadInput
from detector.holds import DISPUTED
from detector.store import contents, revisions, scrub, tables, tombstones
from detector.store.clauses import Condition, as_of, case, verdict
from detector.store.columns import UtcTime
from detector.store.database import chunks, upsert
from detector.store.ledger import read_body
from detector.store.migrations import fill_in_wordings, old_queues, values_0005, values_0009, values_0011, values_0014
from detector.store.revisions import Head

Row = tuple[str, dict[str, Any]]
"""A table's name, and one row's values."""

# Each comes after the tables that it points to.
_CONTENT = (tables.contents, tables.contexts, tables.pictures, tables.vectors)
_POLICIES = (tables.policy_versions, tables.calibrations, tables.guidance, tables.approvals, tables.signatures)
_LEARNING = (tables.scores, tables.refits, tables.watch_terms)
_KNOWLEDGE = (tables.erasures, *_CONTENT, tables.cases, tables.reviews, tables.tasks, *_POLICIES, *_LEARNING)
_UNSENT = (tables.outbox, tables.deliveries)
_LEDGER = (tables.posts, tables.verdicts, tables.citations, tables.watch_hits, *_UNSENT, tables.reports)
_DEPLOYMENT = (tables.users, tables.ledgers)
TABLES = {table.name: table for table in (*_KNOWLEDGE, *_LEDGER, *_DEPLOYMENT)}
_LATER_COLUMNS: dict[str, dict[str, object]] = {
    "cases": dict.fromkeys(["rule", "imported_note", "imported_by", "imported_at", "chance", "stratum"])
    | dict.fromkeys(["chosen_rule", "imported_rule", "retired_at"]),
    "guidance": {"edit_of": None},
    "contents": dict.fromkeys(["speech", "lettering"]),
    "pictures": {"seconds": None},
    "posts": {"to_fetch": None},
    "verdicts": {"holds": "", "shadow": False}
    | dict.fromkeys(["severity", "review_chance", "shortcuts_id", "spot_check"]),
    "outbox": dict.fromkeys(["ledger", "judged_at"]),
    "reviews": {"of_current_edit": True, "teaches": True, "batch": None, "follows": False, "rule": None},
}
"""Those that earlier exports lack, with the values that they then have."""
_Fields = dict[str, Any]
Timeline = tuple[str, str, str]
"""A post's verdicts in one ledger and under one policy, as those three names."""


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
    for table in (tables.reviews, tables.refits):
        connection.execute(sa.delete(table))


@dataclass
class Merged:
    added: Counter[str] = field(default_factory=Counter)
    """Each table's count of new rows."""
    shared_posts: set[str] = field(default_factory=set)
    """Posts that the store knew, and on which the export had more."""
    timelines: dict[Timeline, bool] = field(default_factory=dict)
    """Those of such posts that grew, and whether the export's verdicts had to be numbered anew."""
    was_empty: bool = True


def merge(connection: sa.Connection, theirs: Head, parsed: Iterable[Row], version: int) -> Merged:
    """Adds the rows that the store lacks. `version` is that of the export's format."""
    ours = revisions.lock(connection)
    if ours.encoders and theirs.encoders not in (None, ours.encoders):
        raise BadInput(
            f"the export's vectors come from {theirs.encoders}, the store's from {ours.encoders}: "
            "restore into an empty store, then run `patmd kb reindex`"
        )
    merger = _Merger(connection, ours.revision)
    for name, rows in groupby(parsed, key=lambda row: row[0]):
        merger.add(TABLES[name], (fields for _, fields in rows))
    added = merger.merged.added
    if added["cases"] or added["calibrations"] or added["approvals"] or added["watch_terms"]:
        moved = {"revision": ours.revision + theirs.revision, "encoders": theirs.encoders or ours.encoders}
        connection.execute(sa.update(tables.head).values(moved))
    revisions.raise_seq_floor(connection, theirs.seq_floor)
    if version < 4:
        values_0005.upgrade(connection)
    if version < 5:
        contents.fingerprint_anew(connection)
    contents.match_cases_to_vectors(connection)
    values_0009.upgrade(connection)
    if version < 7:
        values_0011.upgrade(connection)
        values_0014.upgrade(connection)
    fill_in_wordings(connection)
    if connection.scalar(sa.select(sa.exists().select_from(tables.erasures))):
        again = _erase_again(connection)
        added.subtract({"verdicts": again.verdicts, "reviews": again.reviews, "cases": again.cases})
        added["contents"] -= contents.drop_unused(connection, merger.hashes)
    return merger.merged


def precedents_with_copies(connection: sa.Connection) -> list[tuple[str, str]]:
    """The fingerprint and policy of each precedent that has a verdict on another post with the same content."""
    stored = tables.contents.c
    copy = sa.exists().where(stored.fingerprint == case.fingerprint, verdict.content_hash == stored.hash)
    copy = copy.where(verdict.policy == case.policy, verdict.post_id != case.post_id)
    query = sa.select(case.fingerprint, case.policy).distinct().where(as_of(None), case.precedent, copy)
    return [(row.fingerprint, row.policy) for row in connection.execute(query)]


class _Merger:
    def __init__(self, connection: sa.Connection, revision: int) -> None:
        self._connection, self._revision = connection, revision
        self._known_posts = set(connection.scalars(sa.select(tables.posts.c.post_id).union(sa.select(case.post_id))))
        self._revised = set(connection.scalars(sa.select(case.id).where(as_of(None))))
        for table in (tables.calibrations, tables.approvals):
            self._revised |= set(connection.scalars(sa.select(table.c.id)))
        self.merged, self.hashes = Merged(was_empty=not self._known_posts), list[str]()

    def add(self, table: sa.Table, rows: Iterable[_Fields]) -> None:
        if table is tables.erasures:
            for row in rows:
                tombstones.add(self._connection, row["subject"], row["erased_at"])
            return
        if table is tables.verdicts:
            rows = self._numbered(rows)
        before = self._count(table)
        for chunk in chunks(rows, 50 if table is tables.pictures else 1000):
            if prepared := self._prepared(table, chunk):
                self._connection.execute(upsert(self._connection, table).on_conflict_do_nothing(), prepared)
        self.merged.added[table.name] += self._count(table) - before

    def _count(self, table: sa.Table) -> int:
        return self._connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0

    def _prepared(self, table: sa.Table, rows: list[_Fields]) -> list[_Fields]:
        if "revision" in table.c:
            rows = [self._shifted(table, row) for row in rows if row["id"] not in self._revised]
        elif table is tables.contents:
            self.hashes += [row["hash"] for row in rows]
        elif table is tables.reviews:
            rows = self._lacking(table, rows)
        elif table is tables.refits:
            rows = [row | {"up_to": row["up_to"] + self._revision} for row in rows]
        if table is tables.cases or table is tables.reviews:
            self.merged.shared_posts |= {row["post_id"] for row in rows} & self._known_posts
        return rows

    def _lacking(self, table: sa.Table, rows: list[_Fields]) -> list[_Fields]:
        query = sa.select(table.c.id).where(table.c.id.in_([row["id"] for row in rows]))
        present = set(self._connection.scalars(query))
        return [row for row in rows if row["id"] not in present]

    def _shifted(self, table: sa.Table, row: _Fields) -> _Fields:
        """The export's revisions follow the store's."""
        row |= {column: row[column] + self._revision for column in ("revision", "until") if row.get(column)}
        if table is tables.calibrations and "fitted_at_revision" in (row["body"] or ()):
            row["body"]["fitted_at_revision"] += self._revision
        return row

    def _numbered(self, rows: Iterable[_Fields]) -> Iterable[_Fields]:
        """Where a `seq` is taken, the export's verdicts on that post follow the store's."""
        timelines: dict[Timeline, list[_Fields]] = defaultdict(list)
        for chunk in chunks(rows, 1000):
            yield from (row for row in chunk if row["post_id"] not in self._known_posts)
            for row in self._lacking(tables.verdicts, [row for row in chunk if row["post_id"] in self._known_posts]):
                timelines[row["post_id"], row["ledger"], row["policy"]].append(row)
        for timeline, theirs in timelines.items():
            taken = set(self._connection.scalars(sa.select(verdict.seq).where(_on(*timeline))))
            self.merged.shared_posts.add(timeline[0])
            self.merged.timelines[timeline] = collides = any(row["seq"] in taken for row in theirs)
            for row in theirs:
                if collides:
                    row["seq"] += max(taken)
                    row["body"] = read_body(row["body"]).model_copy(update={"seq": row["seq"]}).to_json()
                yield row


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


def _on(post_id: str, ledger: str, policy: str) -> Condition:
    return sa.and_(verdict.post_id == post_id, verdict.ledger == ledger, verdict.policy == policy)


def _erase_again(connection: sa.Connection) -> scrub.Erased:
    """The marks are hashes, so every stored post is tried against them."""
    marks = {row.subject: row.erased_at for row in connection.execute(sa.select(tables.erasures))}
    task, link = tables.tasks.c, tables.contexts.c
    known = [
        sa.select(tables.posts.c.post_id, tables.posts.c.author, tables.posts.c.seen_at),
        sa.select(case.post_id, case.author, case.changed_at),
        sa.select(tables.reviews.c.post_id, sa.null(), tables.reviews.c.reviewed_at),
        sa.select(task.post_id, sa.null(), task.added_at).where(task.post_id.is_not(None)),
        sa.select(link.post_id, sa.null(), sa.null()).where(link.post_id.is_not(None)),
    ]
    found, erased = set(), scrub.Erased()
    for query in known:
        for post_id, author, time in connection.execute(query):
            by_author = marks.get(tombstones.of_author(author)) if author else None
            if tombstones.of_post(post_id) in marks or (by_author and time <= by_author):
                found.add(post_id)
    for chunk in chunks(sorted(found)):
        scrub.posts(connection, chunk, erased)
    while scrub.blank_citations(connection, erased):
        pass
    return erased
