"""Dead letters: the original record with its cause and origin in headers, and listing and sending them back.

The group `GROUP-redrive` remembers how far that has got.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from detector import jsontext, telemetry
from detector.telemetry import logger
from stream import clients
from stream.publisher import Publisher, TooLarge
from stream.ranges import NoSuchTopic, Range, open_range
from stream.records import Record, from_ms
from stream.settings import KafkaSettings

log = logger(__name__)

_PREFIX = "patmd."
_SMALLEST_PART = 512
REDRIVEN = (f"{_PREFIX}redriven", b"1")
"""The header of a record that is sent again, and so may come after later edits of its post."""


@dataclass(frozen=True)
class Letter:
    record: Record
    cause: str
    group: str


class Assembler:
    """Turns the topic's records back into letters."""

    def __init__(self) -> None:
        self._parts: dict[tuple[bytes | None, str, str], dict[int, Record]] = {}

    def take(self, stored: Record) -> Letter | None:
        """None for a part that doesn't complete its letter, and for another program's record."""
        about = {name[len(_PREFIX) :]: value or b"" for name, value in stored.headers if name.startswith(_PREFIX)}
        try:
            text = {name: value.decode() for name, value in about.items()}
            record = self._joined(stored, text) if "parts" in text else _restored(stored, text)
            return Letter(record, text["cause"], text["group"]) if record else None
        except (KeyError, ValueError):
            return None

    def unfinished(self) -> list[Record]:
        """The parts read so far of letters that aren't whole yet."""
        return [part for parts in self._parts.values() for part in parts.values()]

    def _joined(self, stored: Record, about: dict[str, str]) -> Record | None:
        parts = self._parts.setdefault((stored.key, about["group"], about["parts"]), {})
        parts[int(about["part"])] = stored
        if len(parts) < int(about["parts"]):
            return None
        self._parts = {key: other for key, other in self._parts.items() if key[:2] != (stored.key, about["group"])}
        return Record.unpack(jsontext.loads(b"".join(parts[number].value or b"" for number in sorted(parts))))


async def send(publisher: Publisher, record: Record, cause: str) -> None:
    """Raises Unavailable, and then the record must not be acknowledged."""
    topic = publisher.settings.topics.dead_letters
    about = {
        "cause": jsontext.well_formed(cause[:500]),
        "group": publisher.settings.group,
        "time": record.time_ms,
        **record.source.model_dump(),
    }
    try:
        await publisher.send(Record(record.value, record.key, (*record.headers, *_headers(about)), topic))
    except TooLarge:
        # A record at the limit has no room for our headers, and one that came compressed may be far over it.
        packed = jsontext.dumps(record.pack())
        size = min(len(packed) // 2 + 1, 2**19)
        while not await _send_parts(publisher, record, about, packed, size):
            size //= 2
    telemetry.DEAD_LETTERS.labels(record.topic).inc()
    log.warning("dead letter", cause=about["cause"], **record.source.model_dump())


async def pending_letters(settings: KafkaSettings, everything: bool = False) -> AsyncIterator[Letter]:
    with suppress(NoSuchTopic):
        start = None if everything else await _redriven(settings)
        async with open_range(settings, settings.topics.dead_letters, start) as span:
            async for letter in _letters(settings, span, Assembler()):
                yield letter


async def redrive_letters(settings: KafkaSettings) -> int:
    """If it is interrupted, some are sent twice. One that fails again becomes a new dead letter."""
    sent, assembler = 0, Assembler()
    with suppress(NoSuchTopic):
        async with (
            open_range(settings, settings.topics.dead_letters, await _redriven(settings)) as span,
            aclosing(Publisher(settings, "gzip")) as publisher,  # A record may have fitted its topic only compressed.
        ):
            async for letter in _letters(settings, span, assembler):
                await _send_back(publisher, letter.record)
                sent += 1
        unfinished = assembler.unfinished()
        done = {
            place: min([end, *(part.offset for part in unfinished if part.partition == place.partition)])
            for place, end in span.ends.items()
        }
        async with clients.reader(settings, f"{settings.group}-redrive") as consumer:
            consumer.assign(list(done))
            await consumer.commit(done)
    return sent


async def _send_parts(publisher: Publisher, record: Record, about: dict[str, object], packed: bytes, size: int) -> bool:
    starts = range(0, len(packed), size)
    try:
        for number, start in enumerate(starts):
            headers = _headers({**about, "part": number, "parts": len(starts)})
            part = Record(packed[start : start + size], record.id.encode(), headers)
            await publisher.send(replace(part, topic=publisher.settings.topics.dead_letters))
    except TooLarge:
        if size < _SMALLEST_PART:
            raise
        return False
    return True


def _headers(about: dict[str, object]) -> tuple[tuple[str, bytes], ...]:
    return tuple((_PREFIX + name, str(value).encode()) for name, value in about.items())


def _restored(stored: Record, about: dict[str, str]) -> Record:
    headers = tuple(header for header in stored.headers if not header[0].startswith(_PREFIX))
    place = (about["topic"], int(about["partition"]), int(about["offset"]))
    return Record(stored.value, stored.key, headers, *place, from_ms(int(about["time"])))


async def _send_back(publisher: Publisher, record: Record) -> None:
    headers = (*(header for header in record.headers if header != REDRIVEN), REDRIVEN)
    try:
        await publisher.send(replace(record, headers=headers), in_place=True)
    except TooLarge:
        await publisher.send(record, in_place=True)


async def _redriven(settings: KafkaSettings) -> dict[int, int]:
    places = await clients.partitions(settings, settings.topics.dead_letters)
    if not places:
        return {}
    async with clients.reader(settings, f"{settings.group}-redrive") as consumer:
        consumer.assign(places)
        return {place.partition: await consumer.committed(place) or 0 for place in places}


async def _letters(settings: KafkaSettings, span: Range, assembler: Assembler) -> AsyncIterator[Letter]:
    """This group's letters, each once, though a crash may have written it twice."""
    seen = set()
    async for stored in span.records():
        letter = assembler.take(stored)
        if letter and letter.group == settings.group and letter.record.id not in seen:
            seen.add(letter.record.id)
            yield letter
