"""The record of what was erased, as hashes, so that it doesn't come back."""

from datetime import datetime

import sqlalchemy as sa

from detector.content import digest
from detector.store import tables
from detector.store.database import upsert


def of_post(post_id: str) -> str:
    return digest("post", post_id)


def of_author(author: str) -> str:
    return digest("author", author)


def add(connection: sa.Connection, subject: str, time: datetime) -> None:
    row = upsert(connection, tables.erasures).values(subject=subject, erased_at=time)
    later = tables.erasures.c.erased_at < time
    connection.execute(row.on_conflict_do_update(index_elements=["subject"], set_={"erased_at": time}, where=later))


def erased_at(
    connection: sa.Connection, post_id: str, author: str | None = None, posted_at: datetime | None = None
) -> datetime | None:
    """When the post was erased, if it was. An author's erasure doesn't cover what they posted afterwards."""
    covers = tables.erasures.c.subject == of_post(post_id)
    if author is not None:
        since = tables.erasures.c.erased_at >= posted_at if posted_at else sa.true()
        covers |= (tables.erasures.c.subject == of_author(author)) & since
    time: datetime | None = connection.scalar(sa.select(sa.func.max(tables.erasures.c.erased_at)).where(covers))
    return time
