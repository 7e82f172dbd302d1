"""One action a post, and policies in the shadow."""

import random
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from detector.errors import NotFound
from detector.live import rulings
from detector.messages import BY_STRICTNESS, Post
from detector.store import retention, tables
from detector.store.ledger import mark_published
from ops.api import Moderator
from tests.support.examples import deliver, review, settle

POLICIES, POSTS = ["hateful", "spam", "threats"], ["a", "b", "c"]


async def outbox(parts):
    later = await parts.database.read(parts.ledger.unpublished, 1000)
    await parts.database.write(mark_published, *(each.id for each in later))
    return later


async def cards(parts):
    return await parts.database.read(lambda connection: list(connection.scalars(sa.select(tables.cards.c.lane))))


@pytest.mark.parametrize("seed", range(4))
async def test_a_consumer_that_keeps_the_post_action_of_the_highest_seq_is_always_right(make_parts, model, seed):
    parts = await make_parts(policies=POLICIES[:2], shadow=POLICIES[2:], thresholds={"block": 0.95})
    draw, heard, posted = random.Random(seed), [], set()
    model.score = lambda call: random.Random(f"{seed} {call.prompt}").choice([0.1, 0.1, 0.7, 0.99])
    for _ in range(30):
        post_id, policy = draw.choice(POSTS), draw.choice([*POLICIES, None])
        if post_id not in posted or draw.random() < 0.35:
            asked = draw.sample(POLICIES, draw.randint(0, 2))
            outcome = await deliver(parts, post_id, f"some words, number {draw.randint(1, 3)}", policies=asked)
            heard += [each for each in outcome.verdicts if not each.shadow]
            posted.add(post_id)
        else:
            label = draw.choice(["harmful", "benign", None])
            await review(parts, label, post_id, policy=policy, retract=label is None, reviewer=draw.choice("xy"))
            await settle(parts)
        heard += await outbox(parts)

        draw.shuffle(heard)
        for each in posted:
            theirs = [verdict for verdict in heard if verdict.post_id == each]
            latest = await parts.database.read(rulings.latest, parts.ledger, each)
            live = [verdict.action for name, verdict in latest.items() if name != "threats"]
            assert max(theirs, key=lambda verdict: verdict.seq).post_action == max(live, key=BY_STRICTNESS.index)
            assert len({verdict.seq for verdict in theirs}) == len(theirs)
    assert {each.policy for each in heard} == set(POLICIES[:2])


async def test_no_verdict_of_a_post_that_another_policy_blocks_says_allow_even_after_expiry(make_parts, new_database):
    parts = await make_parts(database_url=new_database(), policies=POLICIES[:2], audit={"rate": 0})
    await deliver(parts, "p1", "plain words")
    await review(parts, "harmful", policy="spam")
    [removal] = await outbox(parts)
    await retention.sweep(parts.database, parts.ledger.name, timedelta(0))
    assert not await parts.database.read(parts.ledger.entries, "p1")

    await review(parts, "benign", policy="hateful")
    later = await outbox(parts)
    assert [(each.action, each.post_action) for each in later] == [("block", "block"), ("allow", "block")]
    assert removal.seq < later[0].seq < later[1].seq


async def test_a_block_doesnt_expire_before_the_posts_other_verdicts(make_parts, model):
    parts = await make_parts(policies=POLICIES[:2], thresholds={"block": 0.8}, audit={"rate": 0})
    await deliver(parts, "p1", "a nasty remark")
    old = datetime.now(UTC) - timedelta(days=2)
    ageing = sa.update(tables.verdicts).where(tables.verdicts.c.policy == "spam").values(judged_at=old)
    await parts.database.write(lambda connection: connection.execute(ageing))
    await retention.sweep(parts.database, parts.ledger.name, timedelta(days=1))
    assert (await review(parts, "benign", policy="hateful")).verdict.post_action == "block"


async def test_a_shadow_policy_acts_on_nothing_and_is_compared_with_the_moderators(make_parts, new_database, model):
    store = {"database_url": new_database(), "policies": ["spam"], "audit": {"rate": 0}}
    parts = await make_parts(**store, shadow=["hateful"])
    model.score = lambda call: 0.9 if "nasty" in call.text and "race" in call.prompt else 0.1
    judged = await Moderator(parts).judge(Post(id="a", text="a nasty remark", author="ada"))
    assert [(each.policy, each.post_action) for each in judged] == [("spam", "allow")]
    assert [(each.policy, each.action) for each in judged.shadow] == [("hateful", "review")]
    await deliver(parts, "b", "a nasty cold")
    await deliver(parts, "c", "a sly remark")
    assert await cards(parts) == []

    taught = await review(parts, "harmful", "a", policy="hateful")
    assert (taught.case.status, await outbox(parts)) == ("active", [])
    await review(parts, "benign", "b")
    await review(parts, "harmful", "c")  # With no policy named, it is the live one's.
    assert [(each.post_id, each.policy, each.post_action) for each in await outbox(parts)] == [("c", "spam", "block")]
    [_, shadow] = (await Moderator(parts).status()).policies
    assert "flagged 1 of the 2 posts that moderators removed, and 1 of the 1 that they kept" in shadow.lines["shadow"]

    live = await make_parts(**store | {"policies": ["spam", "hateful"]})
    edit = await deliver(live, "a", "all is well now", policies=["spam"])
    assert {each.post_action for each in edit.verdicts} == {"block"}


async def test_a_shadow_policy_makes_audits_and_no_statement(make_parts):
    parts = await make_parts(shadow=["hateful"], audit={"rate": 1})
    [verdict] = (await deliver(parts)).verdicts
    assert (verdict.action, verdict.post_action, verdict.audit, await cards(parts)) == ("review", None, True, [2])
    with pytest.raises(NotFound, match="only in the shadow"):
        await Moderator(parts).statement("p1")
