"""A worker that pauses inside its transaction, on PostgreSQL, where others go on around it."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa

from detector.errors import Unavailable
from detector.store import database, tables
from detector.store.clauses import ERASED
from detector.store.ledger import Ledger
from kb_sync.cases import backup
from kb_sync.cases.erasure import erase
from tests.support.examples import add_case, deliver, review


@pytest.fixture
async def workers(make_parts, postgres):
    url = postgres.new_database()
    return [await make_parts(database_url=url) for _ in range(2)]


@pytest.fixture
def storing(monkeypatch):
    """Delivers a post, and holds its transaction open after the last write until the block ends."""

    @asynccontextmanager
    async def hold(parts, *post, **fields):
        inside, go_on, append = threading.Event(), threading.Event(), Ledger.append

        def pausing(*arguments, **named):
            stored = append(*arguments, **named)
            if not inside.is_set():
                inside.set()
                go_on.wait(60)
            return stored

        monkeypatch.setattr(Ledger, "append", pausing)
        delivering = asyncio.create_task(deliver(parts, *post, **fields))
        assert await asyncio.to_thread(inside.wait, 60)
        try:
            yield delivering
        finally:
            go_on.set()
            await asyncio.wait([delivering])

    return hold


async def test_a_frozen_worker_loses_its_locks(workers, storing, monkeypatch):
    monkeypatch.setitem(database._WRITE_LIMITS, "idle_in_transaction_session_timeout", "2s")
    async with storing(workers[0], "p1") as frozen, asyncio.timeout(20):
        assert (await deliver(workers[1], "p1")).verdicts[0].seq == 1
    with pytest.raises(Unavailable):
        await frozen


async def test_a_long_wait_for_a_lock_is_an_outage(workers, storing, monkeypatch):
    monkeypatch.setitem(database._WRITE_LIMITS, "lock_timeout", "200ms")
    async with storing(workers[0], "p1"), asyncio.timeout(10):
        with pytest.raises(Unavailable, match="has to end first"):
            await deliver(workers[1], "p1")


async def test_a_restore_may_wait_for_its_input(workers, monkeypatch):
    lines = []
    await workers[0].database.read(backup.export, lines.append)
    monkeypatch.setitem(database._WRITE_LIMITS, "idle_in_transaction_session_timeout", "300ms")
    assert await workers[1].database.write(backup.restore, (time.sleep(0.6) or line for line in lines)) == {}


@pytest.mark.parametrize("whom", [(["p1"], []), ([], ["u9"])])
async def test_an_erasure_takes_the_post_that_is_being_stored(workers, storing, whom):
    async with storing(workers[0], "p1", "a secret", author="u9"):
        await asyncio.wait([erasing := asyncio.create_task(erase(workers[1].database, *whom))], timeout=0.5)
    assert (await erasing).verdicts == 1
    assert await workers[1].database.read(lambda c: c.scalars(sa.select(tables.contents.c.text)).all()) == []


async def test_an_erasure_blanks_the_pattern_in_a_verdict_that_is_being_stored(workers, storing):
    await add_case(workers[0], "case", "harmful", "a nasty secret")
    async with storing(workers[0], "p1"):
        await asyncio.wait([erasing := asyncio.create_task(erase(workers[1].database, ["case"], []))], timeout=0.5)
    assert (await erasing).quoted_by == {"p1"}
    [entry] = await workers[1].database.read(workers[1].ledger.entries, "p1")
    assert [pattern.text for pattern in entry.verdict.patterns] == [ERASED]


async def test_a_correction_reaches_a_copy_that_is_being_stored(workers, storing, monkeypatch):
    monkeypatch.setattr("kb_sync.reviews.settling._SECOND_LOOK", timedelta(0))
    await deliver(workers[1], "p1", "A kind remark")
    async with storing(workers[0], "copy", "a kind remark"):
        await review(workers[1], "harmful")
        await asyncio.wait([settling := asyncio.create_task(workers[1].settler.settle_next())], timeout=0.5)
        async with asyncio.timeout(10):  # The wait holds up no other post.
            await deliver(workers[1], "other", "something else")
    await settling
    entries = await workers[1].database.read(workers[1].ledger.entries, "copy")
    assert [entry.verdict.action for entry in entries] == ["allow", "block"]
