"""Erasing posts from everything that patmd keeps: the store, the answer cache and the index."""

from dataclasses import dataclass
from typing import Any

from detector.errors import Unavailable
from detector.store import answers
from kb_sync.cases import erasure
from ops.wiring import Parts


@dataclass(frozen=True, kw_only=True)
class Erased:
    """What was removed, and what is beyond our reach."""

    posts: list[str]
    cases: int
    verdicts: int
    reviews: int
    cached_answers: int
    contents_shared_with_other_posts: int
    pending: list[str]
    """What couldn't be finished yet, and what finishes it."""
    remains_in_kafka: dict[str, Any]


async def erase(parts: Parts, post_ids: list[str], author_ids: list[str]) -> Erased:
    topics, pending = parts.settings.kafka.topics, []
    gone = await erasure.erase(parts.database, post_ids, author_ids)
    cached = answers.forget(parts.settings.data_dir, gone.post_ids, author_ids)
    if not await parts.database.forget_deleted():
        pending.append("SQLite's write-ahead log is held by a long reader: run this again to empty it.")
    try:
        await parts.index().catch_up()
    except Unavailable as error:
        pending.append(f"The index drops the vectors when it is next used, as it can't be now: {error}")
    return Erased(
        posts=gone.post_ids,
        cases=gone.cases,
        verdicts=gone.verdicts,
        reviews=gone.reviews,
        cached_answers=cached,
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
