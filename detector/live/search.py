"""Finding recent posts, allowed ones too: by their words, their meaning, or their likeness to another."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from detector import words
from detector.content import Content
from detector.index.client import MOST_TERMS, WORDS, Query
from detector.index.recent import RecentIndex
from detector.method import arithmetic
from detector.models.encoders import Encoders, Vectors
from detector.store import recent
from detector.store.database import Connection, Database
from detector.store.ledger import Ledger
from detector.store.recent import Filters, Found

By = Literal["words", "meaning", "likeness"]

_RELATED_PICTURE = 0.75
_FEW = 1000
"""Where the filters leave no more posts than this, only those are searched."""
_MOST_ROWS = 8000
_MOST_PICTURES = 4


@dataclass(frozen=True)
class Hit:
    content_hash: str
    by: By
    cosine: float | None
    verdicts: Sequence[Found]
    """The latest of each post with that content, under each policy."""


@dataclass(frozen=True)
class Finder:
    """Each method gives at most `limit` contents, the best first, and raises Unavailable. Catch the index up first."""

    database: Database
    ledger: Ledger
    index: RecentIndex
    encoders: Encoders
    days: float
    related_text: float = 0.35
    """The cosine under which texts have nothing in common, for the default encoder."""

    def filters(self, since: datetime | None = None, **others: object) -> Filters:
        start = datetime.now(UTC) - timedelta(days=self.days)
        return replace(Filters(self.ledger.name, max(since or start, start)), **others)  # type: ignore[arg-type]

    async def with_words(self, text: str, filters: Filters, limit: int) -> list[Hit]:
        """Those that have all of the text's words, through inflection and the usual dodges."""
        terms = await asyncio.to_thread(words.every, text)
        return await self._search(WORDS, terms, filters, limit, required=terms) if terms else []

    async def meaning(self, text: str, filters: Filters, limit: int) -> list[Hit]:
        [vector] = await self.encoders.embed_texts([text])
        return [replace(hit, by="meaning") for hit in await self._search("text", vector, filters, limit)]

    async def near(self, vectors: Vectors, filters: Filters, limit: int) -> list[list[Hit]]:
        """A ranking for the text, and for each of the first pictures."""
        queries = [("image", each) for each in vectors.image[:_MOST_PICTURES]] + [
            ("text", each) for each in vectors.text
        ]
        return [await self._search(name, vector, filters, limit) for name, vector in queries]

    async def like(self, content: Content, note: str | None, filters: Filters, limit: int) -> list[Hit]:
        """By vectors, by the content's rare words, and by what a moderator's note says and which of them it names."""
        rankings = await self.near(await self.encoders.embed(content), filters, limit)
        rankings += [await self.meaning(note, filters, limit)] if note else []
        telling = await asyncio.to_thread(words.telling, content.words, note)
        for terms in filter(None, (telling.named, telling.rare - telling.named)):
            rankings.append(await self._search(WORDS, frozenset(sorted(terms)[:MOST_TERMS]), filters, limit))
        hits = {hit.content_hash: hit for ranking in reversed(rankings) for hit in ranking}
        order = arithmetic.by_reciprocal_rank([[hit.content_hash for hit in ranking] for ranking in rankings])
        return [hits[key] for key in order[:limit]]

    async def _search(
        self, name: str, query: Query, filters: Filters, limit: int, required: frozenset[str] = frozenset()
    ) -> list[Hit]:
        """It asks for more until enough pass the filters."""
        is_narrow = filters.author or filters.until or filters.action in ("review", "block")
        among = await self.database.read(recent.numbers_if_few, filters, _FEW) if is_narrow else None
        if among == []:
            return []
        floor, asked = _RELATED_PICTURE if name == "image" else self.related_text, 2 * limit
        while True:
            rows = await self.index.search(name, query, filters.since.date(), asked, among, required)
            related = rows if name == WORDS else [row for row in rows if row[1] >= floor]
            hits = await self.database.read(_checked, related, name == WORDS, filters)
            if len(hits) >= limit or len(related) < asked or asked >= _MOST_ROWS:
                return hits[:limit]
            asked = min(8 * asked, _MOST_ROWS)


def _checked(connection: Connection, rows: list[tuple[int, float]], by_words: bool, filters: Filters) -> list[Hit]:
    hashes, scores = recent.hashes(connection, {number for number, _ in rows}), dict[str, float]()
    for number, score in rows:
        if number in hashes:
            scores.setdefault(hashes[number], score)
    verdicts = defaultdict(list)
    for found in recent.verdicts_on(connection, scores, filters):
        verdicts[found.content_hash].append(found)
    by: By = "words" if by_words else "likeness"
    return [
        Hit(key, by, None if by_words else score, verdicts[key]) for key, score in scores.items() if key in verdicts
    ]
