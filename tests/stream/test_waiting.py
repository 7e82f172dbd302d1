"""Reviews that overtook their posts, on SQLite and PostgreSQL."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.messages import Review
from detector.store import tables
from stream import waiting
from stream.records import Record
from stream.reviews import retry_waiting
from tests.support.examples import deliver

DAY = timedelta(days=1)


async def wait(store, **fields):
    review = Review.parse({"post_id": "p1", "label": "benign", **fields})
    await store.database.write(waiting.add, store.ledger.name, review, Record(b"{}"))


async def due(store, longest=DAY):
    return await store.database.write(waiting.due, store.ledger.name, longest)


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
    await retry_waiting(store.intake, None)
    assert await actions(store) == ["review", "allow"]


async def test_a_try_that_was_cut_short_is_made_again_after_the_pause(store):
    await wait(store)
    await deliver(store)
    await set_time(store, tables.verdicts.c.judged_at, timedelta(minutes=1))
    assert len(await due(store)) == 1  # Its worker dies here.
    assert await due(store) == []
    await set_time(store, tables.waiting_reviews.c.tried_at, waiting.PAUSE)
    await retry_waiting(store.intake, None)
    assert await actions(store) == ["review", "allow"]


async def test_one_worker_at_a_time_gets_an_overdue_review(store):
    await wait(store)
    assert [each.overdue for each in await due(store, timedelta(0))] == [True]
    assert await due(store, timedelta(0)) == []
