"""Waiting out outages, and running until told to stop."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

from detector import telemetry
from detector.concurrency import cancel
from detector.errors import Unavailable
from detector.telemetry import logger

log = logger(__name__)
T = TypeVar("T")

LONGEST_PAUSE = 10


class Retrier:
    """Retries for as long as a dependency is unavailable, and says so now and then rather than for each post."""

    def __init__(self, only: type[Unavailable] = Unavailable, most_seconds: float = math.inf) -> None:
        """A command waits only for some outages, and not for ever."""
        self._only, self._most_seconds = only, most_seconds
        self.last_outage = self._told = float("-inf")
        self.paused_until = float("-inf")
        """When the last of the work that it holds back is tried again."""
        self.cause = ""

    async def retry(self, work: Callable[[], Awaitable[T]]) -> T:
        # Every record passes here three times, and tenacity would cost more than the rest of its bookkeeping.
        longest, started = 0.5, time.monotonic()
        while True:
            try:
                return await work()
            except self._only as error:
                if time.monotonic() - started > self._most_seconds:
                    raise
                self.note(error)
            pause = random.uniform(0.2, longest)
            self.paused_until = max(self.paused_until, time.monotonic() + pause)
            await asyncio.sleep(pause)
            longest = min(2 * longest, LONGEST_PAUSE)

    async def repeat(self, work: Callable[[], Awaitable[object]], pause: float) -> NoReturn:
        """Runs the work for ever, pausing whenever it found nothing to do."""
        while True:
            if not await self.retry(work):
                await asyncio.sleep(pause)

    def note(self, cause: object) -> None:
        self.last_outage, self.cause = time.monotonic(), str(cause)
        telemetry.OUTAGES.inc()
        if self.last_outage - self._told > 15:
            self._told = self.last_outage
            log.warning("waiting for a dependency", cause=str(cause))


async def until(stop: asyncio.Event, *tasks: asyncio.Future[Any]) -> None:
    """Waits for the event or the end of any task, then cancels the tasks. Raises what ended one."""
    waiting = [asyncio.create_task(stop.wait()), *tasks]
    try:
        for done in (await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED))[0]:
            done.result()
    finally:
        await cancel(waiting)
