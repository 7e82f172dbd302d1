"""What the ledger has on one post or one author, for people who look them up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from detector.errors import NotFound
from detector.messages import BY_STRICTNESS, Action, Message, Problem, Verdict
from detector.store import clauses, contents, tables
from detector.store.clauses import Condition, case, content, post, verdict
from detector.store.ledger import Ledger
from detector.waiting import CardKind

_POSTS_SEARCHED = 1000
_OPENING = 200
_report, _waiting = tables.reports.c, tables.waiting.c


@dataclass(frozen=True)
class StoredVerdict:
    """One whose body has yet to be read, and may be damaged."""

    body: bytes
    by_columns: Verdict
    """As far as the other columns tell."""


class StoredReport(Message):
    post_id: str
    kind: Literal["report", "escalation"]
    reporter: str
    reason: str | None
    reported_at: datetime


class PostSummary(Message):
    """A post by its strictest present verdict."""

    id: str
    author: str | None
    deleted: bool
    opening: str
    thumbnail: str | None
    """The route of its first picture."""
    policy: str
    action: Action
    decided_by: str
    judged_at: datetime


class SomePosts(Message):
    """How many there are, and the first few."""

    total: int
    posts: list[PostSummary]


class AuthorPage(Message):
    author: str
    removals: int
    posts: list[PostSummary]
    next: datetime | None
    """The next page's `before`."""


def verdicts(connection: sa.Connection, ledger: str, post_id: str) -> list[StoredVerdict]:
    """The oldest first."""
    return _verdicts(connection, verdict.post_id == post_id, verdict.ledger == ledger)


def verdicts_with_ids(connection: sa.Connection, ids: Sequence[str]) -> list[StoredVerdict]:
    """In the order of the ids."""
    return sorted(_verdicts(connection, verdict.id.in_(ids)), key=lambda each: ids.index(each.by_columns.id))


def reports(connection: sa.Connection, ledger: str, post_id: str, limit: int) -> list[StoredReport]:
    """The escalations, then the newest reports."""
    return _reports(connection, ledger, _report.post_id == post_id, limit)


def reports_on_card(connection: sa.Connection, ledger: str, key: str, limit: int) -> list[StoredReport]:
    """The same, of the card's posts that were reported or wait for a lead."""
    asked = (_waiting.reports > 0) | (_waiting.lane == int(CardKind.ESCALATED))
    posts = sa.select(_waiting.post_id).where(_waiting.card == key, _waiting.ledger == ledger, asked)
    return _reports(connection, ledger, _report.post_id.in_(posts), limit)


def copies(connection: sa.Connection, book: Ledger, post_id: str, content_hash: str | None, limit: int) -> SomePosts:
    """The identical posts, and those that have their verdict from it."""
    fingerprint = connection.scalar(sa.select(content.fingerprint).where(content.hash == content_hash))
    identical = verdict.content_hash.in_(sa.select(content.hash).where(content.fingerprint == fingerprint))
    own_cases = sa.select(case.id).where(case.post_id == post_id)
    citing = sa.select(tables.citations.c.verdict_id).where(tables.citations.c.case_id.in_(own_cases))
    others = sa.select(verdict.post_id).where(clauses.live(book.name), clauses.is_latest(), verdict.post_id != post_id)
    ids = others.where(identical).union(others.where(verdict.id.in_(citing), verdict.decided_by == "precedent"))
    total = connection.scalar(sa.select(sa.func.count()).select_from(ids.subquery())) or 0
    shown = list(connection.scalars(ids.order_by("post_id").limit(limit)))
    return SomePosts(total=total, posts=summaries(connection, book, shown))


def by_author(connection: sa.Connection, book: Ledger, author: str, before: datetime | None, limit: int) -> AuthorPage:
    """The post that changed last comes first. Raises NotFound if the ledger has none at all."""
    query = sa.select(post.post_id, post.seen_at).where(post.author == author, post.ledger == book.name)
    query = query.where(post.seen_at < before) if before else query
    rows = connection.execute(query.order_by(post.seen_at.desc()).limit(limit)).all()
    if not (rows or before):
        raise NotFound(f"the ledger has no post by {author[:100]!r}: they may have expired or been erased")
    ids, following = [row.post_id for row in rows], None
    if len(rows) == limit:  # Posts that were stored together share a time, so a page takes them all.
        following = rows[-1].seen_at
        ids += [each for each in connection.scalars(query.where(post.seen_at == following)) if each not in ids]
    removed = removals(connection, book, author, limit=0).total
    return AuthorPage(author=author, removals=removed, posts=summaries(connection, book, ids), next=following)


def removals(connection: sa.Connection, book: Ledger, author: str | None, limit: int, but: str = "") -> SomePosts:
    """Those of the author's latest posts that are blocked, the last first."""
    if author is None:
        return SomePosts(total=0, posts=[])
    recent = sa.select(post.post_id).where(post.author == author, post.ledger == book.name, post.post_id != but)
    recent = recent.order_by(post.seen_at.desc()).limit(_POSTS_SEARCHED)
    blocked = sa.select(verdict.post_id).where(verdict.post_id.in_(recent), verdict.ledger == book.name)
    blocked = blocked.where(verdict.action == "block", ~verdict.shadow, clauses.is_latest()).group_by(verdict.post_id)
    ids = list(connection.scalars(blocked.order_by(sa.func.max(verdict.judged_at).desc())))
    return SomePosts(total=len(ids), posts=summaries(connection, book, ids[:limit]))


def _verdicts(connection: sa.Connection, *which: Condition) -> list[StoredVerdict]:
    found = []
    for row in connection.execute(sa.select(tables.verdicts).where(*which).order_by(verdict.judged_at, verdict.seq)):
        columns = row._asdict() | {"holds": [Problem(code=code, message="") for code in row.holds.split()]}
        found.append(StoredVerdict(row.body, Verdict(**columns, policy_version="", rationale="", kb_revision=0)))
    return found


def _reports(connection: sa.Connection, ledger: str, which: Condition, limit: int) -> list[StoredReport]:
    query = sa.select(tables.reports).where(_report.ledger == ledger, which)
    rows = connection.execute(query.order_by(_report.kind, _report.reported_at.desc()).limit(limit))
    return [StoredReport(**row) for row in rows.mappings()]


def summaries(
    connection: sa.Connection, book: Ledger, post_ids: list[str], verdict_ids: Sequence[str] = ()
) -> list[PostSummary]:
    """With `verdict_ids`, only those count."""
    if not post_ids:
        return []
    query = sa.select(*verdict["post_id", "policy", "action", "decided_by", "judged_at", "content_hash", "shadow"])
    query = query.where(verdict.post_id.in_(post_ids), verdict.ledger == book.name, clauses.is_latest())
    query = query.where(verdict.id.in_(verdict_ids)) if verdict_ids else query
    latest = defaultdict(list)
    for row in connection.execute(query):
        latest[row.post_id].append(row)
    own = (latest[key] for key in post_ids if key in latest)
    rows = [max(each, key=lambda row: (not row.shadow, BY_STRICTNESS.index(row.action))) for each in own]
    texts = contents.texts(connection, {row.content_hash for row in rows})
    pictured = contents.with_pictures(connection, {row.content_hash for row in rows})
    states = book.states(connection, post_ids)
    found = []
    for row in rows:
        opening = texts.get(row.content_hash, "")[:_OPENING]
        thumbnail = contents.picture_route(row.content_hash) if row.content_hash in pictured else None
        fields = vars(states[row.post_id]) | row._asdict()
        found.append(PostSummary(id=row.post_id, opening=opening, thumbnail=thumbnail, **fields))
    return found
