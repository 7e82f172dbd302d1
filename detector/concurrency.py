"""Running work side by side, sharing it, gathering many callers' work into batches, and showing its progress."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from cachetools import Cache

from detector.errors import Unavailable

In = TypeVar("In")
Out = TypeVar("Out")
Steps = AbstractContextManager[Callable[[], None]]

# Set one of these variables before starting a task, and it hears of that task's work alone.
listener: ContextVar[Callable[[], None]] = ContextVar("listener", default=lambda: None)
"""Hears of each model call that ends, so that a post which takes many isn't taken for stuck."""
display: ContextVar[Callable[[str, int], Steps]] = ContextVar("display", default=lambda *_: nullcontext(lambda: None))
"""Shows a person how far a command has got."""
step_aside: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar("step_aside", default=nullcontext)
"""Work enters it for a long wait, as on a slow host. Whoever limits the work in flight may then start other work."""


def made() -> None:
    listener.get()()


def steps(what: str, total: int) -> Steps:
    """Gives a function to call for each step that is done."""
    return display.get()(what, total)


async def cancel(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancels the tasks and waits until they have ended."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(work: Iterable[Awaitable[Out]]) -> list[Out]:
    """Like `asyncio.gather`, but the first failure cancels the rest, and it is raised as it is, not in a group."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel(tasks)
        raise


async def in_order(
    work: Callable[[In], Coroutine[Any, Any, Out]], items: Iterable[In] | AsyncIterable[In], width: int
) -> AsyncIterator[Out]:
    """Yields `work(item)` in the items' order, with up to `width` running. A slow source holds back no result."""
    slots = asyncio.Semaphore(width)
    started: asyncio.Queue[asyncio.Task[Out] | None] = asyncio.Queue()
    running: set[asyncio.Task[Out]] = set()

    async def start(item: In) -> None:
        await slots.acquire()
        task = asyncio.create_task(work(item))
        running.add(task)
        started.put_nowait(task)

    async def feed() -> None:
        try:
            if isinstance(items, AsyncIterable):
                async for item in items:
                    await start(item)
            else:
                for item in items:
                    await start(item)
        finally:
            started.put_nowait(None)

    feeder = asyncio.create_task(feed())
    try:
        while task := await started.get():
            yield await task
            running.discard(task)
            slots.release()
        await feeder
    finally:
        await cancel([feeder, *running])


async def with_progress(what: str, work: Callable[[In], Awaitable[Out]], items: Sequence[In], width: int) -> list[Out]:
    """The results of `in_order` as a list, counting each under the heading `what`."""
    with steps(what, len(items)) as step:

        async def counted(item: In) -> Out:
            result = await work(item)
            step()
            return result

        return [result async for result in in_order(counted, items, width)]


class SharedWork(Generic[Out]):
    """Callers with one key share one run. When the last of them is cancelled, it cancels the run and waits for its end.

    Given a cache, it keeps each result there, but no failure. async-lru would leave a cancelled run to end by itself.
    """

    def __init__(self, kept: Cache[Hashable, Out] | None = None) -> None:
        self.kept = kept
        self._running: dict[Hashable, asyncio.Task[Out]] = {}
        self._callers = Counter[asyncio.Task[Out]]()

    async def run(self, key: Hashable, work: Callable[[], Awaitable[Out]]) -> Out:
        if self.kept is not None:
            with suppress(KeyError):
                return self.kept[key]
        if (task := self._running.get(key)) is None or task.done():
            task = self._running[key] = asyncio.create_task(self._keep(key, work))
        self._callers[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._callers[task] -= 1
            if not self._callers[task]:
                del self._callers[task]
                if self._running.get(key) is task:
                    del self._running[key]
                await cancel([task])

    async def _keep(self, key: Hashable, work: Callable[[], Awaitable[Out]]) -> Out:
        result = await work()
        if self.kept is not None:
            self.kept[key] = result
        return result


class Batcher(Generic[In, Out]):
    """Runs a blocking function of a list on whatever has gathered while the last batch ran."""

    def __init__(self, run: Callable[[list[In]], Sequence[Out]], executor: Executor, size: int) -> None:
        self._run, self._executor, self._size = run, executor, size
        self._waiting: deque[tuple[In, asyncio.Future[Out]]] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(self, item: In) -> asyncio.Future[Out]:
        result: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return result

    async def map(self, items: Iterable[In]) -> list[Out]:
        return await together(self.submit(item) for item in items)

    async def _drain(self) -> None:
        while self._waiting:
            await self._settle([self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))])

    async def _settle(self, batch: list[tuple[In, asyncio.Future[Out]]]) -> None:
        if not (batch := [entry for entry in batch if not entry[1].done()]):
            return
        items = [item for item, _ in batch]
        try:
            outputs = await asyncio.get_running_loop().run_in_executor(self._executor, self._run, items)
        except Exception as error:
            for entry in batch:
                if len(batch) > 1 and not isinstance(error, Unavailable):
                    await self._settle([entry])  # One caller's item must not fail the others'.
                elif not entry[1].done():
                    entry[1].set_exception(error)
            return
        for (_, result), output in zip(batch, outputs, strict=True):
            if not result.done():
                result.set_result(output)


async def off_loop(items: Iterable[Out]) -> AsyncIterator[Out]:
    """Reads in a thread, as a pipe may block. A daemon one, so that Ctrl-C needn't wait for the next line."""
    loop, wanted = asyncio.get_running_loop(), threading.Semaphore(64)
    ready: asyncio.Queue[tuple[Out] | Exception | None] = asyncio.Queue()

    def read() -> None:
        end = None
        try:
            for item in items:
                wanted.acquire()
                loop.call_soon_threadsafe(ready.put_nowait, (item,))
        except Exception as error:
            end = error
        if not loop.is_closed():
            loop.call_soon_threadsafe(ready.put_nowait, end)

    threading.Thread(target=read, daemon=True).start()
    while entry := await ready.get():
        if isinstance(entry, Exception):
            raise entry
        wanted.release()
        yield entry[0]
