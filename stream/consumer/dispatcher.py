"""Working on many records at once: one post's in order, and a suspected killer alone."""

import asyncio
import time
import traceback
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NoReturn, Protocol

from detector import concurrency
from detector.concurrency import cancel, step_aside
from detector.errors import BadInput, Unavailable
from detector.messages import Problem
from detector.store import crashes
from detector.store.database import Connection, Database
from detector.telemetry import logger
from stream import dead_letters
from stream.lifetime import Retrier
from stream.publisher import Publisher
from stream.records import Record

log = logger(__name__)

_GATHER_SECONDS = 0.001


@dataclass(frozen=True)
class Job:
    key: str
    """Jobs with one key run one after another."""
    run: Callable[[Problem | None], Awaitable[str]]
    """Returns a word for the outcome once the output is confirmed. Given a problem, it does only what is safe."""


def skipped(record: Record, reason: str) -> Job:
    async def run(_: Problem | None) -> str:
        return f"skipped_{reason}"

    return Job(record.id, run)


class Handler(Protocol):
    async def prepare(self, record: Record) -> Job:
        """It and its job may raise Unavailable, to be tried again, or BadInput, for a dead letter."""


@dataclass
class RoleState:
    """What a role keeps from one assignment of partitions to the next."""

    handler: Handler
    database: Database
    publisher: Publisher
    retrier: Retrier
    outcomes: Counter[str] = field(default_factory=Counter)
    last_progress: float = field(default_factory=time.monotonic)

    def progressed(self) -> None:
        self.last_progress = time.monotonic()


class Dispatcher:
    def __init__(
        self,
        role: RoleState,
        finished: Callable[[Record], None],
        aside: Callable[[Record], AbstractContextManager[None]] = lambda _: nullcontext(),
    ) -> None:
        """A record is inside `aside` while its job waits on a slow host or a video."""
        self._role, self._finished, self._aside = role, finished, aside
        self._ledger = role.publisher.settings.group
        self._clearing = role.database.batched(self._clear, writes=True)
        self._queue: deque[Record] = deque()
        self._arrived = asyncio.Event()
        self._begun: set[str] = set()
        self._running: set[asyncio.Task[None]] = set()
        self._last_of: dict[str, asyncio.Task[None]] = {}
        self._failure: BaseException | None = None
        self._starter = asyncio.create_task(self._start_all())
        self._starter.add_done_callback(self._ended)

    def add(self, record: Record) -> None:
        self._queue.append(record)
        self._arrived.set()

    def check(self) -> None:
        """Raises the error, if one has left a record that will never finish."""
        if self._failure:
            raise self._failure

    async def drain(self, seconds: float) -> None:
        """Starts no more, and lets the running finish for that long. The rest stay unacknowledged."""
        await cancel([self._starter])
        try:
            if self._running:
                await asyncio.wait(self._running, timeout=seconds)
        finally:
            await cancel(self._running)
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._role.database.write(crashes.end, self._ledger, list(self._begun)), 3)

    async def _start_all(self) -> NoReturn:
        concurrency.listener.set(self._role.progressed)
        while True:
            await self._arrived.wait()
            await self._gather()
            while self._queue:
                await self._start_some()

    async def _gather(self) -> None:
        """Faust hands over a fetch a record at a time. Records that start together share every later batch."""
        while self._arrived.is_set():
            self._arrived.clear()
            await asyncio.sleep(_GATHER_SECONDS)

    async def _start_some(self) -> None:
        retry, database, queued = self._role.retrier.retry, self._role.database, list(self._queue)
        counts = await retry(lambda: database.read(crashes.count, self._ledger, [record.id for record in queued]))
        harmless = list(takewhile(lambda record: counts[record.id] < crashes.ALONE_AFTER, queued))
        batch = harmless or queued[:1]
        if not harmless:
            await self._idle()
        self._begun.update(record.id for record in batch)
        await retry(lambda: database.write(crashes.begin, self._ledger, {r.id: counts[r.id] for r in batch}))
        for _ in batch:
            record = self._queue.popleft()
            self._start(record, await self._prepare(record, counts[record.id]), counts[record.id])
        if not harmless:
            await self._idle()

    async def _idle(self) -> None:
        if self._running:
            await asyncio.wait(self._running)

    async def _prepare(self, record: Record, crashed: int) -> Job:
        cause = f"reading it crashed the worker {crashed} times"
        try:
            if crashed <= crashes.GIVE_UP_AFTER:
                return await self._role.retrier.retry(lambda: self._role.handler.prepare(record))
        except Exception as error:
            cause = cause_of(record, error)
        return Job(record.id, lambda _: self._dead_letter(record, cause))

    def _start(self, record: Record, job: Job, crashed: int) -> None:
        task = asyncio.create_task(self._work(record, job, crashed, self._last_of.get(job.key)))
        self._last_of[job.key] = task
        self._running.add(task)
        task.add_done_callback(self._ended)
        task.add_done_callback(lambda _: self._last_of.get(job.key) is task and self._last_of.pop(job.key))

    async def _work(self, record: Record, job: Job, crashed: int, earlier: asyncio.Task[None] | None) -> None:
        """The commit order, in one place."""
        step_aside.set(lambda: self._aside(record))
        if earlier:
            await asyncio.shield(earlier)
        killer = Problem(code="crash", message=f"the worker died {crashed} times while working on it")
        # 1. The job stores its result, then publishes it and waits for the broker. Or a dead letter is written.
        outcome = await self._settle(record, job, killer if crashed >= crashes.GIVE_UP_AFTER else None)
        # 2. The record is cleared of suspicion.
        await self._role.retrier.retry(lambda: self._clearing.submit(record.id))
        self._begun.discard(record.id)
        # 3. Only now may the window's offset pass it.
        self._finished(record)
        self._role.outcomes[outcome] += 1
        self._role.progressed()

    def _clear(self, connection: Connection, record_ids: list[str]) -> list[str]:
        crashes.end(connection, self._ledger, record_ids)
        return record_ids

    async def _settle(self, record: Record, job: Job, problem: Problem | None) -> str:
        try:
            return await self._role.retrier.retry(lambda: job.run(problem))
        except Exception as error:
            cause = cause_of(record, error)
            if problem or isinstance(error, BadInput):
                return await self._dead_letter(record, cause)
            return await self._settle(record, job, Problem(code="internal", message=cause))

    async def _dead_letter(self, record: Record, cause: str) -> str:
        await self._role.retrier.retry(lambda: dead_letters.send(self._role.publisher, record, cause))
        return "dead_letter"

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            self._failure = self._failure or task.exception()


def cause_of(record: Record, error: Exception) -> str:
    """For a bug of ours, it logs where that happened. Its own message is left out, as it may quote the post."""
    if isinstance(error, BadInput):
        return str(error)
    where = "".join(traceback.format_tb(error.__traceback__))
    log.error("unexpected error", error=type(error).__name__, where=where, **record.source.model_dump())
    return f"patmd failed on it with {type(error).__name__}; see the worker's log"
