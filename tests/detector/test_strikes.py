"""`author_removals`, and what it does to an author's posts."""

from ops.api import Moderator
from tests.support.examples import deliver, review


async def counts(parts, post_id, author="ada", **fields):
    outcome = await deliver(parts, post_id, f"fine words in {post_id}", author=author, **fields)
    return [each.author_removals for each in outcome.verdicts]


async def test_it_counts_the_posts_that_a_person_removed_and_that_stay_removed(make_parts, new_database):
    parts = await make_parts(database_url=new_database(), policies=["hateful", "spam"], thresholds={"block": 0.8})
    await deliver(parts, "auto", "a nasty remark", author="ada")
    assert await counts(parts, "a") == await counts(parts, "b") == [0, 0]

    await review(parts, "harmful", "a", policy="hateful")
    await review(parts, "harmful", "a", policy="spam")
    await review(parts, "harmful", "b", policy="hateful")
    removal = (await parts.database.read(parts.ledger.entries, "b"))[-1].verdict
    assert (removal.action, removal.author_removals) == ("block", 2)
    assert (await counts(parts, "c"), await counts(parts, "d", "bo")) == ([2, 2], [0, 0])

    await review(parts, "benign", "b", policy="hateful")
    assert await counts(parts, "e") == [1, 1]
    await Moderator(parts).erase(posts=["a"])
    assert await counts(parts, "f") == [0, 0]


async def test_a_removal_for_self_harm_is_no_strike(make_parts):
    parts = await make_parts(policies=["hateful", "self-harm"])
    await counts(parts, "a")
    await review(parts, "harmful", "a", policy="self-harm")
    assert await counts(parts, "b") == [0, 0]
    await review(parts, "harmful", "b", policy="hateful")
    assert await counts(parts, "c") == [1, 0]


async def test_such_an_author_takes_no_shortcut_and_the_judge_isnt_told(make_parts, model):
    parts = await make_parts(quick={"below": 0.2})
    await deliver(parts, "old", "The teapots have taken over", author="ada")
    await review(parts, "harmful", "old")
    theirs, ours = [
        (await deliver(parts, name, "Lovely weather today", author=name)).verdicts[0] for name in ("bo", "ada")
    ]
    assert (theirs.decided_by, ours.decided_by, ours.action) == ("quick", "judge", "allow")
    assert "ada" not in model.of_kind("judge")[-1].prompt.split()
