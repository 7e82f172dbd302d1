"""The review rules, on SQLite and PostgreSQL."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.errors import BadInput, Unavailable
from detector.evidence.authority import among_reviews
from detector.store import cases, retention, revisions, tasks
from detector.store.reviews import StoredReview
from kb_sync.cases import curation
from kb_sync.reviews.lookup import PostNotFound
from tests.support.examples import add_case, arrival, deliver, review

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)


def at(minutes):
    return NOON + timedelta(minutes=minutes)


async def test_a_correction_gets_a_verdict_at_once_and_its_pattern_afterwards(store, model):
    [wrong] = (await deliver(store)).verdicts
    model.stop()
    taken = await review(store, "benign", note="it is a quotation")
    assert (taken.verdict.action, taken.verdict.seq, taken.verdict.decided_by) == ("allow", 2, "moderator")
    assert await store.database.read(store.ledger.unpublished, 9) == [taken.verdict]
    with pytest.raises(Unavailable):
        await store.pattern_writer.write(taken.case.id)
    model.start()
    assert await store.pattern_writer.write_queued() == 1
    case, prompt = await store.database.read(cases.get, taken.case.id), model.of_kind("pattern")[0].prompt
    assert case.guides and case.tree and case.written_by == "scripted"
    assert wrong.rationale in prompt and "it is a quotation" in prompt and "This post is benign" in prompt
    assert await store.database.read(tasks.count, "pattern") == 0


async def test_an_agreeing_review_is_a_case_with_no_pattern(store):
    await deliver(store, "fine", "fine")
    await deliver(store, "nasty", "nasty")
    allowed, blocked = await review(store, "benign", "fine"), await review(store, "harmful", "nasty")
    assert allowed.verdict is None and blocked.verdict.action == "block"
    assert await store.pattern_writer.write_queued() == 0


async def test_authority_wins_then_time_and_a_repeat_changes_nothing(store):
    await deliver(store)
    assert (await review(store, "harmful", reviewed_at=at(2))).outcome == "learned"
    assert (await review(store, "benign", reviewed_at=at(1))).outcome == "unchanged"
    appeal = await review(store, "benign", reviewed_at=at(0), authority=1)
    assert (appeal.case.label, appeal.verdict.action) == ("benign", "allow")
    for again in ({"reviewed_at": at(0), "authority": 1}, {}, {"reviewed_at": at(9)}):
        assert (await review(store, "benign" if "authority" in again else "harmful", **again)).outcome == "unchanged"
    assert (await store.database.read(revisions.head)).revision == 2


async def test_a_flipped_label_retires_the_old_pattern(store):
    await deliver(store)
    await store.pattern_writer.write((await review(store, "benign")).case.id)
    flipped = (await review(store, "harmful")).case
    assert (flipped.label, flipped.pattern, flipped.wrong_rationale) == ("harmful", None, None)


async def test_a_pattern_written_for_a_label_that_has_flipped_meanwhile_is_dropped(store, model):
    await deliver(store)
    case = (await review(store, "benign")).case
    model.fault = lambda call: asyncio.sleep(0.3)
    writing = asyncio.create_task(store.pattern_writer.write(case.id))
    await asyncio.sleep(0.1)
    await review(store, "harmful")
    assert (await writing).pattern is None
    assert await store.database.read(tasks.count, "pattern") == 1


async def test_a_retraction_brings_back_what_stood_before(store):
    [ours] = (await deliver(store)).verdicts
    await review(store, "harmful", reviewer="first")
    await review(store, "benign", reviewer="appeals", authority=1)
    assert (await review(store, retract=True, reviewer="appeals")).verdict.action == "block"
    assert (await review(store, retract=True, reviewer="appeals")).outcome == "unchanged"
    withdrawn = await review(store, retract=True)
    assert withdrawn.case.status == "retired"
    assert (withdrawn.verdict.action, withdrawn.verdict.judge, withdrawn.verdict.seq) == ("review", ours.judge, 5)
    with pytest.raises(BadInput, match="withdrawn"):
        await store.database.write(curation.approve, "p1")


async def test_a_retraction_leaves_an_imported_label(store):
    await add_case(store, "p1", "harmful", "imported")
    assert (await review(store, "benign")).case.label == "benign"
    case = (await review(store, retract=True)).case
    assert (case.label, case.status, case.lacks_pattern) == ("harmful", "active", True)


async def test_a_review_is_about_the_edit_that_it_saw(store):
    [first] = (await deliver(store, text="nasty one", came=arrival(at(0)))).verdicts
    redelivered = arrival(at(1))
    await review(store, "benign", came=redelivered)
    [second] = (await deliver(store, text="nasty two", came=arrival(at(5)))).verdicts
    for taken in [
        await review(store, "benign", came=redelivered),
        await review(store, "benign", reviewed_at=at(3)),
        await review(store, "benign", verdict_id=first.id),
    ]:
        assert (taken.case.content_hash, taken.verdict) == (first.content_hash, None)
    assert (await review(store, "benign")).verdict.content_hash == second.content_hash


async def test_a_review_that_carries_a_later_version_is_about_that_edit(store):
    await deliver(store, text="good morning", version=1)
    assert (await review(store, "harmful", post={"text": "coded words", "version": 2})).verdict.action == "block"
    [edit] = (await deliver(store, text="coded words", version=2)).verdicts
    [bystander] = (await deliver(store, "other", "good morning")).verdicts
    assert (edit.decided_by, edit.action, bystander.action) == ("moderator", "block", "allow")
    reworded = await review(store, "benign", post={"text": "<p>coded words</p>", "version": 2})
    assert reworded.verdict.content_hash == edit.content_hash


async def test_a_review_that_lands_while_the_post_is_judged_again_wins(store, model):
    await deliver(store)
    await review(store, "harmful", "warm-up", post={"text": "loads the encoder"})
    model.fault = lambda call: asyncio.sleep(1)
    resent = asyncio.create_task(deliver(store))
    await asyncio.sleep(0.2)
    await review(store, "benign")
    [verdict] = (await resent).verdicts
    assert (verdict.action, verdict.decided_by, verdict.seq) == ("allow", "moderator", 3)


async def test_a_moderators_allow_is_not_carried_to_a_resent_post_with_unseen_parts(make_parts):
    parts = await make_parts(media={"max_text_chars": 10})
    await deliver(parts, text="Fine words, then more")
    assert (await review(parts, "benign")).verdict.action == "allow"
    assert (await deliver(parts, text="Fine words, then worse")).verdicts[0].action == "review"


async def test_a_review_needs_its_post_from_the_ledger_a_case_or_itself(store):
    with pytest.raises(PostNotFound):
        await review(store, "harmful")
    assert (await review(store, "harmful", post={"text": "carried"})).case.lacks_pattern
    await deliver(store, "old")
    await review(store, "benign", "old")
    with pytest.raises(PostNotFound, match="no verdict 'typo'"):
        await review(store, "harmful", "old", verdict_id="typo")
    await store.database.write(lambda connection: connection.exec_driver_sql("DELETE FROM outbox"))
    await retention.sweep(store.database, store.ledger.name, timedelta(0))
    appeal = await review(store, "harmful", "old", authority=1)
    assert (appeal.verdict.action, appeal.verdict.seq) == ("block", 3)


async def test_a_review_names_its_policy_or_its_verdict(make_parts):
    parts = await make_parts(policies=["hateful", "offensive"])
    _, offensive = (await deliver(parts)).verdicts
    with pytest.raises(BadInput, match="unknown policy 'rude'"):
        await review(parts, "benign", policy="rude")
    assert (await review(parts, "benign", verdict_id=offensive.id)).case.policy == "offensive"


said = st.tuples(
    st.sampled_from(["benign", "harmful", None]),
    st.integers(0, 2),
    st.integers(0, 6),
    st.sampled_from(["a", "b", None]),
)


@given(st.lists(said, max_size=7), st.randoms())
def test_the_standing_review_does_not_depend_on_arrival_order(rows, random):
    reviews = [
        StoredReview(str(n), "c", "p", "p", label, authority, at(minute), reviewer, None, None, True)
        for n, (label, authority, minute, reviewer) in enumerate(rows)
    ]
    winner = among_reviews(reviews)
    assert among_reviews(random.sample(reviews, len(reviews))) == winner
    if reviews and all(each.label for each in reviews):
        best = max(reviews, key=lambda each: (each.authority, each.reviewed_at, each.label))
        assert (winner.authority, winner.label) == (best.authority, best.label)
