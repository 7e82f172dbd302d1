"""What expires and what doesn't, on SQLite and PostgreSQL."""

import asyncio
import os
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from detector.messages import Post
from detector.store import answers, cases, contents, reports, retention, tables
from detector.store.ledger import mark_published
from ops import sidecar
from tests.support.examples import deliver, review
from tests.support.ports import free_port

DAY = 86_400


async def sweep(parts, kept=timedelta(0)):
    await retention.sweep(parts.database, parts.ledger.name, kept)


async def publish(parts):
    unsent = await parts.database.read(parts.ledger.unpublished, 100)
    await parts.database.write(mark_published, *(verdict.id for verdict in unsent))


async def rows(parts, *columns):
    return sorted(await parts.database.read(lambda connection: connection.execute(sa.select(*columns)).all()))


async def post_ids(parts, table=tables.verdicts):
    return {post_id for (post_id,) in await rows(parts, table.c.post_id)}


async def backdate(parts, days, *conditions):
    step = sa.update(tables.verdicts).where(*conditions).values(judged_at=datetime.now(UTC) - timedelta(days=days))
    await parts.database.write(lambda connection: connection.execute(step))


@asynccontextmanager
async def worker(make_parts, **settings):
    parts = await make_parts(http={"port": free_port()}, worker={"drain_seconds": 1, "preload": False}, **settings)
    stop = asyncio.Event()
    running = asyncio.create_task(sidecar.run(parts, ["http"], stop))
    try:
        async with asyncio.timeout(120):
            yield parts
    finally:
        stop.set()
        await running


async def test_posts_wait_for_a_person_past_retention_and_audits_do_not(make_parts, new_database):
    parts = await make_parts(database_url=new_database(), audit={"rate": 1})
    await deliver(parts, "flagged", "its first edit")
    flagged = {name: f"a nasty remark, {name}" for name in ("flagged", "deleted")}
    for post_id, text in (flagged | {"reported": "kind words", "escalated": "hello", "audited": "fine"}).items():
        await deliver(parts, post_id, text)
    await parts.database.write(reports.add, parts.ledger, "reported", "report", "bo", "it is about me")
    await parts.database.write(reports.add, parts.ledger, "escalated", "escalation", "ann", None)
    assert "audited" in await post_ids(parts, tables.waiting)

    await sweep(parts)
    waiting = {"flagged", "deleted", "reported", "escalated"}
    assert await post_ids(parts) == await post_ids(parts, tables.waiting) == waiting
    assert len(await rows(parts, tables.cards.c.key)) == 4
    assert await post_ids(parts, tables.reports) == {"reported", "escalated"}
    edits = [entry.verdict.content_hash for entry in await parts.database.read(parts.ledger.entries, "flagged")]
    assert set((await parts.database.read(contents.texts, edits)).values()) == {"its first edit", flagged["flagged"]}

    await review(parts, "harmful", "flagged")
    await review(parts, "benign", "reported")
    await deliver(parts, "deleted", "", deleted=True)
    await publish(parts)
    await sweep(parts)
    assert await post_ids(parts) == await post_ids(parts, tables.reports) == {"escalated"}


async def test_a_removal_outlives_its_verdicts(store):
    await deliver(store, "removed", "sly words")
    case = (await review(store, "harmful", "removed")).case
    await publish(store)
    await sweep(store)
    assert (await post_ids(store), await store.database.read(cases.get, case.id)) == (set(), case)
    assert (await deliver(store, "removed", "sly words")).verdicts[0].action == "block"


async def test_a_verdict_stays_while_an_earlier_one_does(store):
    await deliver(store, "unsent", "a nasty remark")
    await review(store, "benign", "unsent")
    for post_id, text in (("unsent", "kind words"), ("skewed", "first"), ("skewed", "second")):
        await deliver(store, post_id, text)
    stored = tables.verdicts.c
    # The worker that judged the second edit of `skewed` had a clock that was behind.
    await backdate(store, 2, (stored.post_id == "unsent") | (stored.seq == 2))
    await sweep(store, timedelta(days=1))
    assert await rows(store, stored.post_id, stored.seq) == [("skewed", 1), ("skewed", 2), ("unsent", 2), ("unsent", 3)]
    await publish(store)
    await sweep(store)
    assert await post_ids(store) == set()


async def test_a_worker_expires_each_ledger_by_its_own_retention(make_parts, new_database):
    url = new_database()
    for group, days in (("brief", 2), ("lasting", 1e12), ("unrecorded", None), ("zulu", 2)):
        settings = {"database_url": url, "kafka": {"group": group}, "audit": {"rate": 0}}
        await deliver(await make_parts(**settings), group, "kind words")
        if days:
            async with worker(make_parts, ledger={"retention_days": days}, **settings) as parts:
                while group not in await parts.database.read(retention.recorded):
                    await asyncio.sleep(0.05)
    await backdate(parts, 5)

    async with worker(make_parts, database_url=url, ledger={"retention_days": 1}) as parts:
        while await post_ids(parts) & {"brief", "zulu"}:
            await asyncio.sleep(0.05)
    assert await post_ids(parts) == {"lasting", "unrecorded"}
    assert await parts.database.read(retention.unrecorded) == ["unrecorded"]


def write_as_released(folder, age):
    """An answer cache as commit d87744e left it."""
    folder.mkdir(exist_ok=True)
    with closing(sqlite3.connect(folder / "answers.db", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE answers (request TEXT PRIMARY KEY, post TEXT, author TEXT, body BLOB)")
        connection.execute("INSERT INTO answers VALUES ('old', '', '', ?)", [b'{"fields": {"analysis": "SECRET"}}'])
    os.utime(folder / "answers.db", (time.time() - age, time.time() - age))


async def test_cached_answers_expire_and_those_of_the_release_count_from_their_file(tmp_path):
    write_as_released(tmp_path, 10 * DAY)
    cache = answers.AnswerCache(tmp_path)
    cache.put("new", Post(id="p", text=""), {"fields": {}})
    for days, left in ((11, ["old", "new"]), (9, ["new"]), (0, [])):
        answers.expire(tmp_path, timedelta(days=days))
        assert [request for request in ("old", "new") if cache.get(request)] == left
    await cache.aclose()


async def test_a_worker_expires_the_answer_cache(make_parts, tmp_path):
    folder = tmp_path / "patmd-data"
    write_as_released(folder, 31 * DAY)
    async with worker(make_parts) as parts:
        while parts.answers.get("old"):
            await asyncio.sleep(0.05)
    assert b"SECRET" not in (folder / "answers.db").read_bytes()
