"""What it takes to judge a post again: the message of one that had an unseen part, and the choice of verdicts."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from detector.content import digest
from detector.messages import Post, Problem
from detector.store import tables, tasks, tombstones
from detector.store.clauses import is_latest, post, verdict
from detector.store.ledger import read_body


@dataclass(frozen=True)
class KeptPost:
    post: Post
    left_out: tuple[Problem, ...]


@dataclass(frozen=True)
class VerdictFilter:
    """An empty field chooses all."""

    errors: tuple[str, ...] = ()
    policy: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def keep(connection: sa.Connection, ledger: str, message: KeptPost, content_hash: str) -> None:
    """Needs the post's lock. A message that names an erased post isn't kept, as it may carry that post."""
    if any(tombstones.times(connection, [(each.id, None, None) for each in message.post.context if each.id])):
        return
    body: dict[str, Any] = {
        "post": message.post.model_dump(include={"id", "text", "images", "videos", "context", "unseen"}),
        "left_out": [problem.model_dump() for problem in message.left_out],
        "content_hash": content_hash,
    }
    own = sa.update(tables.posts).where(post.post_id == message.post.id, post.ledger == ledger)
    connection.execute(own.values(to_fetch=body))


def schedule(connection: sa.Connection, ledger: str, post_ids: Collection[str], pause: timedelta = timedelta()) -> None:
    """Has a worker try the posts' hosts, and look for their parents, again."""
    tasks.add_for_posts(connection, "fetch", ledger, {post_id: digest(post_id) for post_id in sorted(post_ids)}, pause)


def replies_without(connection: sa.Connection, ledger: str, post_ids: Collection[str]) -> list[tuple[str, str]]:
    """Those of the posts that have come, each with the id of a reply that was last judged without it."""
    link, parent = tables.contexts.c, tables.verdicts.alias().c
    has_come = sa.exists().where(parent.post_id == link.post_id, parent.ledger == ledger)
    query = sa.select(link.post_id, verdict.post_id).distinct()
    query = query.join_from(tables.contexts, tables.verdicts, verdict.content_hash == link.content_hash)
    query = query.where(link.post_id.in_(post_ids), link.shown.is_(None), has_come, verdict.ledger == ledger)
    return [(row[0], row[1]) for row in connection.execute(query.where(is_latest(), link.post_id != verdict.post_id))]


def kept(connection: sa.Connection, ledger: str, post_id: str, content_hash: str) -> KeptPost | None:
    """The message that gave that content. One of an earlier edit doesn't count."""
    body = connection.scalar(sa.select(post.to_fetch).where(post.post_id == post_id, post.ledger == ledger))
    if not body or body["content_hash"] != content_hash:
        return None
    return KeptPost(Post.model_validate(body["post"]), tuple(Problem(**problem) for problem in body["left_out"]))


def chosen(connection: sa.Connection, ledger: str, choice: VerdictFilter) -> dict[str, set[str]]:
    """By post, the ids of its latest verdicts that fit the choice, other than a moderator's."""
    query = sa.select(verdict.post_id, verdict.id, verdict.body if choice.errors else sa.null())
    query = query.where(verdict.ledger == ledger, verdict.decided_by != "moderator", is_latest())
    if choice.errors:
        query = query.where(verdict.action != "allow")
    if choice.policy:
        query = query.where(verdict.policy == choice.policy)
    if choice.since:
        query = query.where(verdict.judged_at >= choice.since)
    if choice.until:
        query = query.where(verdict.judged_at < choice.until)
    found: dict[str, set[str]] = {}
    for post_id, verdict_id, body in connection.execute(query.order_by(verdict.judged_at)):
        error = body and read_body(body).error
        if not choice.errors or (error and error.code in choice.errors):
            found.setdefault(post_id, set()).add(verdict_id)
    return found
