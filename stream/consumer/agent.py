"""One role's consumer: it fetches what there is room for, commits what is finished, and outlives Kafka's outages.

`watch` and `enforce` end a worker that is stuck.
"""

import asyncio
import math
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from aiokafka.errors import KafkaError

from detector import telemetry
from detector.concurrency import cancel
from detector.errors import Unavailable
from detector.telemetry import logger
from stream import clients
from stream.consumer.dispatcher import Dispatcher, RoleState
from stream.consumer.faust_overrides import Fetch, Subscription
from stream.records import Record
from stream.settings import WorkerSettings

log = logger(__name__)

MOST_BYTES = 2**26
ASIDE_FACTOR = 8
"""This many times the capacity may stand aside. Any more take up room again."""

_COMMIT_SECONDS = 0.5
_REFILL_SECONDS = 0.05
_REBALANCE_GRACE_SECONDS = 10
_DELIVERY_SECONDS = 30


class Window:
    """Covers one assignment of partitions. A record enters when it is fetched, so none can be dropped unnoticed."""

    def __init__(self, capacity: int, stepped_aside: Callable[[], None] = lambda: None) -> None:
        self._capacity, self._stepped_aside = capacity, stepped_aside
        self._aside = Counter[tuple[int, int]]()
        self._unfinished: dict[int, dict[int, Record]] = defaultdict(dict)
        self._undelivered: dict[int, dict[int, tuple[Record, float]]] = defaultdict(dict)
        self._positions: dict[int, int] = {}

    def fetched(self, records: Iterable[Record], positions: Mapping[int, int]) -> None:
        """`positions` are where the next fetch starts: past these records, aborted ones and transactions' markers."""
        for record in records:
            if record.offset not in self._unfinished[record.partition]:
                self._unfinished[record.partition][record.offset] = record
                self._undelivered[record.partition][record.offset] = (record, time.monotonic())
        self._positions.update(positions)

    def deliver(self, partition: int, offset: int) -> Record | None:
        """The record, if it is the next of its partition. None for a repeat, and for one that would jump the queue."""
        waiting = self._undelivered[partition]
        return waiting.pop(offset)[0] if offset == min(waiting, default=None) else None

    @contextmanager
    def aside(self, record: Record) -> Iterator[None]:
        """Meanwhile the record leaves its room to another. It still holds the offset back, and its bytes count."""
        place = record.partition, record.offset
        self._aside[place] += 1
        self._stepped_aside()
        try:
            yield
        finally:
            self._aside[place] -= 1
            if not self._aside[place]:
                del self._aside[place]

    def finish(self, record: Record) -> None:
        del self._unfinished[record.partition][record.offset]

    def committable(self) -> dict[int, int]:
        """For each partition, its first unfinished offset: everything before that has its output confirmed."""
        return {
            partition: min([position, *self._unfinished[partition]]) for partition, position in self._positions.items()
        }

    def __len__(self) -> int:
        return sum(map(len, self._unfinished.values()))

    @property
    def room(self) -> int:
        held = sum(record.size for records in self._unfinished.values() for record in records.values())
        working = len(self) - min(len(self._aside), ASIDE_FACTOR * self._capacity)
        return 0 if held >= MOST_BYTES else max(0, self._capacity - working)

    @property
    def lag_seconds(self) -> float:
        """Since the oldest unfinished record was produced. A record with no true time is passed over."""
        times = [record.time_ms for records in self._unfinished.values() for record in records.values()]
        return max(0.0, time.time() - min(filter(None, times), default=math.inf) / 1000)

    @property
    def longest_undelivered(self) -> float:
        times = [since for waiting in self._undelivered.values() for _, since in waiting.values()]
        return time.monotonic() - min(times) if times else 0.0


@dataclass
class _Term:
    """From one assignment of partitions to the next."""

    assignment: object
    window: Window
    dispatcher: Dispatcher
    committed: dict[int, int]
    ending: asyncio.Task[None] | None = None


