"""A removal stays until a person says otherwise, and reaches as far as it should."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from detector.errors import BadInput
from detector.live import rulings
from detector.messages import Post
from detector.store import cards, cases, guidance, retention, tasks
from detector.store.guidance import Guidance
from detector.waiting import CardKind
from kb_sync.patterns import approval
from ops.api import Moderator
from ops.desk.queue import listing
from tests.support.examples import approve, arrival, deliver, dumped, review, settle
from tests.support.image_host import ImageHost

SLY = "a sly remark about the neighbours"
TWO = ["hateful", "spam"]
NO_AUDITS = {"audit": {"rate": 0}}


async def queue(parts):
    """Each card, as its post and whether it is for a lead."""
    listed = await parts.database.read(dumped(listing), parts.ledger, parts.policies.names, 50)
    return [(card["verdict"]["post_id"], card["escalated"]) for card in listed["items"]]


async def now(parts, post_id="p1"):
    latest = await parts.database.read(rulings.latest, parts.ledger, post_id)
    return {name: verdict.action for name, verdict in latest.items()}


async def sent(parts, text, post_id="p1", **fields):
    [verdict] = (await deliver(parts, post_id, text, **fields)).verdicts
    return verdict.action, [hold.code for hold in verdict.holds]


@pytest.fixture
async def store(make_parts, new_database):
    return await make_parts(database_url=new_database(), **NO_AUDITS)


@pytest.fixture
def version(make_parts, tmp_path):
    """Starts a worker on the same store, with that version of one policy."""

    def start(number):
        (file := tmp_path / "house.toml").write_text(f'version = "{number}"\ndefinition = "Rule {number}."')
        return make_parts(policies=[str(file)], **NO_AUDITS)

    return start


async def test_an_edit_that_looks_benign_stays_blocked_and_gets_a_card(store):
    await deliver(store, text=SLY)
    await review(store, "harmful")
    assert await sent(store, "a nasty edit") == ("block", []) and await queue(store) == []
    assert await sent(store, "Soup is on") == ("block", ["edited_after_removal"])
    assert await queue(store) == [("p1", False)]
    assert (await review(store, "benign")).verdict.action == "allow" and await queue(store) == []
    assert await sent(store, "Soup is on at six") == ("allow", [])
    assert await sent(store, SLY) == await sent(store, SLY, "repost") == ("block", [])


async def test_confirming_the_removal_closes_the_card(store):
    await deliver(store, text=SLY)
    await review(store, "harmful")
    await deliver(store, text="Soup is on")
    confirmed = (await review(store, "harmful")).verdict
    assert (confirmed.action, confirmed.holds, await queue(store)) == ("block", [], [])


async def test_only_as_high_an_authority_restores_an_edit(store):
    await deliver(store, text=SLY)
    await review(store, "harmful", authority=1)
    await deliver(store, text="Soup is on")
    assert await queue(store) == [("p1", True)]
    assert "higher authority" in (await review(store, "benign")).reason
    assert await now(store) == {"hateful": "block"}
    await review(store, "benign", authority=1)
    assert await now(store) == {"hateful": "allow"}


async def test_a_removal_that_the_edit_overtook_still_blocks_until_it_is_withdrawn(store):
    [first] = (await deliver(store, text=SLY)).verdicts
    await deliver(store, text="Soup is on")
    late = (await review(store, "harmful", verdict_id=first.id)).verdict
    assert (late.action, late.judge.label, await queue(store)) == ("block", "benign", [("p1", False)])
    await review(store, retract=True)
    assert (await now(store), await queue(store)) == ({"hateful": "allow"}, [])


async def test_approving_an_edit_that_is_gone_lifts_no_removal(store):
    [first] = (await deliver(store, text="Soup is on")).verdicts
    await deliver(store, text=SLY)
    await review(store, "harmful")
    await review(store, "benign", verdict_id=first.id)
    await retention.sweep(store.database, store.ledger.name, timedelta(0))
    assert (await sent(store, "Soup is on"))[0] == (await sent(store, "Bread is on"))[0] == "block"


async def test_an_approval_answers_no_hold_that_came_after_its_verdict(store):
    [seen] = (await deliver(store, text=f"{SLY}!!")).verdicts
    await deliver(store, "other", SLY)
    await review(store, "harmful", "other")
    await settle(store)
    assert "still waits" in (await review(store, "benign", verdict_id=seen.id)).reason
    assert await now(store) == {"hateful": "review"}
    assert (await review(store, "benign")).verdict.action == "allow"


async def test_a_picture_that_returns_lifts_no_removal(make_parts):
    parts = await make_parts(media={"allow_hosts": ["127.0.0.1"], "fetch_retries": 0})
    with closing(ImageHost()) as host:
        host.status = 503
        await deliver(parts, text=SLY, images=[f"{host.url}/red"])
        await review(parts, "harmful")
        host.status = 200
        await parts.rejudger.if_more_is_seen("p1")
        assert await now(parts) == {"hateful": "block"}
        assert (await sent(parts, SLY, images=[f"{host.url}/red"]))[0] == "block"


async def test_other_policies_or_a_trial_run_lift_no_removal(parts):
    await deliver(parts, text=SLY)
    await review(parts, "harmful")
    edit = Post(id="p1", text="Soup is on", policies=["spam"])
    for record in (False, True):
        verdicts = await Moderator(parts).judge(edit, record=record)
        assert {each.policy: each.action for each in verdicts} == {"spam": "allow", "hateful": "block"}


async def test_a_new_version_keeps_removals_and_holds_their_reposts(version):
    old = await version(1)
    for post_id, text, label in (("p1", SLY, "harmful"), ("kept", "a nasty quotation", "benign")):
        await deliver(old, post_id, text)
        await review(old, label, post_id)
    await deliver(old, "copy", SLY)
    new = await version(2)
    await settle(new)
    assert (await sent(new, SLY), await now(new, "copy")) == (("block", []), {"house": "block"})
    assert await sent(new, SLY, "repost") == ("review", ["policy_changed"])
    assert await sent(new, f"{SLY}!", "dodge") == ("review", ["resembles_removed"])
    assert await sent(new, "a nasty quotation", "again") == ("review", [])
    [held] = (await new.database.read(rulings.latest, new.ledger, "repost")).values()
    assert await new.database.read(cards.place, held.id) is CardKind.FLAGGED
    await review(new, "benign", "repost")
    assert await sent(new, SLY, "later") == ("allow", []) and await now(new) == {"house": "block"}


async def test_guidance_carries_over_until_it_is_replaced(version):
    async def approved(parts, words):
        draft = Guidance("house", parts.policies.enabled[0].version, [words], "test")
        await parts.database.write(guidance.add, draft)
        await approve(parts, draft.id)
        return draft.id

    async def in_use(parts):
        return (await deliver(parts, text="Soup is on")).verdicts[0].guidance_id

    old = await version(1)
    first = await approved(old, "Sly remarks count.")
    new = await version(2)
    assert await in_use(new) == first
    second = await approved(new, "Soup never counts.")
    assert (await in_use(new), await in_use(old)) == (second, first)
    for expected in (first, None):
        await new.database.write(approval.roll_back, new.policies.enabled[0])
        assert (await in_use(new), await in_use(old)) == (expected, first)


async def test_a_worker_leaves_the_tasks_of_a_policy_that_it_lacks(version, make_parts):
    owner = await version(1)
    for post_id in ("p1", "copy"):
        await deliver(owner, post_id, SLY)
    await review(owner, "harmful")
    stranger = await make_parts()
    await settle(stranger)
    assert await stranger.pattern_writer.write_queued() == 0
    await settle(owner)
    assert (await now(owner, "copy"), await owner.pattern_writer.write_queued()) == ({"house": "block"}, 1)


async def everyday(parts, text="ok", hours=30, author=lambda number: f"u{number}"):
    """Three old copies, and a removal of a new one."""
    for number in range(3):
        came = arrival(datetime.now(UTC) - timedelta(hours=hours))
        await deliver(parts, f"old{number}", text, came, author=author(number))
    await deliver(parts, "p1", text, author="troll")
    taken = await review(parts, "harmful")
    await settle(parts)
    return taken


@pytest.mark.parametrize(("answer", "action"), [("harmful", "block"), ("benign", "allow")])
async def test_an_everyday_text_settles_its_post_alone_and_a_lead_is_asked_once(store, answer, action):
    taken = await everyday(store)
    assert (taken.verdict.action, taken.settles, "a lead decides" in taken.reason) == ("block", 1, True)
    assert await sent(store, "ok", "p2") == await sent(store, "OK!", "p3") == ("allow", [])
    await review(store, "harmful", "p2")
    assert await queue(store) == [("old0", True)] and await store.database.read(tasks.count, "pattern") == 0
    await review(store, answer, "old0", authority=1)
    await settle(store)
    assert (await now(store, "old1"), await now(store)) == ({"hateful": action}, {"hateful": "block"})
    assert ("old0", True) not in await queue(store)


@pytest.mark.parametrize("unlike", [{"hours": 20}, {"author": lambda _: "troll"}, {"text": SLY}, {"text": "nasty lot"}])
async def test_any_other_removal_settles_the_copies(parts, unlike):
    await everyday(parts, **unlike)
    assert await now(parts, "old1") == {"hateful": "block"}


@pytest.fixture
async def two(make_parts, new_database, model):
    """Two policies. `nasty` is flagged under the first, and `both` under both."""
    model.score = lambda call: 0.9 if "both" in call.text or ("nasty" in call.text and "race" in call.prompt) else 0.1
    return await make_parts(database_url=new_database(), policies=TWO, **NO_AUDITS)


async def taught(parts):
    own = await parts.database.read(cases.of_posts, ["p1"])
    return {case.policy: case.label for case in own if case.status == "active"}


async def test_an_approval_with_no_policy_answers_the_waiting_cards(two):
    await deliver(two, text="both")
    came = arrival()
    assert [(await review(two, "benign", came=came)).outcome for _ in range(2)] == ["learned", "unchanged"]
    assert (await now(two), await queue(two)) == (dict.fromkeys(TWO, "allow"), [])
    assert await taught(two) == dict.fromkeys(TWO, "benign")
    await review(two, retract=True)
    assert await now(two) == dict.fromkeys(TWO, "review")


@pytest.mark.parametrize(
    ("text", "said", "learned"),
    [
        ("nasty", {}, {"hateful": "harmful"}),
        ("nasty", {"reason": "copyright"}, {}),
        ("both", {}, {}),
        (SLY, {}, {}),
    ],
)
async def test_a_removal_with_no_policy_teaches_only_a_lone_flag(two, text, said, learned):
    await deliver(two, text=text)
    await Moderator(two).report("p1", reporter="r")
    assert (await review(two, "harmful", **said)).verdict.action == "block"
    assert (await taught(two), await queue(two)) == (learned, [])
    statement = await Moderator(two).statement("p1")
    assert (statement.action, statement.automated_decision) == ("block", False)
    assert [each.policy for each in statement.grounds] == list(learned) and "couldn't be" not in statement.text
    assert "block" in [each.action for each in (await deliver(two, text="Soup is on")).verdicts]
    await review(two, "benign")
    assert (await now(two), await queue(two)) == (dict.fromkeys(TWO, "allow"), [])


async def test_a_lone_flags_removal_closes_the_other_policies_cards(two):
    await deliver(two, text="nasty", unseen=["a poll"])
    await review(two, "harmful")
    assert (await taught(two), await queue(two)) == ({"hateful": "harmful"}, [])


async def test_a_removal_for_another_reason_can_be_undone(parts):
    await deliver(parts, text="nasty")
    await review(parts, "harmful", reason="copyright", reviewer="ann")
    assert (await now(parts), await taught(parts)) == ({"hateful": "block"}, {})
    await Moderator(parts).undo_reviews("ann", since=datetime(2020, 1, 1, tzinfo=UTC))
    assert (await now(parts), await queue(parts)) == ({"hateful": "review"}, [("p1", False)])


async def test_a_note_has_a_limit(parts):
    await deliver(parts)
    with pytest.raises(BadInput, match="may have 4,000"):
        await review(parts, "harmful", note="x" * 4001)
    assert (await review(parts, "harmful", note="x" * 4000)).outcome == "learned"


async def test_a_report_waits_for_its_post(store):
    early = await Moderator(store).report("p1", reporter="r", reason="It is about me")
    assert (early.queued, await queue(store)) == (False, []) and "is kept" in early.reason
    assert await sent(store, "Soup is on") == ("allow", []) and await queue(store) == [("p1", False)]


async def test_a_card_counts_reports_up_to_a_limit(store, monkeypatch):
    monkeypatch.setattr("detector.store.cards.MOST_REPORTS", 3)
    await deliver(store, text="Soup is on")

    async def counted(reporters):
        for reporter in reporters:
            assert (await Moderator(store).report("p1", reporter=reporter)).queued
        return (await store.database.read(dumped(listing), store.ledger, TWO, 1))["items"][0]["reports"]

    assert await counted("abcde") == 3
    await review(store, "benign")
    assert await counted("f") == 1


async def test_an_earlier_approval_lifts_no_removal_whatever_its_authority(parts):
    await deliver(parts, text="a nasty quotation")
    await review(parts, "benign", authority=1)
    await deliver(parts, text=SLY)
    await review(parts, "harmful")
    assert (await sent(parts, "Soup is on"))[0] == "block"


async def test_an_approval_that_an_undo_brings_back_lifts_no_later_removal(parts):
    await deliver(parts, text="a nasty quotation")
    await review(parts, "benign", reviewer="ann")
    since = datetime.now(UTC)
    await review(parts, "harmful", reviewer="ann")
    await deliver(parts, text=SLY)
    await review(parts, "harmful", reviewer="bob")
    await Moderator(parts).undo_reviews("ann", since=since)
    assert (await sent(parts, "Soup is on"))[0] == "block"


@pytest.mark.parametrize("other", [{"label": "harmful"}, {"retract": True, "reviewer": "nobody"}])
async def test_another_review_revives_no_approval_that_a_hold_has_overtaken(parts, other):
    await deliver(parts, text="Soup is on", unseen=["a poll"])
    await review(parts, "benign", reviewer="lea", authority=1)
    await deliver(parts, text="Soup is on", unseen=["a poll"])
    await review(parts, **other)
    assert await now(parts) == {"hateful": "review"}


async def test_an_edit_of_a_blocked_copy_is_held_until_it_is_reviewed(store):
    for post_id in ("p1", "copy"):
        await deliver(store, post_id, SLY)
    await review(store, "harmful")
    await settle(store)
    for text in ("Soup is on", "Bread is on"):
        assert await sent(store, text, "copy") == ("review", ["edited_after_removal"])
    await review(store, "benign", "copy")
    assert await sent(store, "Tea is on", "copy") == ("allow", [])


async def test_an_approval_for_another_reason_lifts_no_policys_removal(parts):
    await deliver(parts, text="nasty")
    await review(parts, "harmful")
    await Moderator(parts).report("p1", reporter="r")
    await review(parts, "benign", reason="copyright")
    assert await now(parts) == {"hateful": "block"}


async def test_a_shadow_group_that_reads_a_review_first_takes_it_as_production_would(make_parts, model):
    live = await make_parts(policies=TWO, **NO_AUDITS)
    shadow = await make_parts(policies=TWO, kafka={"group": "shadow"}, **NO_AUDITS)
    await deliver(live, "old", "ok", arrival(datetime.now(UTC) - timedelta(hours=30)))
    for parts, score in ((live, 0.9), (shadow, 0.1)):
        model.score = lambda call, score=score: score if "edge" in call.text else 0.1
        await deliver(parts, "p1", "ok")
        await deliver(parts, "p2", "an edge case")
    await review(shadow, "harmful", policy="hateful")
    await review(shadow, "benign", "p2")
    await settle(live)
    assert await now(live, "old") == await now(live, "p2") == dict.fromkeys(TWO, "allow")
    assert await queue(live) == [("old", True)]


async def test_an_appeal_with_no_policy_outlasts_retention_and_a_redelivery(two):
    await deliver(two, text="nasty")
    await review(two, "harmful", came=(removal := arrival()))
    await retention.sweep(two.database, two.ledger.name, timedelta(0), unsent_too=True)
    assert (await review(two, "benign")).verdict.action == "allow"
    assert (await review(two, "harmful", came=removal)).outcome == "unchanged"
    assert {each.action for each in (await deliver(two, text="nasty")).verdicts} == {"allow"}


async def test_a_removed_reply_can_be_restored_after_its_parent_has_come(two):
    await deliver(two, text="nasty", context=[{"id": "parent"}])
    await review(two, "harmful", policy="hateful")
    await Moderator(two).judge(Post(id="parent", text="Hello there"))
    await review(two, "benign")
    assert await now(two) == dict.fromkeys(TWO, "allow")


async def test_a_retraction_may_overtake_its_review(parts):
    await deliver(parts, text="nasty")
    made = datetime.now(UTC)
    await review(parts, retract=True, reviewer="ann")
    await review(parts, "benign", reviewer="ann", reviewed_at=made)
    assert await now(parts) == {"hateful": "review"}


async def test_each_retraction_withdraws_the_next_edits_removal(parts):
    for text in (SLY, "Soup is on"):
        await deliver(parts, text=text)
        await review(parts, "harmful", reviewer="ann")
    for due in ("block", "allow"):
        await review(parts, retract=True, reviewer="ann")
        await settle(parts)
        await deliver(parts, text="Soup is on")
        assert await now(parts) == {"hateful": due}


async def test_a_lead_is_asked_again_if_the_copy_on_the_card_is_deleted(make_parts):
    parts = await make_parts(**NO_AUDITS)
    await everyday(parts)
    await deliver(parts, "old0", "", deleted=True)
    await deliver(parts, "p2", "ok")
    await review(parts, "harmful", "p2")
    assert await queue(parts) == [("old1", True)]


async def test_what_no_one_can_decide_still_expires(store):
    await deliver(store, text="Private words", policies=["typo"])
    await Moderator(store).erase(posts=["gone"])
    await deliver(store, "gone", "Back again")
    await retention.sweep(store.database, store.ledger.name, timedelta(0))
    assert await now(store) == await now(store, "gone") == {}


async def test_keeping_a_post_removed_that_was_edited_to_an_everyday_text_blocks_no_other(parts):
    await deliver(parts, "old", "ok", arrival(datetime.now(UTC) - timedelta(hours=30)), author="u1")
    for text in (SLY, "ok"):
        await deliver(parts, text=text, author="troll")
        await review(parts, "harmful")
    await settle(parts)
    assert (await now(parts), await now(parts, "old")) == ({"hateful": "block"}, {"hateful": "allow"})
