"""Writing to Kafka. A call returns only once every in-sync replica has the record."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from detector.errors import Unavailable
from detector.messages import Verdict
from detector.store import ledger
from detector.store.database import Database
from stream import clients, records
from stream.records import Record
from stream.settings import KafkaSettings

_FRAMING_BYTES = 512  # More than a request's, a batch's and a record's headers, with the longest topic name.


class TooLarge(Unavailable):
    """Where the record can't be made smaller, it waits for the operator to raise the limit."""


class Publisher:
    def __init__(self, settings: KafkaSettings, compression: str | None = None) -> None:
        self.settings, self._compression = settings, compression
        self._producer: Any = None
        self._connecting = asyncio.Lock()
        self._room = _RequestRoom(settings.max_request_bytes)

    async def send(self, record: Record, in_place: bool = False) -> None:
        """Raises Unavailable. With `in_place`, the record keeps its partition and time."""
        place = {"partition": record.partition, "timestamp_ms": record.time_ms} if in_place else {}
        if (size := _sent_size(record)) > self.settings.max_request_bytes:
            raise TooLarge(f"a record for {record.topic!r} is larger than kafka.max_request_bytes: raise that")
        with clients.outages(self.settings):
            producer = await self._connected()
            try:
                async with self._room.taken(size):
                    headers = list(record.headers)
                    await producer.send_and_wait(record.topic, record.value, record.key, headers=headers, **place)
            except (MessageSizeTooLargeError, RecordListTooLargeError):
                raise TooLarge(f"a record is too large for {record.topic!r}: raise its max.message.bytes") from None

    async def aclose(self) -> None:
        if self._producer:
            with suppress(TimeoutError):  # What is unsent by now was never acknowledged, so it will be sent again.
                await asyncio.wait_for(self._producer.stop(), 3)

    async def _connected(self) -> Any:
        async with self._connecting:
            if self._producer is None:
                await clients.authenticate(self.settings)
                producer = AIOKafkaProducer(
                    **clients.connection(self.settings),
                    acks="all",
                    compression_type=self._compression,
                    max_request_size=self.settings.max_request_bytes,
                )
                try:
                    await producer.start()
                except BaseException:
                    await producer.stop()
                    raise
                self._producer = producer
        return self._producer


@dataclass(frozen=True)
class VerdictPublisher:
    publisher: Publisher
    database: Database

    async def publish(self, verdict: Verdict) -> None:
        """A verdict that the broker finds too large is cut down, in the ledger too, until it fits."""
        while True:
            try:
                return await self._send(verdict)
            except TooLarge:
                # The refusal was of a whole batch, so a small verdict may only have kept bad company.
                with suppress(TooLarge):
                    await asyncio.sleep(0.2)
                    return await self._send(verdict)
                if not (smaller := shrunk(verdict)):
                    raise
                verdict = smaller
                await self.database.write(ledger.rewrite, verdict)

    async def _send(self, verdict: Verdict) -> None:
        key = verdict.post_id.encode("utf-8", "surrogatepass")
        topic = self.publisher.settings.topics.verdicts
        await self.publisher.send(Record(verdict.to_json(), key, records.headers(), topic))


def shrunk(verdict: Verdict) -> Verdict | None:
    """The verdict less its `meta`, or else less its evidence; None if both are gone. The decision stays."""
    too_large = "as the verdict was too large for the broker"
    if verdict.meta:
        warnings = [*verdict.warnings, f"meta was left out, {too_large}"]
        return verdict.model_copy(update={"meta": {}, "warnings": warnings})
    bare: dict[str, object] = {"judge": None, "tree": [], "patterns": [], "rationale": verdict.rationale[:200]}
    bare["holds"] = [hold.model_copy(update={"message": hold.message[:200]}) for hold in verdict.holds]
    if verdict.error:
        bare["error"] = verdict.error.model_copy(update={"message": verdict.error.message[:200]})
    smallest = verdict.model_copy(update={**bare, "warnings": [f"meta and evidence were left out, {too_large}"]})
    return None if smallest == verdict else smallest


class _RequestRoom:
    """Bounds the bytes under way. aiokafka's own limit is on one record, and it puts several in a request."""

    def __init__(self, size: int) -> None:
        self._left = size
        self._turn, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def taken(self, size: int) -> AsyncIterator[None]:
        async with self._turn:  # In order, so that small records can't starve a large one.
            while self._left < size:
                self._freed.clear()
                await self._freed.wait()
            self._left -= size
        try:
            yield
        finally:
            self._left += size
            self._freed.set()


def _sent_size(record: Record) -> int:
    headers = sum(len(name.encode()) + len(value or b"") + 10 for name, value in record.headers)  # 10 for the lengths.
    return _FRAMING_BYTES + record.size + len(record.key or b"") + headers
