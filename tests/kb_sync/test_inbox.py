"""Reviews that overtook their posts, on SQLite and PostgreSQL."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import sqlalchemy as sa

from detector.messages import Review
from detector.store import tables, tasks
from stream.dead_letters import Assembler
from stream.formats.decoders import ReviewDecoder
from stream.formats.settings import InputSettings, ReviewInputSettings
from stream.publisher import VerdictPublisher
from stream.roles import ReviewHandler
from tests.support.examples import arrival, deliver

DAY = timedelta(days=1)


async def wait(store, **fields):
    review = Review.parse({"post_id": "p1", "label": "benign", **fields})
    assert (await store.inbox.submit(review, arrival())).outcome == "waiting"


async def due(store, longest=DAY):
    return await store.database.write(tasks.lease_reviews, store.ledger.name, datetime.now(UTC) - longest)


async def set_time(store, column, ago):
    step = sa.update(column.table).values({column: datetime.now(UTC) - ago})
    await store.database.write(lambda connection: connection.execute(step))


async def actions(store):
    return [entry.verdict.action for entry in await store.database.read(store.ledger.entries, "p1")]


async def test_a_verdict_stamped_long_before_it_was_stored_still_ends_the_wait(store):
    await wait(store)
    assert await due(store) == []
    await deliver(store)
    await set_time(store, tables.verdicts.c.judged_at, timedelta(minutes=1))
    await store.inbox.retry()
    assert await actions(store) == ["review", "allow"]


async def test_a_try_that_was_cut_short_is_made_again_after_the_pause(store):
    await wait(store)
    await deliver(store)
    await set_time(store, tables.verdicts.c.judged_at, timedelta(minutes=1))
    assert len(await due(store)) == 1  # Its worker dies here.
    assert await due(store) == []
    await set_time(store, tables.tasks.c.not_before, timedelta(0))
    await store.inbox.retry()
    assert await actions(store) == ["review", "allow"]


async def test_one_worker_at_a_time_gets_an_overdue_review(store):
    await wait(store)
    assert len(await due(store, timedelta(0))) == 1
    assert await due(store, timedelta(0)) == []


async def test_an_overdue_review_from_outside_kafka_is_a_dead_letter_that_gets_past_a_mapping(parts):
    sent = []

    async def send(record):
        sent.append(record)

    mapping = ReviewInputSettings(format="mapped", map={"post_id": "item", "decision": "outcome"})
    decoder = ReviewDecoder(mapping, InputSettings())
    verdicts = VerdictPublisher(SimpleNamespace(settings=parts.settings.kafka, send=send), parts.database)
    await wait(parts, note="early")
    await ReviewHandler(decoder, parts.inbox, parts.ledger, verdicts, timedelta(0)).retry_waiting()
    [letter] = map(Assembler().take, sent)
    assert (letter.record.topic, "has no post 'p1'" in letter.cause) == ("reviews", True)
    assert await decoder.decode(letter.record) == Review(post_id="p1", label="benign", note="early")
    assert await parts.database.read(tasks.count, "review") == 0
