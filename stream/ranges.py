"""Reading a fixed range of a topic. It joins no group and moves no offset."""

import re
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from detector.errors import BadInput, Unavailable, UsageError
from stream import clients
from stream.records import Record, to_ms
from stream.settings import KafkaSettings

Bound = datetime | int | Mapping[int, int] | None
"""A time, one offset for every partition, an offset for each of some partitions, or the topic's own start or end."""

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PATIENCE_SECONDS = 60


class NoSuchTopic(BadInput):
    """The topic to read doesn't exist."""


def parse_bound(text: str | None) -> Bound:
    if text is None:
        return None
    text = text.strip()
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"\d+:\d+(, *\d+:\d+)*", text):
        return {int(partition): int(offset) for partition, offset in re.findall(r"(\d+):(\d+)", text)}
    try:
        if age := re.fullmatch(r"-?(\d+(?:\.\d+)?) ?([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text!r} is not a place in a topic: give a time (2026-01-31T12:00Z), an age (6h), an offset, "
            "or PARTITION:OFFSET pairs with commas"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Range:
    _consumer: Any
    _start: Bound
    _end: Bound
    starts: dict[Any, int]
    ends: dict[Any, int]

    @property
    def size(self) -> int:
        """In offsets, so at least the number of records."""
        return sum(max(0, self.ends[place] - start) for place, start in self.starts.items())

    async def began(self) -> datetime:
        """The start as a time: for a range of offsets, its earliest record's."""
        if isinstance(self._start, datetime):
            return self._start
        async for record in self.records():
            return record.time
        return datetime.now(UTC)

    async def records(self) -> AsyncIterator[Record]:
        """Each partition's in order, merged by time. Each call reads the range from its start."""
        queues: dict[Any, deque[Record]] = {place: deque() for place in self.starts}
        for place, start in self.starts.items():
            self._consumer.seek(place, start)
        while True:
            for place in [place for place, queue in queues.items() if not queue]:
                queues[place].extend(await self._fetch(place))
                if not queues[place]:
                    del queues[place]
            if not queues:
                return
            record = min(queues.values(), key=lambda queue: queue[0].time).popleft()
            # Times needn't rise with offsets, so the offsets for a time only narrow the range down.
            early = isinstance(self._start, datetime) and record.time_ms < to_ms(self._start)
            if not (early or (isinstance(self._end, datetime) and record.time_ms >= to_ms(self._end))):
                yield record

    async def _fetch(self, place: Any) -> list[Record]:
        """By position, as the last offsets before the end may be a transaction's markers, which are never returned."""
        reached, since = None, time.monotonic()
        while (position := await self._consumer.position(place)) < self.ends[place]:
            if position != reached:
                reached, since = position, time.monotonic()
            elif time.monotonic() - since > _PATIENCE_SECONDS:
                raise Unavailable(f"Kafka gave nothing of {place.topic}, partition {place.partition}, for a minute")
            fetched = await self._consumer.getmany(place, timeout_ms=300, max_records=100)
            if found := [Record.of(each) for each in fetched.get(place, ()) if each.offset < self.ends[place]]:
                return found
        return []


@asynccontextmanager
async def open_range(
    settings: KafkaSettings, topic: str, start: Bound = None, end: Bound = None
) -> AsyncIterator[Range]:
    """The range ends no later than the topic did when this was called."""
    if not (places := await clients.partitions(settings, topic)):
        raise NoSuchTopic(f"there is no topic {topic!r}: check kafka.topics")
    for bound in (start, end):
        if isinstance(bound, Mapping) and (unknown := bound.keys() - {place.partition for place in places}):
            raise UsageError(f"{topic!r} has no partition {min(unknown)}; for a time, give the date too")
    async with clients.reader(settings) as consumer:
        consumer.assign(places)
        firsts, lasts = await consumer.beginning_offsets(places), await consumer.end_offsets(places)

        async def offsets(bound: Bound, otherwise: dict[Any, int]) -> dict[Any, int]:
            if isinstance(bound, datetime):
                found = await consumer.offsets_for_times(dict.fromkeys(places, max(0, to_ms(bound))))
                bound = {place.partition: at.offset if (at := found[place]) else lasts[place] for place in places}
            given = {place.partition: bound for place in places} if isinstance(bound, int) else bound or {}
            return {p: min(max(given.get(p.partition, otherwise[p]), firsts[p]), lasts[p]) for p in places}

        yield Range(consumer, start, end, await offsets(start, firsts), await offsets(end, lasts))
