import asyncio
from datetime import timedelta
from unittest.mock import patch

import pytest

from detector.errors import Unavailable
from detector.evidence.precedent import Precedents
from detector.store import tables, tasks
from kb_sync.cases import curation
from kb_sync.reviews import settling
from tests.support.examples import add_case, deliver, picture, review
from tests.support.model_server import hang, status


async def settle(parts):
    while await parts.settler.settle_next():
        pass


async def history(parts, post_id):
    entries = await parts.database.read(parts.ledger.entries, post_id)
    return [f"{entry.verdict.decided_by} {entry.verdict.action}" for entry in entries]


async def test_identical_content_is_judged_once_until_its_patterns_change(parts, model):
    outcomes = await asyncio.gather(*(deliver(parts, f"p{n}", meta={"n": n}) for n in range(20)))
    await deliver(parts, "late")
    assert len(model.calls) == 1
    assert [outcome.verdicts[0].meta["n"] for outcome in outcomes] == list(range(20))
    assert len({outcome.verdicts[0].id for outcome in outcomes}) == 20
    await add_case(parts, "other", "benign", "unrelated", policy="sarcastic")
    await deliver(parts, "after another policy's case")
    assert len(model.calls) == 1
    await add_case(parts, "near", "benign", "one nasty remark")
    assert (await deliver(parts, "after its own")).verdicts[0].patterns and len(model.of_kind("judge")) == 2


async def test_one_review_settles_a_raid_and_an_appeal_reissues_it(store, model):
    for name in ("p1", "copy", "deleted", "edited", "own"):
        await deliver(store, name, meta={"name": name})
    await deliver(store, "shouted", "A nasty  REMARK")
    await deliver(store, "deleted", deleted=True)
    await deliver(store, "edited", "a different nasty remark")
    await review(store, "benign", "own", precedent=False)
    calls = len(model.calls)
    await review(store, "harmful")
    await settle(store)
    for name in ("copy", "shouted"):
        assert await history(store, name) == ["judge review", "precedent block"]
    assert await history(store, "deleted") == ["judge review"]
    assert await history(store, "edited") == ["judge review", "judge review"]
    assert await history(store, "own") == ["judge review", "moderator allow"]
    outbox = {verdict.post_id: verdict for verdict in await store.database.read(store.ledger.unpublished, 100)}
    assert (outbox["copy"].seq, outbox["copy"].meta) == (2, {"name": "copy"})

    await review(store, "benign", authority=1)
    await settle(store)
    assert await history(store, "copy") == ["judge review", "precedent block", "precedent allow"]
    assert len(model.calls) == calls


@pytest.mark.parametrize("fall", ["retracted", "retired"])
async def test_copies_are_judged_anew_when_their_precedent_falls_even_after_an_outage(store, model, fall):
    await review(store, "harmful", post={"text": "a kind remark"})
    await deliver(store, "copy", "a kind remark")
    await (review(store, retract=True) if fall == "retracted" else store.database.write(curation.retire, "p1"))
    model.fault = status(401)
    with pytest.raises(Unavailable):
        await settle(store)
    model.fault = None
    await store.database.write(lambda c: c.execute(tables.tasks.update().values(not_before=tables.tasks.c.added_at)))
    await settle(store)
    assert await history(store, "copy") == ["precedent block", "judge allow"]


async def test_a_waiting_reencoded_copy_is_settled_and_freed_again(parts):
    await deliver(parts, "p1", images=[picture().data_uri])
    await deliver(parts, "copy", images=[picture(kind="GIF").data_uri])
    await deliver(parts, "other", images=[picture("blue").data_uri])
    await review(parts, "harmful")
    await settle(parts)
    await review(parts, "benign", authority=1)
    await settle(parts)
    assert await history(parts, "copy") == ["judge review", "precedent block", "judge review"]
    assert await history(parts, "other") == ["judge review"]


async def test_a_copy_in_flight_takes_the_decision_made_meanwhile(parts, model):
    slow = [True]
    model.fault = hang(lambda call: slow)
    judging = asyncio.create_task(deliver(parts, "copy"))
    while not model.calls:
        await asyncio.sleep(0.01)
    await review(parts, "harmful", post={"text": "a nasty remark"})
    slow.clear()
    assert (await judging).verdicts[0].decided_by == "precedent"


async def test_overlapping_passes_come_to_an_end(parts):
    await review(parts, "harmful", post={"text": "a remark"})
    [first] = await parts.database.write(tasks.lease, "copies", 1)
    await review(parts, "benign")
    [second] = await parts.database.write(tasks.lease, "copies", 1)
    for change in (first, second):
        await parts.database.write(parts.settler._finish, change, reissued=False)
    assert not await parts.database.read(tasks.any_due, "copies")


@pytest.mark.parametrize(("post_id", "kind"), [("p1", "PNG"), ("copy", "PNG"), ("copy", "GIF")])
async def test_a_post_in_flight_drops_a_decision_withdrawn_meanwhile(make_parts, model, post_id, kind):
    parts, slow = await make_parts(policies=["hateful", "offensive"]), [True]
    await review(parts, "harmful", policy="hateful", post={"text": "a kind remark", "images": [picture().data_uri]})
    precedent, found = Precedents.find, asyncio.Event()

    async def find(self, reading, policy):
        if result := await precedent(self, reading, policy):
            found.set()
        return result

    model.fault = hang(lambda call: slow)
    with patch.object(Precedents, "find", find):
        judging = asyncio.create_task(deliver(parts, post_id, "a kind remark", images=[picture(kind=kind).data_uri]))
        while not (model.calls and (post_id == "p1" or found.is_set())):
            await asyncio.sleep(0.01)
    await review(parts, policy="hateful", retract=True)
    slow.clear()
    assert [(each.decided_by, each.action) for each in (await judging).verdicts] == [("judge", "allow")] * 2


async def test_a_copy_is_not_freed_if_its_precedent_returns_while_it_is_judged_anew(parts, model):
    slow = [True]
    await review(parts, "harmful", post={"text": "a kind remark"})
    await deliver(parts, "copy", "a kind remark")
    await review(parts, retract=True)
    model.fault = hang(lambda call: slow)
    settling = asyncio.create_task(parts.settler.settle_next())
    while not model.calls:
        await asyncio.sleep(0.01)
    await review(parts, "harmful")
    slow.clear()
    await settling
    await settle(parts)
    assert await history(parts, "copy") == ["precedent block"]


async def test_a_post_whose_own_review_is_withdrawn_takes_the_precedent_that_stands_now(parts, monkeypatch):
    monkeypatch.setattr(settling, "_SECOND_LOOK", timedelta(0))
    await review(parts, "benign", post={"text": "a remark"})
    await deliver(parts, "copy", "a remark")
    await review(parts, "harmful", "copy", precedent=False)
    await review(parts, "harmful", authority=1)
    await settle(parts)
    await review(parts, post_id="copy", retract=True)
    await settle(parts)
    assert (await history(parts, "copy"))[-1] == "precedent block"
