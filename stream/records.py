"""A Kafka record, free of any client library, and the trace in its headers."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self

from opentelemetry import context, propagate, trace

from detector.content import digest
from detector.messages import Source
from detector.telemetry import stage

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_ms(time: datetime) -> int:
    return (time - _EPOCH) // _MILLISECOND


def from_ms(milliseconds: int | None) -> datetime:
    """Producers set a record's time, and some leave it out or give it in the wrong unit. Those count as 1970."""
    try:
        return _EPOCH + max(milliseconds or 0, 0) * _MILLISECOND
    except OverflowError:
        return _EPOCH


@dataclass(frozen=True)
class Payload:
    """What an event says, whether it came in a Kafka record, a request or a file."""

    value: bytes | None
    """None for a tombstone."""
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()


@dataclass(frozen=True)
class Record(Payload):
    topic: str = ""
    partition: int = 0
    offset: int = 0
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    @cached_property
    def id(self) -> str:
        """The same on each redelivery. It covers time and value, as a recreated topic uses its offsets again."""
        return digest(self.topic, str(self.partition), str(self.offset), self.time.isoformat(), self.value or b"")

    @property
    def source(self) -> Source:
        return Source(topic=self.topic, partition=self.partition, offset=self.offset)

    @property
    def time_ms(self) -> int:
        return to_ms(self.time)

    @property
    def size(self) -> int:
        return len(self.value or b"")

    @classmethod
    def of(cls, fetched: Any) -> Self:
        """From aiokafka's ConsumerRecord."""
        place = (fetched.topic, fetched.partition, fetched.offset)
        return cls(fetched.value, fetched.key, tuple(fetched.headers), *place, from_ms(fetched.timestamp))

    def pack(self) -> list[Any]:
        """The whole record as a JSON value."""
        headers = [[name, _text(value)] for name, value in self.headers]
        return [_text(self.value), _text(self.key), headers, self.topic, self.partition, self.offset, self.time_ms]

    @classmethod
    def unpack(cls, packed: list[Any]) -> Self:
        value, key, headers, topic, partition, offset, time = packed
        pairs = tuple((name, _bytes(text)) for name, text in headers)
        return cls(_bytes(value), _bytes(key), pairs, topic, partition, offset, from_ms(time))


@contextmanager
def arriving(name: str, record: Record) -> Iterator[context.Context]:
    """A record's first stage, in its producer's trace or a new one. It gives the parent for the later stages."""
    carried = {key.lower(): value.decode("ascii", "replace") for key, value in record.headers if value}
    parent = propagate.extract(carried, context.Context())
    with stage(name, parent, topic=record.topic, partition=record.partition, offset=record.offset):
        yield parent if trace.get_current_span(parent).get_span_context().is_valid else context.get_current()


def headers() -> tuple[tuple[str, bytes], ...]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return tuple((key, value.encode()) for key, value in carrier.items())


def _text(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)
