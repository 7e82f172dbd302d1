"""The store, on SQLite and on PostgreSQL."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from detector.errors import Unavailable, UsageError
from detector.store import cases, clauses, contents, retention, revisions, tables
from detector.store.database import Database
from kb_sync.cases import curation
from tests.support.examples import add_case, arrival, deliver, path, picture, review
from tests.support.ports import free_port

ODD = "\x00 \ud800 \uffff0000 \U0001f600 مرحبا '; DROP TABLE cases; -- %s"


def count(connection, table):
    return connection.scalar(sa.select(sa.func.count()).select_from(table))


async def test_the_migrations_make_the_tables_that_the_code_expects(store):
    assert await store.database.read(lambda c: compare_metadata(MigrationContext.configure(c), tables.metadata)) == []


async def test_workers_that_start_together_migrate_once(new_database):
    url = new_database()
    databases = [Database(url) for _ in range(4)]
    await asyncio.gather(*(database.migrate() for database in databases))
    assert await databases[0].read(count, tables.head) == 1
    await asyncio.gather(*(database.aclose() for database in databases))


async def test_a_later_releases_database_is_refused(store):
    await store.database.write(lambda c: c.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(UsageError, match="upgrade patmd"):
        await store.database.migrate()


async def test_a_database_that_is_down_is_named_without_its_password():
    database = Database(f"postgresql://ada:hunter2@127.0.0.1:{free_port()}/db")
    with pytest.raises(Unavailable, match="database_url") as raised:
        await database.migrate()
    assert "hunter2" not in str(raised.value)
    await database.aclose()


async def test_any_text_survives(store):
    case = await add_case(store, ODD, "harmful", ODD, [picture()], [path(ODD, ODD, ODD, ODD)], pattern=ODD, author=ODD)
    assert await store.database.read(cases.get, case.id) == case
    content = await store.database.read(contents.load, case.content_hash)
    assert (content.text, content.hash, len(content.pictures)) == (ODD, case.content_hash, 1)
    [verdict] = (await deliver(store, ODD, ODD, meta={ODD: ODD}, policies=["offensive"])).verdicts
    assert [entry.verdict for entry in await store.database.read(store.ledger.entries, ODD)] == [verdict]


async def test_earlier_states_are_kept(store):
    case = await add_case(store, "p", "harmful", "text", pattern="first")
    between = datetime.now(UTC)
    await store.database.write(curation.edit, case.id, "second")
    await store.database.write(curation.retire, case.id)
    states = [await store.database.read(cases.select, clauses.as_of(revision)) for revision in range(4)]
    assert [[(each.pattern, each.status) for each in found] for found in states] == [
        [],
        [("first", "active")],
        [("second", "active")],
        [("second", "retired")],
    ]
    assert await store.database.read(revisions.before, between) == 1


async def test_concurrent_writers_commit_revisions_in_order_and_skip_none(make_parts, new_database):
    url = new_database()
    writers = [await make_parts(database_url=url) for _ in range(3)]
    writing = asyncio.gather(*(add_case(writers[n % 3], f"p{n % 40}", "benign", f"text {n % 40}") for n in range(60)))
    while not writing.done():
        head, rows = await writers[0].database.read(lambda c: (revisions.head(c).revision, count(c, tables.cases)))
        assert head == rows
    await writing
    assert [case.revision for case in await writers[0].database.read(cases.select)] == list(range(1, 41))


async def test_racing_workers_publish_one_verdict_and_racing_edits_get_their_own_seq(make_parts, new_database, model):
    url, same = new_database(), arrival()
    workers = [await make_parts(database_url=url) for _ in range(3)]
    model.fault = lambda call: asyncio.sleep(0.2)
    first, *others = await asyncio.gather(*(deliver(worker, came=same) for worker in workers))
    assert len(model.calls) == 3 and others == [first, first]
    edits = await asyncio.gather(*(deliver(workers[n % 3], text=f"edit {n}") for n in range(9)))
    assert sorted(edit.verdicts[0].seq for edit in edits) == list(range(2, 11))


async def test_an_edit_that_is_overtaken_while_it_is_judged_gets_no_verdict(store, model):
    other = store.under(store.settings)
    model.fault = lambda call: asyncio.sleep(0.5 if call.text == "old" else 0)
    old, new = await asyncio.gather(deliver(store, text="old", version=1), deliver(other, text="new", version=2))
    assert (old.skipped, new.verdicts[0].seq) == ("outdated", 1)


async def test_retention_keeps_cases_and_seq_still_rises(store):
    await deliver(store, "gone", "forgotten", images=[picture().data_uri])
    await deliver(store, "gone", "forgotten too")
    await deliver(store, "kept", "fine")
    await review(store, "harmful", "kept")
    await retention.sweep(store.database, store.ledger.name, timedelta(days=1))
    assert await store.database.read(count, tables.contents) == 3
    await retention.sweep(store.database, store.ledger.name, timedelta(0))
    left = [await store.database.read(count, table) for table in (tables.contents, tables.pictures, tables.cases)]
    assert left == [1, 0, 1]
    assert [verdict.action for verdict in await store.database.read(store.ledger.unpublished, 9)] == ["block"]
    assert (await deliver(store, "gone", "edited much later")).verdicts[0].seq == 3


async def test_content_expires_though_verdicts_never_stop_coming(parts, monkeypatch):
    await deliver(parts, "old", "forgotten", images=[picture().data_uri])
    write, steps = parts.database.write, iter(range(20))

    async def after_another_post(*step):
        await deliver(parts, f"p{next(steps)}")
        return await write(*step)

    monkeypatch.setattr(parts.database, "write", after_another_post)
    await retention.sweep(parts.database, parts.ledger.name, timedelta(0))
    assert await parts.database.read(count, tables.pictures) == 0
