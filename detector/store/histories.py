"""All that the store has on one post, or on one author."""

from collections import defaultdict
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from detector.errors import NotFound
from detector.messages import BY_STRICTNESS
from detector.store import cases, clauses, contents, queue, reviews, tables
from detector.store.clauses import case, content, verdict
from detector.store.clauses import post as known
from detector.store.ledger import Ledger

_COPIES_SHOWN, _POSTS_SEARCHED, _OPENING = 50, 1000, 200


def post(connection: sa.Connection, book: Ledger, post_id: str) -> dict[str, Any]:
    """Once its verdicts have expired, a reviewed post still has its content and reviews."""
    stored = sa.select(tables.verdicts).where(verdict.post_id == post_id, verdict.ledger == book.name)
    verdicts = [queue.sendable(row) for row in connection.execute(stored.order_by(verdict.judged_at, verdict.seq))]
    own = cases.of_posts(connection, [post_id])
    if not (verdicts or own):
        raise NotFound(f"the ledger has no post {post_id[:100]!r}: it may have expired or been erased")
    state, standing = book.states(connection, [post_id])[post_id], {each.review_id: each for each in own}
    edits = {each.id: each.content_hash for each in own}
    content_hash = verdicts[-1]["content_hash"] if verdicts else own[-1].content_hash
    cited = {each["id"]: each for each in verdicts if each["precedent_case_id"]}
    precedents = {
        key: reviews.behind(connection, each["precedent_case_id"], each["kb_revision"]) for key, each in cited.items()
    }
    return {
        "id": post_id,
        "author": state.author or next((each.author for each in own), None),
        "deleted": state.deleted,
        "content_hash": content_hash,
        "content": queue.outline(connection, content_hash),
        "verdicts": verdicts,
        "reviews": [
            vars(each) | {"stands": each.id in standing, "content_hash": edits.get(each.case_id)}
            for each in reviews.of_post(connection, post_id)
        ],
        "precedents": {key: vars(review) for key, review in precedents.items() if review},
        "reports": queue.reasons(connection, book.name, tables.reports.c.post_id == post_id),
        "copies": _copies(connection, book, post_id, content_hash),
    }


def _copies(connection: sa.Connection, book: Ledger, post_id: str, content_hash: str | None) -> dict[str, Any]:
    """The identical posts, and those that have their verdict from it."""
    fingerprint = connection.scalar(sa.select(content.fingerprint).where(content.hash == content_hash))
    identical = verdict.content_hash.in_(sa.select(content.hash).where(content.fingerprint == fingerprint))
    own_cases = sa.select(case.id).where(case.post_id == post_id)
    citing = sa.select(tables.citations.c.verdict_id).where(tables.citations.c.case_id.in_(own_cases))
    others = sa.select(verdict.post_id).where(clauses.live(book.name), clauses.is_latest(), verdict.post_id != post_id)
    ids = others.where(identical).union(others.where(verdict.id.in_(citing), verdict.decided_by == "precedent"))
    total = connection.scalar(sa.select(sa.func.count()).select_from(ids.subquery()))
    shown = list(connection.scalars(ids.order_by("post_id").limit(_COPIES_SHOWN)))
    return {"total": total, "posts": _summaries(connection, book, shown)}


def author(connection: sa.Connection, book: Ledger, name: str, before: datetime | None, limit: int) -> dict[str, Any]:
    """The author's posts, the one that changed last first."""
    query = sa.select(known.post_id, known.seen_at).where(known.author == name, known.ledger == book.name)
    query = query.where(known.seen_at < before) if before else query
    rows = connection.execute(query.order_by(known.seen_at.desc()).limit(limit)).all()
    if not (rows or before):
        raise NotFound(f"the ledger has no post by {name[:100]!r}: they may have expired or been erased")
    ids, following = [row.post_id for row in rows], None
    if len(rows) == limit:  # Posts that were stored together share a time, so a page takes them all.
        following = rows[-1].seen_at
        ids += [each for each in connection.scalars(query.where(known.seen_at == following)) if each not in ids]
    removed = removals(connection, book, name)["total"]
    return {"author": name, "removals": removed, "posts": _summaries(connection, book, ids), "next": following}


def removals(connection: sa.Connection, book: Ledger, name: str | None, but: str = "") -> dict[str, Any]:
    """How many of the author's latest posts are blocked, and the last few of those."""
    if name is None:
        return {"total": 0, "posts": []}
    recent = sa.select(known.post_id).where(known.author == name, known.ledger == book.name, known.post_id != but)
    recent = recent.order_by(known.seen_at.desc()).limit(_POSTS_SEARCHED)
    blocked = sa.select(verdict.post_id).where(verdict.post_id.in_(recent), verdict.ledger == book.name)
    blocked = blocked.where(verdict.action == "block", clauses.is_latest()).group_by(verdict.post_id)
    ids = list(connection.scalars(blocked.order_by(sa.func.max(verdict.judged_at).desc())))
    return {"total": len(ids), "posts": _summaries(connection, book, ids[:3])}


def _summaries(connection: sa.Connection, book: Ledger, post_ids: list[str]) -> list[dict[str, Any]]:
    """Each post by its strictest present verdict."""
    if not post_ids:
        return []
    query = sa.select(*verdict["post_id", "policy", "action", "decided_by", "judged_at", "content_hash"])
    latest = defaultdict(list)
    for row in connection.execute(
        query.where(verdict.post_id.in_(post_ids), verdict.ledger == book.name, clauses.is_latest())
    ):
        latest[row.post_id].append(row)
    rows = [max(latest[key], key=lambda row: BY_STRICTNESS.index(row.action)) for key in post_ids if key in latest]
    texts, states = contents.texts(connection, {row.content_hash for row in rows}), book.states(connection, post_ids)
    return [
        {
            "id": row.post_id,
            "author": states[row.post_id].author,
            "deleted": states[row.post_id].deleted,
            "opening": texts.get(row.content_hash, "")[:_OPENING],
            **{name: getattr(row, name) for name in ("policy", "action", "decided_by", "judged_at")},
        }
        for row in rows
    ]
