"""Cases as people list, search and count them."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from detector.messages import PATTERN_KINDS, Label, Message, PatternKind, TreePath
from detector.store import contents, revisions, tables, tasks
from detector.store.cases import Case, select, with_ids
from detector.store.clauses import Condition, as_of
from detector.store.clauses import case as column

ShownStatus = Literal["active", "held", "retired"]
"""As people see it: an active case whose pattern waits for approval is `held`."""


@dataclass(frozen=True)
class CaseFilter:
    """An empty field chooses all."""

    policy: str | None = None
    label: Label | None = None
    status: ShownStatus | None = None
    with_pattern: bool = False


class CaseSummary(Message):
    """A case as people see it."""

    id: str
    post_id: str
    policy: str
    policy_version: str
    label: Label
    text: str
    pictures: int
    thumbnail: str | None
    """The HTTP route of the first."""
    pattern: str | None
    kind: PatternKind | None
    tree: list[TreePath]
    written_by: str | None
    status: ShownStatus
    tried: int | None = None
    fixed: int | None = None
    broken: int | None = None
    uses: int
    precedent: bool
    origin: Literal["import", "review"]
    rule: str | None
    note: str | None
    revision: int
    changed_at: datetime


class CaseCounts(Message):
    cases: int
    harmful: int
    benign: int
    patterns: int
    awaiting_pattern: int
    held: int
    reviewed: int
    retired: int


class KnowledgeCounts(CaseCounts):
    """Of all policies together, and of each."""

    revision: int
    encoders: str | None
    waiting_reviews: int
    policies: dict[str, CaseCounts]


def summaries(connection: sa.Connection, found: list[Case]) -> list[CaseSummary]:
    texts = contents.texts(connection, {case.content_hash for case in found})
    cited = tables.citations.c.case_id
    counted = sa.select(cited, sa.func.count()).where(cited.in_({case.id for case in found})).group_by(cited)
    uses = {row[0]: row[1] for row in connection.execute(counted)}
    return [_summary(case, texts.get(case.content_hash, ""), uses.get(case.id, 0)) for case in found]


def listing(connection: sa.Connection, wanted: CaseFilter, after: int, limit: int) -> list[CaseSummary]:
    """The next cases after a revision."""
    return summaries(connection, select(connection, _matching(wanted), column.revision > after, limit=limit))


def search(
    connection: sa.Connection, wanted: CaseFilter, words: str, before: int | None, limit: int
) -> list[CaseSummary]:
    """The newest cases before a revision that have each word in their pattern or text, or as an id."""
    stored = tables.contents.c
    query = sa.select(column.id).join(tables.contents, stored.hash == column.content_hash).where(_matching(wanted))
    for word in words.split():
        within = (text.regexp_match(_in_any_case(word)) for text in (column.pattern, stored.text))
        is_case_id = column.id == word if word.isalnum() else sa.false()
        query = query.where(sa.or_(*within, column.post_id == word, is_case_id))
    if before is not None:
        query = query.where(column.revision < before)
    ids = connection.scalars(query.order_by(column.revision.desc()).limit(limit)).all()
    return summaries(connection, with_ids(connection, ids, None)[::-1])


def stats(connection: sa.Connection) -> KnowledgeCounts:
    is_active = column.status == "active"
    counted = {
        "cases": is_active,
        "harmful": is_active & (column.label == "harmful"),
        "benign": is_active & (column.label == "benign"),
        "patterns": is_active & column.pattern.is_not(None),
        "awaiting_pattern": is_active & column.pattern.is_(None) & column.wants_pattern,
        "held": is_active & column.held,
        "reviewed": is_active & column.review_id.is_not(None),
        "retired": column.status == "retired",
    }
    query = sa.select(column.policy, *(sa.func.count().filter(condition) for condition in counted.values()))
    rows = connection.execute(query.where(as_of(None)).group_by(column.policy).order_by(column.policy))
    policies = {policy: CaseCounts(**dict(zip(counted, counts, strict=True))) for policy, *counts in rows}
    totals = {name: sum(getattr(own, name) for own in policies.values()) for name in counted}
    head, early = revisions.head(connection), tasks.count(connection, "review")
    return KnowledgeCounts(
        **totals, revision=head.revision, encoders=head.encoders, waiting_reviews=early, policies=policies
    )


def _in_any_case(word: str) -> str:
    """A regular expression, as SQLite, and PostgreSQL in the C locale, know the letter cases of ASCII alone."""

    def spellings(letter: str) -> str:
        forms = {letter, letter.lower(), letter.upper(), letter.upper().lower()}
        return "|".join(map(re.escape, sorted(forms | {"ς"} if "σ" in forms else forms)))

    return "".join(f"(?:{spellings(letter)})" for letter in word)


def _matching(wanted: CaseFilter) -> Condition:
    status = sa.case((column.held & (column.status == "active"), "held"), else_=column.status)
    pairs = ((column.policy, wanted.policy), (column.label, wanted.label), (status, wanted.status))
    has_pattern = column.pattern.is_not(None) if wanted.with_pattern else sa.true()
    equal = (stored == value for stored, value in pairs if value)
    return sa.and_(as_of(None), column.status != "erased", has_pattern, *equal)


def _summary(case: Case, text: str, uses: int) -> CaseSummary:
    shown = {
        "text": text,
        "thumbnail": contents.picture_route(case.content_hash) if case.pictures else None,
        "uses": uses,
        "kind": PATTERN_KINDS[case.label] if case.pattern else None,
        "status": "held" if case.held and case.status == "active" else case.status,
        "origin": "import" if case.imported_label and not case.review_id else "review",
        "rule": case.broken_rule,
        "note": case.note or case.imported_note,
    }
    return CaseSummary.model_validate(vars(case) | (case.checked or {}) | shown)
