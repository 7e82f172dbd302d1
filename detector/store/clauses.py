"""The conditions that the store's queries share. Nothing outside the store may import this."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from detector.store import tables

Condition = sa.ColumnElement[bool]
case, verdict, post, content = tables.cases.c, tables.verdicts.c, tables.posts.c, tables.contents.c

ERASED = "(erased)"
"""In place of a reply's analysis or note, and as the writer of the pattern that its case has lost."""


def as_of(revision: int | None) -> Condition:
    """The states of cases that were current at that revision. None means now."""
    if revision is None:
        return _Usually(case.until.is_(None))
    return sa.and_(case.revision <= revision, sa.or_(case.until.is_(None), case.until > revision))


def in_use(policy: str, revision: int | None) -> Condition:
    return sa.and_(_Usually(case.policy == policy), as_of(revision), case.status == "active")


def guides(policy: str, revision: int | None) -> Condition:
    """The cases whose patterns may be shown to the judge."""
    return sa.and_(in_use(policy, revision), case.pattern.is_not(None), ~case.held)


def teaches() -> Condition:
    """As `Case.teaches`, among active cases."""
    imported = sa.case((case.label == case.imported_label, case.imported_note))
    remark = sa.func.coalesce(sa.func.nullif(case.note, ""), imported, "")
    return sa.and_(case.pattern.is_not(None), ~case.held) | remark.not_in(["", ERASED])


def is_correction() -> Condition:
    """As `Case.is_correction`."""
    return sa.and_(case.review_id.is_not(None), case.wants_pattern | (case.note != ""))


def live(ledger: str) -> Condition:
    """That ledger's verdicts on posts that aren't deleted."""
    return sa.and_(verdict.ledger == ledger, ~is_deleted())


def is_deleted() -> Condition:
    return sa.exists().where(post.post_id == verdict.post_id, post.ledger == verdict.ledger, post.deleted)


def is_latest() -> Condition:
    later = tables.verdicts.alias().c
    same = (later.post_id == verdict.post_id, later.ledger == verdict.ledger, later.policy == verdict.policy)
    return ~sa.exists().where(*same, later.seq > verdict.seq)


def has_hold(code: str) -> Condition:
    return (" " + verdict.holds + " ").contains(f" {code} ", autoescape=True)


def reviewed_as() -> Condition:
    """Joins a verdict to the case that holds a moderator's decision on the same edit."""
    same = (case.post_id == verdict.post_id, case.policy == verdict.policy, case.content_hash == verdict.content_hash)
    return sa.and_(*same, as_of(None), case.review_id.is_not(None))


def is_unreviewed() -> Condition:
    return ~sa.exists().where(reviewed_as())


class _Usually(FunctionElement[bool]):
    """A condition that most rows meet. Unless told, SQLite takes any equality for a rare one, and uses its index."""

    inherit_cache = True


@compiles(_Usually)
def _as_it_is(element: _Usually, compiler: SQLCompiler, **options: Any) -> str:
    return f"({compiler.process(element.clauses, **options)})"


@compiles(_Usually, "sqlite")
def _hinted(element: _Usually, compiler: SQLCompiler, **options: Any) -> str:
    return f"likely({compiler.process(element.clauses, **options)})"
