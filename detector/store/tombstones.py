"""The record of what was erased, as hashes, so that it doesn't come back."""

from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from detector.content import digest
from detector.store import tables
from detector.store.database import insert_or_update

EARLIEST_TRUE_TIME = datetime(2000, 1, 1, tzinfo=UTC)
"""Some producers give no time, or the wrong unit. Such a record may well be from after an erasure."""


def of_post(post_id: str) -> str:
    return digest("post", post_id)


def of_author(author: str) -> str:
    return digest("author", author)


def add(connection: sa.Connection, subject: str, time: datetime) -> None:
    insert = insert_or_update(connection, tables.erasures, {"erased_at": time}, tables.erasures.c.erased_at < time)
    connection.execute(insert, {"subject": subject, "erased_at": time})


def erased_at(
    connection: sa.Connection, post_id: str, author: str | None = None, posted_at: datetime | None = None
) -> datetime | None:
    return times(connection, [(post_id, author, posted_at)])[0]


def times(connection: sa.Connection, posts: Sequence[tuple[str, str | None, datetime | None]]) -> list[datetime | None]:
    """When each post was erased, if it was. An author's erasure doesn't cover what they posted afterwards."""
    subjects = [(of_post(post_id), of_author(author) if author is not None else "") for post_id, author, _ in posts]
    query = sa.select(tables.erasures).where(tables.erasures.c.subject.in_({s for pair in subjects for s in pair}))
    marks: dict[str, datetime] = {row.subject: row.erased_at for row in connection.execute(query)}
    found = []
    for (post, author), (*_, posted_at) in zip(subjects, posts, strict=True):
        covered = author in marks and (posted_at is None or posted_at <= marks[author])
        found.append(max(filter(None, [marks.get(post), marks[author] if covered else None]), default=None))
    return found
