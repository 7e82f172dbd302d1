"""A Kafka record, free of any client library."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from detector.content import digest
from detector.messages import Source


@dataclass(frozen=True)
class Record:
    value: bytes | None
    """None for a tombstone."""
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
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
