"""The index of vectors and words: it catches up from SQL's revisions, and can be rebuilt without a model."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from detector import telemetry
from detector.concurrency import Batcher
from detector.errors import Unavailable
from detector.index.client import COUNTED, Query
from detector.index.folder import LiteFolder
from detector.index.milvus import Collections, Entry, Search, WordSearch, ping
from detector.settings import MilvusSettings
from detector.store import cases, contents, revisions
from detector.store.cases import Case
from detector.store.database import Connection, Database
from detector.words import telling

log = telemetry.logger(__name__)
T = TypeVar("T")
Hits = list[tuple[int, float]]

_WINDOW = 2000


class _Building(Unavailable):
    """It is being built, and a search would miss cases."""


class _Broken(Unavailable):
    """Milvus failed, or its rows don't add up."""

    @classmethod
    def of(cls, error: Exception) -> "_Broken":
        return cls(f"{type(error).__name__}: {error}"[:300])


class Index:
    """Holds the active cases. Its hits may be stale, so callers check them in SQL."""

    def __init__(
        self, database: Database, encoders: str, settings: MilvusSettings, folder: Path, revision: int | None = None
    ) -> None:
        """With a `revision`, the index is a private one of the knowledge base as it was then."""
        self._database, self._encoders, self._pinned = database, encoders, revision
        self._settings = settings
        self._token = settings.token.get_secret_value() if settings.token else ""
        on_server = "://" in (settings.uri or "")
        self._server = settings.uri if on_server and revision is None else None
        self._folder_path = folder if on_server or not settings.uri else Path(settings.uri).expanduser()
        self._folder: LiteFolder | None = None
        self._collections: Collections | None = None
        self._cursor = 0
        self._verified = self._whole = False
        self._writing = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "index")
        self._searches = Batcher(self._search_batch, self._thread, 128)

    async def catch_up(self) -> int:
        """Brings the index level with the store, and returns the revision reached. Raises Unavailable."""
        head = await self._database.read(revisions.head)
        head.require(self._encoders)
        target = head.revision if self._pinned is None else self._pinned
        if target and not (self._whole and self._cursor >= target):
            telemetry.INDEX_LAG.set(target - self._cursor)
            async with self._writing:
                await self._retry_if_broken(lambda: self._advance(head.store_id, target))
            telemetry.INDEX_LAG.set(0)
        return target

    @property
    def is_building(self) -> bool:
        return self._writing.locked() and not self._whole

    async def check(self) -> None:
        """Raises Unavailable if a Milvus server doesn't answer. An embedded index repairs itself."""
        if self._server:
            store_id = (await self._database.read(revisions.head)).store_id
            try:
                await asyncio.to_thread(ping, self._server, self._token, store_id, self._encoders)
            except Exception as error:
                raise self._unavailable(_Broken.of(error)) from None

    async def search(self, search: Search | WordSearch, query: Query) -> Hits:
        """The best states' revisions with their scores, the best first. Raises Unavailable."""
        retried = False
        while True:
            collections = self._collections
            try:
                return await self._searches.submit((search, query))
            except _Building:
                pass
            except _Broken as error:
                if retried:
                    raise self._unavailable(error) from None
                retried = True
                async with self._writing:
                    if self._collections is collections is not None:
                        await self._discard(error)
            if not await self.catch_up():
                return []

    async def rebuild(self) -> bool:
        """Builds it again from nothing. False if another process holds the folder, which was therefore left alone."""
        head = await self._database.read(revisions.head)

        async def afresh() -> None:
            await self._call(self._open, head.store_id)
            await self._call(self._clear)

        async with self._writing:
            await self._retry_if_broken(afresh)
        await self.catch_up()
        return not (self._folder and self._folder.is_private)

    async def aclose(self) -> None:
        await self._call(self._close)
        if self._folder:
            await self._call(self._folder.release)
            self._folder = None
        self._thread.shutdown(wait=False)

    async def _retry_if_broken(self, work: Callable[[], Awaitable[None]]) -> None:
        for last_try in (False, True):
            try:
                return await work()
            except _Broken as error:
                await self._discard(error)
                if last_try:
                    raise self._unavailable(error) from None

    async def _discard(self, error: _Broken) -> None:
        await self._call(self._close)
        if self._folder:
            log.warning("the index is damaged, and will be rebuilt", cause=str(error))
            await self._call(self._folder.wipe)

    async def _advance(self, store_id: str, target: int) -> None:
        if self._collections is None:
            await self._call(self._open, store_id)
            # A database restored from a backup is behind its index, and will use those revisions again.
            if self._cursor > (await self._database.read(revisions.head)).revision:
                await self._call(self._clear)
                await self._call(self._open, store_id)
        target = max(target, self._cursor)
        await self._call(self._fall_back)
        if not self._cursor and self._folder:
            await self._call(lambda: self._open_collections().begin(target))
        while self._cursor < target:
            end = min(self._cursor + _WINDOW, target)
            added, removed, erased = await self._database.read(_changes, self._cursor, end, target, self._encoders)
            if erased and self._folder and erased > await self._call(lambda: self._open_collections().began()):
                # Milvus Lite only marks a row as deleted. Its vector leaves the disk with the folder.
                await self._call(self._clear)
                return await self._advance(store_id, target)
            self._whole &= end == target
            await self._call(self._apply, added, removed, end, bool(erased))
        # Only now: each flush makes a segment, and every search visits each segment.
        await self._call(lambda: self._open_collections().flush())
        if not self._verified:
            await self._verify()
        if self._cursor < target:
            return await self._advance(store_id, target)
        self._whole = True

    async def _verify(self) -> None:
        """The cursor can be ahead of the rows: Milvus Lite doesn't fsync, and a server can lose a collection."""
        expected = await self._database.read(cases.index_counts, self._cursor)
        found = await self._call(lambda: [self._open_collections().count(name) for name in COUNTED])
        cause = f"it has {found} rows of images, texts and words, where the store has {expected}"
        if self._folder and found != expected:
            raise _Broken(cause)
        if any(ours < theirs for ours, theirs in zip(found, expected, strict=True)):
            log.warning("the index lacks rows, and will be filled again", cause=cause)
            self._cursor = 0  # Nothing is dropped, as other workers use it, and one of them may only be ahead.
        self._verified = True

    async def _call(self, work: Callable[..., T], *args: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *args)
        except Exception as error:
            raise _Broken.of(error) from error

    def _unavailable(self, error: _Broken) -> Unavailable:
        return Unavailable(f"can't use the vector index ({error}): check milvus.uri, or run `patmd kb reindex`")

    # The rest runs in the index's thread.

    def _open(self, store_id: str) -> None:
        self._close()
        if not self._server:
            self._folder = self._folder or LiteFolder(self._folder_path, private=self._pinned is not None)
        uri = self._folder.start() if self._folder else str(self._server)
        collections = Collections(uri, self._token, store_id, self._encoders, not self._server, self._settings)
        self._cursor = collections.cursor()
        self._collections = collections
        collections.drop_outdated()

    def _open_collections(self) -> Collections:
        if self._collections is None or (self._folder and not self._folder.exists):
            raise OSError("the index is gone")
        return self._collections

    def _apply(self, added: list[Entry], removed: list[Case], cursor: int, erased: bool) -> None:
        collections = self._open_collections()
        if self._server and collections.have_shrunk():
            raise OSError("the server has lost some of it")
        if self._fall_back():
            return
        collections.apply(added, removed, cursor)
        if erased and self._server:
            collections.compact()
        self._cursor = cursor

    def _setback(self) -> int:
        """How far a shared server has gone back: another process is building it anew, or began to and was stopped."""
        return max(0, self._cursor - self._open_collections().cursor(at_once=True)) if self._server else 0

    def _fall_back(self) -> bool:
        if lost := self._setback():
            self._cursor, self._whole = self._cursor - lost, False
        return bool(lost)

    def _search_batch(self, requests: list[tuple[Search | WordSearch, Query]]) -> list[Hits]:
        if not self._whole:
            raise _Building
        places = defaultdict(list)
        for place, (search, _) in enumerate(requests):
            places[search].append(place)
        results: dict[int, Hits] = {}
        try:
            for search, group in places.items():
                found = self._open_collections().search(search, [requests[place][1] for place in group])
                results.update(zip(group, found, strict=True))
            behind = self._setback()
        except Exception as error:
            raise _Broken.of(error) from error
        if behind:
            self._whole = False
            raise _Building
        return [results[place] for place in range(len(requests))]

    def _clear(self) -> None:
        if self._server:
            self._open_collections().drop()
        self._close()
        if self._folder:
            self._folder.wipe()

    def _close(self) -> None:
        collections, self._collections, self._cursor = self._collections, None, 0
        self._verified = self._whole = False
        if collections:
            with suppress(Exception):
                collections.close()


def _changes(
    connection: Connection, start: int, end: int, target: int, encoders: str
) -> tuple[list[Entry], list[Case], int]:
    """For the revisions after `start` up to `end`: what to add, what to remove, and the last erasure's, or 0."""
    begun, ended = cases.changes(connection, start, end, target)
    active = [case for case in begun if case.status == "active"]
    vectors = contents.load_vectors(connection, {case.content_hash for case in active}, encoders)
    texts = contents.words(connection, {case.content_hash for case in active if case.is_found_by_words})
    added = []
    for case in (each for each in active if each.content_hash in vectors):
        terms = telling(texts.get(case.content_hash, ""), case.remark)
        added.append(Entry(case, vectors[case.content_hash], [*terms.named, *sorted(terms.rare - terms.named)]))
    removed = [case for case in ended if case.status != "retired"]
    return added, removed, max((case.revision for case in begun if case.status == "erased"), default=0)
