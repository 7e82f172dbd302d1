"""Listing dead letters, and sending them back. The group `GROUP-redrive` remembers how far that has got."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace

from stream import clients
from stream.dead_letters import REDRIVEN, Assembler, Letter
from stream.publisher import Publisher, TooLarge
from stream.ranges import NoSuchTopic, Range, open_range
from stream.records import Record
from stream.settings import KafkaSettings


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
