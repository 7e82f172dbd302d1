"""The index of recent posts, in Milvus, with a partition for each day. It catches up from SQL, and needs no model."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TypeVar

from detector import words
from detector.content import MAX_PICTURES
from detector.errors import Unavailable
from detector.index.client import COUNTED, MOST_TERMS, TIMEOUT, WORDS, Client, Query, hashed
from detector.index.folder import LiteFolder
from detector.models.encoders import MODALITIES, Vectors
from detector.settings import MilvusSettings
from detector.store import contents, recent, revisions
from detector.store.database import Connection, Database, chunks
from detector.store.recent import DayCounts

T = TypeVar("T")
_WINDOW = 2000
_MOST_REQUIRED = 32  # Each takes a pass over all the rows. A post that has this many of the words is a fair answer.
_UNFLUSHED = 2000
"""Milvus Lite searches unflushed rows slowly, but each flush makes a segment that every search visits."""


@dataclass(frozen=True)
class _Row:
    number: int
    vectors: Vectors
    terms: Sequence[str]


class _Days(Client):
    """Every content has a row of words, written last, so those tell how far a day has got."""

    FAMILY = "patmd_recent"
    _unflushed = 0

    def days(self) -> set[date]:
        names = {name for collection in COUNTED for name in self._known(collection) if name != "_default"}
        return {date.fromisoformat(name[1:]) for name in names}

    def add(self, day: date, rows: Sequence[_Row]) -> None:
        for modality in MODALITIES:
            batch = [
                {"id": row.number * MAX_PICTURES + place, "vector": vector}
                for row in rows
                for place, vector in enumerate(row.vectors.of(modality))
            ]
            self._upsert(modality, _partition(day), batch)
        self._upsert(
            WORDS, _partition(day), [{"id": row.number * MAX_PICTURES, "terms": hashed(row.terms)} for row in rows]
        )
        self._unflushed += len(rows)
        if self._embedded and self._unflushed >= _UNFLUSHED:
            self._unflushed = 0
            for name in filter(self._known, COUNTED):
                self._client.flush(self._prefix + name, timeout=TIMEOUT)

    def count_of(self, day: date) -> int:
        if _partition(day) not in self._known(WORDS):
            return 0
        asked = {"filter": "", "output_fields": ["count(*)"], "partition_names": [_partition(day)]}
        return int(self._client.query(self._prefix + WORDS, **asked, timeout=TIMEOUT)[0]["count(*)"])

    def remove(self, day: date, numbers: Sequence[int]) -> None:
        """Milvus Lite only marks a row as deleted, and its vector leaves the disk with its partition."""
        ids = [number * MAX_PICTURES for number in numbers] if self._known(WORDS) else []
        found = [row["id"] for some in chunks(ids) for row in self._client.get(self._prefix + WORDS, some, ["id"])]
        if found and self._embedded:
            self.drop_day(day)
        elif found:
            for name in filter(self._known, COUNTED):
                every = [first + place for first in found for place in range(MAX_PICTURES if name == "image" else 1)]
                self._client.delete(self._prefix + name, ids=every, timeout=TIMEOUT)
                self._client.compact(self._prefix + name, timeout=TIMEOUT)

    def drop_day(self, day: date) -> None:
        for name in reversed(COUNTED):
            if _partition(day) in self._known(name):
                if not self._embedded:  # A server drops no partition that is loaded.
                    self._client.release_partitions(self._prefix + name, [_partition(day)], timeout=TIMEOUT)
                self._client.drop_partition(self._prefix + name, _partition(day), timeout=TIMEOUT)
                self._partitions[name].discard(_partition(day))

    def find(
        self, name: str, query: Query, first: date, limit: int, among: Collection[int] | None, required: Collection[str]
    ) -> list[tuple[int, float]]:
        partitions = {_partition(day) for day in self.days() if day >= first} & self._known(name)
        if not partitions:
            return []
        conditions = [f'terms like "%{hashed([term])}%"' for term in sorted(required)[:_MOST_REQUIRED]]
        if among is not None:
            places = range(MAX_PICTURES if name == "image" else 1)
            conditions.append(f"id in {[number * MAX_PICTURES + place for number in among for place in places]}")
        return self._best(name, [query], partitions, limit, " and ".join(conditions))[0]


class RecentIndex:
    """Its hits may be stale, so callers check them in SQL. Its methods raise Unavailable."""

    def __init__(self, database: Database, encoders: str, settings: MilvusSettings, folder: Path) -> None:
        self._database, self._encoders, self._settings = database, encoders, settings
        self._server = settings.uri if "://" in (settings.uri or "") else None
        self._path = folder if self._server or not settings.uri else Path(f"{Path(settings.uri).expanduser()}-recent")
        self._folder: LiteFolder | None = None
        self._days: _Days | None = None
        self._reached: dict[date, DayCounts] = {}
        self._writing = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "recent")

    async def catch_up(self, adding: bool = True) -> None:
        """Drops what was erased or has expired and, if it is `adding`, takes in what has come."""
        async with self._writing:
            wanted = await self._database.read(recent.days)
            if wanted == self._reached and (self._days or not self._may_have_rows()):
                return
            if not (adding or self._may_have_rows()):
                return
            if self._days is None:
                await self._call(self._open, (await self._database.read(revisions.head)).store_id)
            days = self._days
            assert days
            for day in await self._call(days.days) - wanted.keys():
                await self._call(days.drop_day, day)
            self._reached = {day: counts for day, counts in self._reached.items() if day in wanted}
            for day in sorted(wanted, reverse=True):
                await self._advance(days, day, wanted[day], adding)

    async def search(
        self,
        name: str,
        query: Query,
        first: date,
        limit: int,
        among: Collection[int] | None = None,
        required: Collection[str] = (),
    ) -> list[tuple[int, float]]:
        """In the collection `name`, from that day on: the best rows' numbers with their scores, the best first.

        A row of words is found by any term of the query, if it has all the `required` ones.
        """
        days = self._days
        return await self._call(days.find, name, query, first, limit, among, required) if days else []

    async def aclose(self) -> None:
        await self._call(self._close)
        if self._folder:
            await self._call(self._folder.release)
            self._folder = None
        self._thread.shutdown(wait=False)

    def _may_have_rows(self) -> bool:
        return bool(self._server) or self._path.exists()

    async def _advance(self, days: _Days, day: date, wanted: DayCounts, adding: bool) -> None:
        read, reached = self._database.read, self._reached.get(day)
        if reached is None or reached.gone != wanted.gone or reached.last_number > wanted.last_number:
            await self._call(days.remove, day, await read(recent.gone, day))
            number = await read(recent.nth_number, day, await self._call(days.count_of, day))
            if number is None:  # The store has gone back to a backup.
                await self._call(days.drop_day, day)
            reached = self._reached[day] = DayCounts(number or 0, wanted.gone)
        while adding and reached.last_number < wanted.last_number:
            last, rows = await read(_rows_after, day, reached.last_number, self._encoders)
            await self._call(days.add, day, rows)
            reached = self._reached[day] = DayCounts(last or wanted.last_number, wanted.gone)

    async def _call(self, work: Callable[..., T], *arguments: object) -> T:
        """After a failure it opens anew, and Milvus Lite starts from nothing."""
        run = asyncio.get_running_loop().run_in_executor
        try:
            return await run(self._thread, work, *arguments)
        except Exception as error:
            await run(self._thread, self._close)
            if self._folder:
                await run(self._thread, self._folder.wipe)
            cause = f"{type(error).__name__}: {error}"[:300]
            raise Unavailable(f"can't use the index of recent posts ({cause}): check milvus.uri") from None

    # The rest runs in the index's thread.

    def _open(self, store_id: str) -> None:
        if not self._server:
            self._folder = self._folder or LiteFolder(self._path)
        uri = self._folder.start() if self._folder else str(self._server)
        token = self._settings.token.get_secret_value() if self._settings.token else ""
        self._days = _Days(uri, token, store_id, self._encoders, not self._server, self._settings)
        self._days.drop_outdated()

    def _close(self) -> None:
        days, self._days, self._reached = self._days, None, {}
        if days:
            with suppress(Exception):
                days.close()


def _partition(day: date) -> str:
    return f"d{day:%Y%m%d}"


def _rows_after(connection: Connection, day: date, number: int, encoders: str) -> tuple[int, list[_Row]]:
    """The next rows, and the last number that they cover."""
    found = recent.after(connection, day, number, _WINDOW)
    vectors = contents.load_vectors(connection, found.values(), encoders)
    texts = contents.words(connection, found.values())
    rows = [
        _Row(number, vectors.get(key, Vectors()), sorted(words.every(texts[key]))[:MOST_TERMS])
        for number, key in found.items()
        if key in texts
    ]
    return max(found, default=0), rows
