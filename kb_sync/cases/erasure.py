"""Erasing a post, or all of an author's, from every table and every earlier revision."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from detector.store import reports, revisions, scrub, tombstones
from detector.store.database import Connection, Database, chunks

T = TypeVar("T")


async def erase(database: Database, post_ids: list[str], authors: list[str]) -> scrub.Erased:
    """Safe to repeat, and to be repeated if it was interrupted."""
    # The marks commit first. Once the writes under way have ended, no more of these posts is stored.
    await database.write(_mark, [*map(tombstones.of_post, post_ids), *map(tombstones.of_author, authors)])
    await database.wait_for_writers()
    for chunk in chunks(await database.read(scrub.posts_by, authors)):
        await _step(database, _mark, [*map(tombstones.of_post, chunk)])
    await database.wait_for_writers()
    erased, found = await database.read(scrub.survey, post_ids, authors)
    # Replies come first: they are found by the posts' text, which a second run after an interruption still needs.
    await _step(database, scrub.from_messages, found)
    for chunk in chunks(found.links, 200):
        await _step(database, scrub.from_replies, found, chunk)
    for chunk in chunks(erased.post_ids, 200):
        await _step(database, scrub.own_rows, chunk)
    await database.wait_for_writers()  # Another post's verdict may have been about to quote one of these patterns.
    while await _step(database, scrub.blank_citations, erased):
        pass
    await _step(database, reports.forget_reporters, authors)
    return erased


async def preview(database: Database, post_ids: list[str], authors: list[str]) -> scrub.Erased:
    """What `erase` would return. It only reads."""
    erased, _ = await database.read(scrub.survey, post_ids, authors)
    return erased


async def _step(database: Database, work: Callable[..., T], *arguments: Any) -> T:
    """A short transaction, then a pause in which workers can write. One that waits for SQLite looks every 0.1 s."""
    result = await database.write(work, *arguments)
    await asyncio.sleep(0.11 if database.is_sqlite else 0)
    return result


def _mark(connection: Connection, subjects: list[str]) -> None:
    revisions.lock(connection)
    now = datetime.now(UTC)
    for subject in subjects:
        tombstones.add(connection, subject, now)
