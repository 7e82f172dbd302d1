"""Export, restore and erasure, on SQLite and PostgreSQL."""

import asyncio
import base64
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from detector.errors import BadInput
from detector.store import cases, clauses, tables
from kb_sync.cases import backup, curation, erasure
from kb_sync.cases.erasure import erase
from stream.records import from_ms
from tests.support.examples import add_case, arrival, deliver, dumped, judge, picture, review


async def exported(parts, **options):
    lines = []
    await parts.database.read(backup.export, lines.append, **options)
    return lines


def everything(lines):
    """Every stored value as text, verdicts' bodies included."""
    bodies = [base64.b64decode(json.loads(line)["row"]["body"]) for line in lines if b'"table":"verdicts"' in line]
    return b"".join([*lines, *bodies]).decode()


async def populate(parts):
    await add_case(parts, "imported", "harmful", "Other words \x00\ud800", [picture("blue")])
    await deliver(parts, "p1", "A nasty SECRET", images=[picture().data_uri], author="u1", meta={"k": "SECRET"})
    await deliver(parts, "p1", "A nasty SECRET, edited", author="u1")
    case = (await review(parts, "benign", note="SECRET note")).case
    await parts.pattern_writer.write(case.id)
    await parts.database.write(curation.edit, case.id, "A SECRET pattern")
    [citing] = (await deliver(parts, "p2", "A nasty thing", author="u2")).verdicts
    assert citing.patterns[0].case_id == case.id


async def test_an_export_round_trips_between_databases(store, make_parts, tmp_path):
    await populate(store)
    lines = await exported(store)
    other = await make_parts(data_dir=tmp_path / "other")
    await other.database.write(backup.restore, lines)
    assert sorted(await exported(other)) == sorted(lines)
    assert (await judge(other, "nasty"))[0].patterns == (await judge(store, "nasty"))[0].patterns
    assert await store.database.write(backup.restore, lines) == {}
    assert "A nasty thing" not in everything(await exported(store, ledger=False))


async def test_a_restore_adds_to_a_store_that_has_cases(store, make_parts, tmp_path):
    other = await make_parts(data_dir=tmp_path / "other")
    await populate(other)
    await add_case(store, "own", "benign", "Own words")
    await judge(store, "words")
    await store.database.write(backup.restore, await exported(other))
    await add_case(store, "later", "benign", "Later words")
    assert [c.post_id for c in await store.database.read(cases.select, clauses.as_of(None))] == [
        "own",
        "imported",
        "p1",
        "later",
    ]
    assert (await judge(store, "A nasty SECRET"))[0].patterns[0].text == "A SECRET pattern"


async def test_the_first_format_version_still_restores(store):
    with Path(__file__).with_name("export-v1.jsonl").open("rb") as lines:
        await store.database.write(backup.restore, lines)
    shown = await store.database.read(dumped(curation.show), "p1")
    assert (shown["label"], shown["pattern"], len(shown["history"]), len(shown["reviews"])) == (
        "benign",
        "A SECRET pattern",
        2,
        1,
    )
    assert [entry.verdict.seq for entry in await store.database.read(store.ledger.entries, "p1")] == [1, 2, 3]
    assert (await judge(store, "A nasty SECRET"))[0].patterns[0].case_id == shown["id"]


async def test_a_damaged_export_restores_nothing(store, make_parts, tmp_path):
    other = await make_parts(data_dir=tmp_path / "other")
    await populate(other)
    lines, before = await exported(other), await exported(store)
    for damaged, cause in [
        (lines[:-1], "cut short"),
        ([*lines[:-2], lines[-1]], "damaged"),
        ([*lines[:5], lines[5][:40]], "line 6"),
        ([b'{"id": 1}'], "not a file from"),
        ([], "not a file from"),
    ]:
        with pytest.raises(BadInput, match=cause):
            await store.database.write(backup.restore, damaged)
    assert await exported(store) == before


@pytest.mark.parametrize("whom", [(["p1"], []), ([], ["u1"])])
async def test_what_is_erased_is_gone_everywhere_and_stays_gone(store, make_parts, tmp_path, whom):
    await populate(store)
    before, earlier = await exported(store), arrival()
    erased = await erase(store.database, *whom)
    assert (erased.cases, erased.verdicts, erased.reviews, erased.quoted_by) == (1, 3, 1, {"p2"})
    after = await exported(store)
    assert "SECRET" in everything(before) and "SECRET" not in everything(after) and '"u1"' not in everything(after)
    assert sum(b'"table":"pictures"' in line for line in after) == 1 and "A nasty thing" in everything(after)
    assert not (await judge(store, "A nasty SECRET"))[0].patterns
    assert [p.text for p in (await judge(store, "Other words"))[0].patterns] == ["pattern of imported"]

    assert (await deliver(store, "p1", "A nasty SECRET", came=earlier)).skipped == "erased"
    assert (await review(store, "harmful", post={"text": "A nasty SECRET"})).outcome == "erased"
    assert await add_case(store, "p1", "harmful", "A nasty SECRET") is None
    [edit] = (await deliver(store, "p1", "A nasty SECRET", meta={"k": "SECRET"})).verdicts
    assert (edit.action, edit.error.code, edit.seq) == ("review", "erased", 4)
    await store.database.write(backup.restore, before)
    assert "SECRET" not in everything(await exported(store))

    # A later export carries the erasure to a store that was restored from an earlier one.
    other = await make_parts(data_dir=tmp_path / "other")
    for lines in (before, after):
        await other.database.write(backup.restore, lines)
    assert "SECRET" not in everything(await exported(other))


async def test_erasing_an_author_covers_their_backlog_but_not_what_they_post_later(store):
    await erase(store.database, [], ["u1"])
    backlog = arrival(datetime.now(UTC) - timedelta(hours=1))
    assert (await deliver(store, "old", author="u1", came=backlog)).skipped == "erased"
    assert (await deliver(store, "new", author="u1")).verdicts[0].decided_by == "judge"


async def test_a_post_erased_while_it_is_judged_is_not_stored(store, model):
    model.fault = lambda call: asyncio.sleep(0.5)
    judging = asyncio.create_task(deliver(store, text="SECRET"))
    await asyncio.sleep(0.2)
    await erase(store.database, ["p1"], [])
    assert (await judging).skipped == "erased" and "SECRET" not in everything(await exported(store))


async def test_content_that_another_post_shares_stays_and_is_reported(store):
    await deliver(store, "p1")
    await deliver(store, "copy")
    assert (await erase(store.database, ["p1"], [])).shared_contents == 1
    assert (await review(store, "benign", "copy")).outcome == "learned"


async def test_an_erased_authors_post_with_no_true_time_goes_to_review_and_a_redelivery_leaves_no_id(store):
    early = arrival()
    await erasure.erase(store.database, [], ["u9"])
    assert (await deliver(store, "old", author="u9", came=early)).skipped == "erased"
    assert await store.database.read(lambda connection: connection.execute(tables.posts.select()).all()) == []
    [verdict] = (await deliver(store, "new", author="u9", came=arrival(from_ms(None)))).verdicts
    assert (verdict.action, verdict.error.code) == ("review", "erased")
