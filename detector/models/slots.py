"""Who gets a model's next free slot."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import IntEnum

_MOST_PASSED_OVER = 8
"""Times in a row. So the less urgent get a share of the model however busy it is, and nothing starves."""


class Urgency(IntEnum):
    URGENT = 0
    """A caller waits for the answer, or a reader has reported the post."""
    LIVE = 1
    BACKGROUND = 2


_urgency: ContextVar[Urgency] = ContextVar("urgency", default=Urgency.LIVE)


@contextmanager
def at(urgency: Urgency) -> Iterator[None]:
    """For the model calls within it, and those of the tasks that it starts."""
    token = _urgency.set(urgency)
    try:
        yield
    finally:
        _urgency.reset(token)


def urgently_if(is_urgent: bool) -> AbstractContextManager[None]:
    return at(Urgency.URGENT) if is_urgent else nullcontext()


class Slots:
    """A semaphore whose next slot goes to the most urgent caller, and among those to the first."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting = {urgency: deque[asyncio.Future[None]]() for urgency in Urgency}
        self._passed_over = Counter[Urgency]()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[_urgency.get()].append(turn)
        self._hand_out()
        try:
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled():
                self._free += 1
                self._hand_out()

    def _hand_out(self) -> None:
        while self._free and (asking := [urgency for urgency, turns in self._waiting.items() if turns]):
            overdue = [urgency for urgency in asking if self._passed_over[urgency] >= _MOST_PASSED_OVER]
            chosen = (overdue or asking)[0]
            turn = self._waiting[chosen].popleft()
            if turn.cancelled():
                continue
            self._passed_over.update(urgency for urgency in asking if urgency > chosen)
            self._passed_over[chosen] = 0
            self._free -= 1
            turn.set_result(None)
