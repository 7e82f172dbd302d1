"""A removal reaches back to the allowed posts that are like it."""

import random

import pytest
import sqlalchemy as sa

from detector.concurrency import together
from detector.store import tables
from kb_sync.reviews import sweep
from kb_sync.reviews.undo import ReviewUndoer, Selection
from tests.support.examples import deliver, nonsense, review

NOTE = "Teapot is a slur here."
RAID = {
    "r1": "The teapots have taken over the council",
    "r2": "Half the council is teapots now",
    "r3": "No teapots should be let near our schools",
}
OTHERS = {"tea": "I bought my gran two teapots", "dog": "My dog loves a long walk in the park"}


@pytest.fixture(autouse=True)
def a_judge_that_heeds_the_note(model):
    model.score = lambda call: 0.99 if NOTE in call.prompt and "gran" not in call.text else 0.1


async def raided(parts):
    for post_id, text in (RAID | OTHERS).items():
        await deliver(parts, post_id, text, author=f"by {post_id}", meta={"of": post_id})
    return await review(parts, "harmful", "r1", note=NOTE, reviewer="ann")


async def swept(parts):
    while await parts.sweeper.sweep_next():
        pass


async def latest(parts):
    entries = {each: await parts.database.read(parts.ledger.entries, each) for each in RAID | OTHERS}
    return {post_id: own[-1].verdict for post_id, own in entries.items()}


async def cards(parts):
    return await parts.database.read(lambda connection: list(connection.scalars(sa.select(tables.cards.c.copies))))


async def actions(parts):
    return [verdict.action for verdict in (await latest(parts)).values()]


async def test_those_now_flagged_share_a_card_that_names_the_correction_until_it_is_undone(
    make_parts, new_database, model
):
    parts = await make_parts(database_url=new_database(), audit={"rate": 0}, thresholds={"block": 0.9})
    outcome = await raided(parts)
    await swept(parts)

    now = await latest(parts)
    assert await actions(parts) == ["block", "review", "review", "allow", "allow"]
    assert [(hold.code, outcome.case.id in hold.message) for hold in now["r2"].holds] == [("like_a_correction", True)]
    assert (now["r2"].seq, now["r2"].author, now["r2"].meta, now["tea"].seq) == (2, "by r2", {"of": "r2"}, 1)
    assert not any("dog" in call.text and NOTE in call.prompt for call in model.calls)
    assert await cards(parts) == [2]

    await review(parts, "harmful", "r3", reviewer="bob")
    await ReviewUndoer(parts.intake).undo(Selection("ann", post_id="r1"), None, dry_run=False)
    await swept(parts)
    assert await actions(parts) == ["allow", "allow", "block", "allow", "allow"]
    assert await cards(parts) == []


async def test_it_leaves_alone_what_a_person_has_decided_and_an_upheld_flag_starts_none(parts, model):
    await deliver(parts, "r2", RAID["r2"])
    await review(parts, "benign", "r2", reviewer="bob")
    await raided(parts)
    await swept(parts)
    assert await actions(parts) == ["block", "allow", "review", "allow", "allow"]

    await review(parts, "harmful", "r3", note=NOTE)
    assert not await parts.sweeper.sweep_next()


async def test_a_correction_that_is_undone_before_its_sweep_flags_nothing(parts, model):
    await raided(parts)
    await review(parts, None, "r1", reviewer="ann", retract=True)
    asked = len(model.calls)
    await swept(parts)
    assert (await actions(parts), len(model.calls)) == (["allow"] * 5, asked)


async def test_the_calls_of_a_sweep_are_bounded(parts, model, monkeypatch):
    monkeypatch.setattr(sweep, "MOST_CALLS", 10)
    draw = random.Random(0)
    await together(deliver(parts, f"x{n}", f"The teapots have taken {nonsense(draw, 1)}") for n in range(30))
    await raided(parts)
    asked = len(model.calls)
    await swept(parts)
    assert 7 <= len(model.calls) - asked <= 10
