"""PostgreSQL behind a real PgBouncer in transaction mode."""

import asyncio

import pytest

from detector.store import cases
from kb_sync.cases import backup, erasure
from tests.support.examples import deliver, review
from tests.support.services import PgBouncer


@pytest.fixture
def pooler(postgres):
    running = PgBouncer(postgres).start()
    yield running
    running.stop()


async def test_two_workers_judge_review_export_and_erase_through_it(pooler, make_parts, tmp_path):
    url = pooler.new_database()
    workers = [await make_parts(database_url=url, data_dir=tmp_path / name) for name in "ab"]

    async def work(parts, names):
        for name in names:
            assert (await deliver(parts, name, f"nasty {name}")).verdicts[0].action == "review"
            await review(parts, "benign", name)

    await asyncio.gather(*(work(workers[n % 2], [f"{n}-{i}" for i in range(2)]) for n in range(8)))
    database = workers[0].database
    await database.wait_for_writers()
    assert len(await database.read(cases.select)) == 16
    lines = []
    await database.read(backup.export, lines.append)
    assert b"nasty 7-1" in b"".join(lines)
    await erasure.erase(database, ["7-1"], [])
    assert not await database.read(workers[1].ledger.entries, "7-1")