class Agent:
    def __init__(self, group: str, topic: str, role: RoleState, settings: WorkerSettings) -> None:
        self.group, self.topic, self.role = group, topic, role
        self._kafka, self._settings = role.publisher.settings, settings
        self._subscription: Subscription | None = None
        self._term: _Term | None = None
        self._freed = asyncio.Event()
        self._leaving = False
        in_flight, lag = telemetry.IN_FLIGHT.labels(topic), telemetry.LAG_SECONDS.labels(topic)
        in_flight.set_function(lambda: len(term.window) if (term := self._open_term) else 0)
        lag.set_function(lambda: term.window.lag_seconds if (term := self._open_term) else 0)
        telemetry.DEAD_LETTERS.labels(topic)  # A counter that first appears at 1 shows no increase.

    async def run(self) -> None:
        """Runs until cancelled. It then lets the records in flight finish, commits, and leaves the group."""
        await self.role.retrier.retry(self._session)

    async def has_work(self) -> bool:
        """Whether records wait for this worker, in its hands or at the broker. Raises Unavailable."""
        lag = await clients.lag(self._kafka, self.group, self.topic)
        own = self._subscription.partitions if self._subscription else None
        return any(count for partition, count in lag.items() if own is None or partition in own)

    async def _session(self) -> None:
        topics = self._kafka.topics
        await clients.ensure_topics(self._kafka, [self.topic, topics.verdicts, topics.dead_letters])
        self._leaving, self._term = False, None
        self._subscription = subscription = Subscription(self._kafka, self.group, self.topic, self)
        starting = asyncio.create_task(subscription.start())
        try:
            while True:
                await asyncio.sleep(_COMMIT_SECONDS)
                self._check(subscription.failure or (starting.exception() if starting.done() else None))
                if term := self._open_term:
                    await self._commit(term)
        finally:
            self._leaving = True
            await self._end_term(self._settings.drain_seconds)
            with suppress(Exception):  # With the broker gone, Faust would wait for it.
                await asyncio.wait_for(subscription.stop(), 5)
            await cancel([starting])

    def _check(self, failure: BaseException | None) -> None:
        if failure:
            raise Unavailable(f"the consumer of {self.topic!r} failed ({failure!r:.300}), and starts again")
        if term := self._open_term:
            term.dispatcher.check()
            if term.window.longest_undelivered > _DELIVERY_SECONDS:
                raise Unavailable(f"the consumer of {self.topic!r} dropped a record, and starts again from it")

    async def _commit(self, term: _Term) -> None:
        assert self._subscription
        offsets = term.window.committable().items()
        if moved := {partition: offset for partition, offset in offsets if offset > term.committed.get(partition, -1)}:
            try:
                async with asyncio.timeout(5):  # Python 3.11's wait_for drops a cancellation that comes as it ends.
                    await self._subscription.commit(term.assignment, moved)
                term.committed |= moved
                self.role.progressed()
            except (KafkaError, TimeoutError) as error:  # At worst, finished records are delivered again.
                log.debug("commit failed", topic=self.topic, cause=repr(error))

    def _end_term(self, grace: float) -> Awaitable[object]:
        async def end(term: _Term) -> None:
            await term.dispatcher.drain(grace)
            await self._commit(term)

        if term := self._open_term:
            term.ending = asyncio.create_task(end(term))
        return asyncio.shield(self._term.ending) if self._term and self._term.ending else asyncio.gather()

    @property
    def _open_term(self) -> _Term | None:
        return self._term if self._term and not self._term.ending else None

    @property
    def _room(self) -> int:
        if self._leaving:
            return 0
        return term.window.room if (term := self._open_term) else self._settings.in_flight

    async def _until_room(self, wanted: int, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._room < wanted:
                    self._freed.clear()
                    await self._freed.wait()

    # Faust calls the rest.

    async def room(self) -> int:
        if not self._room:
            await self._until_room(1, 0.5)
        # Records that are fetched together share their batches, and small batches never grow by themselves.
        await self._until_room(self._settings.in_flight // 2, _REFILL_SECONDS)
        return self._room

    def fetched(self, fetch: Fetch) -> None:
        if self._leaving:
            return
        if self._term is None or self._term.assignment is not fetch.assignment:
            self._end_term(grace=0)  # In case its partitions were lost with no revocation.
            window = Window(self._settings.in_flight, self._freed.set)

            def finished(record: Record) -> None:
                window.finish(record)
                self._freed.set()

            self._term = _Term(fetch.assignment, window, Dispatcher(self.role, finished, window.aside), {})
            log.info("partitions assigned", topic=self.topic, partitions=sorted(fetch.partitions))
        if not self._term.ending:
            self._term.window.fetched(fetch.records, fetch.positions)

    def delivered(self, partition: int, offset: int) -> None:
        if (term := self._open_term) and (record := term.window.deliver(partition, offset)):
            term.dispatcher.add(record)

    async def revoked(self) -> None:
        await self._end_term(min(self._settings.drain_seconds, _REBALANCE_GRACE_SECONDS))


async def watch(agents: Sequence[Agent], check_dependencies: Callable[[], Awaitable[None]], limit: float) -> NoReturn:
    """Exits the process with 1, uncleanly: the records in hand count a crash, so one that hangs it is given up."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_watch_event_loop(max(limit, 60)))
        for agent in agents:
            tasks.create_task(_watch_agent(agent, check_dependencies, limit))
    raise AssertionError("unreachable")


async def enforce(stop: asyncio.Event, limit: float) -> None:
    """Exits with 1 if the process still runs that long after `stop` is set, as a library may drop a cancellation."""
    await stop.wait()
    timer = threading.Timer(limit, _exit, [f"it is still running {limit:g} s after it was told to stop"])
    timer.daemon = True
    timer.start()


async def _watch_agent(agent: Agent, check_dependencies: Callable[[], Awaitable[None]], limit: float) -> NoReturn:
    role, last_idle = agent.role, time.monotonic()

    def still_for() -> float:
        waited_until = max(role.retrier.last_outage, role.retrier.paused_until)  # A pause may outlast its outage.
        return time.monotonic() - max(last_idle, role.last_progress, waited_until)

    while True:
        await asyncio.sleep(limit / 8)
        try:
            if still_for() > limit / 8 and not await agent.has_work():
                last_idle = time.monotonic()
            elif still_for() > limit:
                asked = time.monotonic()
                await check_dependencies()
                if time.monotonic() - asked > limit / 4:  # So slow an answer means that it was busy or hung till now.
                    last_idle = time.monotonic()
                elif still_for() > limit:
                    _exit(f"no progress on {agent.topic!r} for {limit:g} s, with work waiting and dependencies healthy")
        except Unavailable as error:
            role.retrier.note(error)


async def _watch_event_loop(limit: float) -> NoReturn:
    """A thread does it, as a blocked loop would block its own watcher."""
    beat, ended = threading.Event(), threading.Event()

    def listen() -> None:
        # Counts beats missed rather than time passed, so that a suspended laptop isn't taken for a hang.
        missed = 0
        while not ended.wait(1):
            missed = 0 if beat.is_set() else missed + 1
            beat.clear()
            if missed > limit:
                _exit(f"the event loop has been blocked for {limit:g} s")

    threading.Thread(target=listen, name="watchdog", daemon=True).start()
    try:
        while True:
            beat.set()
            await asyncio.sleep(0.5)
    finally:
        ended.set()


def _exit(cause: str) -> NoReturn:
    log.error("the worker is stuck, and exits", cause=cause)
    os._exit(1)
