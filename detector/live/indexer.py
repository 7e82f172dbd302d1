"""Behind live work: making recent posts searchable, and putting flagged near copies on one card."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from difflib import SequenceMatcher

from detector import letters
from detector.concurrency import together
from detector.content import Content
from detector.errors import Unjudgeable
from detector.live.search import Finder
from detector.models.encoders import Vectors
from detector.store import bundles, contents, recent, tasks
from detector.store.database import Connection, Database

_AT_ONCE = 16
"""Few, as a live post may wait for the encoder meanwhile."""
_BATCHES_A_TURN = 16
_NEAR = {"text": 0.8, "image": 0.9}
_FEWEST_WORDS, _SAME_WORDS = 5, 0.6
_MOST_NEAR = 20


def are_near_copies(one: Content, ours: Vectors, other: Content, theirs: Vectors) -> bool:
    """The same picture under any words, or with no picture mostly the same words, if those are more than a few."""
    if ours.image or theirs.image:
        return any(float(a @ b) >= _NEAR["image"] for a in ours.image for b in theirs.image)
    if not any(float(a @ b) >= _NEAR["text"] for a in ours.text for b in theirs.text):
        return False
    first, second = ([*map(letters.skeleton, each.words.split()[:200])] for each in (one, other))
    return min(len(first), len(second)) >= _FEWEST_WORDS and SequenceMatcher(None, first, second).ratio() >= _SAME_WORDS


@dataclass(frozen=True)
class Indexer:
    """Its methods raise Unavailable."""

    database: Database
    finder: Finder

    async def work(self) -> bool:
        """One turn of a worker's chore. One worker embeds, and each keeps its index. False if nothing waited."""
        first_kept = self.finder.filters().since.date() if self.finder.days else date.max
        if await self.database.read(recent.any_before, first_kept):
            return await self.database.write(recent.expire, first_kept)
        embedded = False
        if await self.database.read(recent.unnumbered, 1) and (task := await tasks.claim(self.database, "embed", "")):
            embedded = await tasks.while_leased(self.database, task, self.embed_some())
            await self.database.write(tasks.finish, task)
        await self.finder.index.catch_up()
        return embedded

    async def embed_some(self) -> bool:
        """Also indexes them. False if none waited."""
        pending, new = {}, set[str]()
        for _ in range(_BATCHES_A_TURN):
            if not (pending := await self.database.read(recent.unnumbered, _AT_ONCE)):
                break
            known = await self.database.read(contents.load_vectors, pending.values(), self.finder.encoders.name)
            lacking = [key for key in set(pending.values()) if key not in known]
            made = dict(zip(lacking, await together(map(self._vectors, lacking)), strict=True))
            await self.database.write(self._store, sorted(pending), made)
            new.update(pending.values())
        await self.finder.index.catch_up()
        await self._bundle(new)
        return bool(new)

    async def _vectors(self, content_hash: str) -> Vectors | None:
        content = await self.database.read(contents.load, content_hash)
        with suppress(Unjudgeable):  # It can still be found by its words.
            return await self.finder.encoders.embed(content) if content and not content.is_empty else None
        return None

    def _store(self, connection: Connection, row_ids: list[int], made: dict[str, Vectors | None]) -> None:
        recent.give_numbers(connection, row_ids)
        for content_hash in contents.still_stored(connection, made):
            if vectors := made[content_hash]:
                contents.save_vectors(connection, content_hash, self.finder.encoders.name, vectors)

    async def _bundle(self, content_hashes: Collection[str]) -> None:
        finder, read = self.finder, self.database.read
        flags = {
            each.content_hash: each for each in await read(bundles.flagged_with, finder.ledger.name, content_hashes)
        }
        for content_hash, flag in flags.items():
            vectors = (await read(contents.load_vectors, [content_hash], finder.encoders.name)).get(content_hash)
            rankings = await finder.near(vectors, finder.filters(policy=flag.policy), _MOST_NEAR) if vectors else []
            near = {hit.content_hash for hits in rankings for hit in hits if (hit.cosine or 0) >= _NEAR["text"]}
            if post_ids := await read(self._waiting_near, flag, near - {content_hash}):
                await self.database.write(bundles.join, finder.ledger, [*post_ids, flag.post_id])

    def _waiting_near(self, connection: Connection, flag: bundles.Waiting, others: set[str]) -> list[str]:
        """A post of the oldest other card with a near copy. Joining only that one keeps likenesses from chaining."""
        waiting = bundles.flagged_with(connection, self.finder.ledger.name, others)
        waiting = [each for each in waiting if each.policy == flag.policy]
        keys = {flag.content_hash, *(each.content_hash for each in waiting)}
        texts = contents.without_pictures(connection, keys)
        vectors = contents.load_vectors(connection, keys, self.finder.encoders.name)

        def is_near(other: str) -> bool:
            ours = flag.content_hash
            return {ours, other} <= vectors.keys() and are_near_copies(
                texts[ours], vectors[ours], texts[other], vectors[other]
            )

        return [each.post_id for each in waiting if is_near(each.content_hash)][:1]
