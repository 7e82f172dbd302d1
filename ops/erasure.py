"""Erasing posts from everything that patmd keeps: the store, the answer cache and the index."""

import asyncio
from dataclasses import dataclass
from typing import Any

from detector.errors import Unavailable
from detector.store import answers
from kb_sync.cases import erasure
from ops.wiring import Parts


@dataclass(frozen=True, kw_only=True)
class Erased:
    """What was removed, or in a dry run would be, and what is beyond our reach."""

    dry_run: bool
    found: bool
    """False if nothing at all was kept of the posts and authors that were named."""
    not_found: list[str]
    """Those of the named ids under which the store has nothing."""
    posts: list[str]
    cases: int
    verdicts: int
    reviews: int
    cached_answers: int
    reports: int
    """Those that the authors made. They still count, with no name and no reason."""
    replies: list[str]
    """Other posts, which lose their copy of an erased one and what a model wrote about them."""
    contents_shared_with_other_posts: int
    pending: list[str]
    """What couldn't be finished yet, and what finishes it."""
    remains_in_kafka: dict[str, Any]


async def erase(parts: Parts, post_ids: list[str], author_ids: list[str], dry_run: bool = False) -> Erased:
    topics, folder = parts.settings.kafka.topics, parts.settings.data_dir
    gone = await (erasure.preview if dry_run else erasure.erase)(parts.database, post_ids, author_ids)
    subjects = [*gone.post_ids, *gone.replies]
    cached = await asyncio.to_thread(answers.about, folder, subjects, author_ids, gone.originals)
    pending = []
    if not dry_run:
        await asyncio.to_thread(answers.forget, folder, cached)
        pending = await _clear_remains(parts)
    in_store = len(gone.unknown) < len(post_ids) + len(author_ids)
    return Erased(
        dry_run=dry_run,
        found=bool(in_store or gone.replies or cached),
        not_found=gone.unknown,
        posts=gone.post_ids,
        cases=gone.cases,
        verdicts=gone.verdicts,
        reviews=gone.reviews,
        cached_answers=len(cached),
        reports=gone.reports,
        replies=sorted(gone.replies),
        contents_shared_with_other_posts=gone.shared_contents,
        pending=pending,
        remains_in_kafka={
            "posts": [source.model_dump() for source in gone.sources],
            "verdicts": {
                "topic": topics.verdicts,
                "keys": gone.post_ids,
                "keys_quoting_a_pattern": sorted(gone.quoted_by),
            },
            "other_topics": [topics.reviews, topics.dead_letters],
        },
    )


async def _clear_remains(parts: Parts) -> list[str]:
    """Empties the write-ahead log and updates the index. Returns what couldn't be done yet."""
    pending = []
    if not await parts.database.forget_deleted():
        pending.append("SQLite's write-ahead log is held by a long reader: run this again to empty it.")
    try:
        await parts.index().catch_up()
    except Unavailable as error:
        pending.append(f"The index drops the vectors when it is next used, as it can't be now: {error}")
    return pending
