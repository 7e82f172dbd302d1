"""A post's context: what the judge sees of it, where it comes from, and how it is erased."""

import asyncio
from contextlib import closing
from datetime import timedelta

from detector.content import Content, Related
from detector.messages import Post
from detector.store import contents, retention, scrub, tasks
from kb_sync.cases import backup
from kb_sync.cases.erasure import erase
from ops.api import Moderator
from tests.kb_sync.test_backup_and_erasure import everything, exported
from tests.support.examples import add_case, calibrate, deliver, import_texts, picture, review, starter_set
from tests.support.image_host import ImageHost


def judged_prompt(model):
    return model.of_kind("judge")[-1].prompt


async def test_a_parent_named_by_id_comes_from_the_ledger_without_its_own_parent(store, model):
    await deliver(store, "a", "Grandparent words")
    await deliver(store, "b", "Parent words", images=[picture().data_uri], context=[{"id": "a"}])
    [named] = (await deliver(store, "c", "Reply words", context=[{"id": "b"}])).verdicts
    assert "Parent words" in judged_prompt(model) and "Grandparent" not in judged_prompt(model)
    assert len(model.of_kind("judge")[-1].pictures) == 1 and not named.warnings
    carried = [{"text": "Parent words", "images": [picture().data_uri]}]
    [inline] = (await deliver(store, "d", "Reply words", context=carried)).verdicts
    assert inline.content_hash == named.content_hash


async def test_a_parent_that_is_still_being_judged_is_found(parts, model):
    model.fault = lambda call: asyncio.sleep(0.5)
    parent = asyncio.create_task(deliver(parts, "a", "Parent words"))
    while not model.calls:
        await asyncio.sleep(0.01)
    await deliver(parts, "b", "Reply words", context=[{"id": "a"}])
    await parent
    assert "Parent words" in judged_prompt(model) and "Reply words" in judged_prompt(model)


async def test_an_unknown_parent_is_a_warning_and_an_unknown_quotation_is_unseen(parts):
    [reply] = (await deliver(parts, "a", "Quite so", context=[{"id": "gone"}])).verdicts
    assert (reply.action, reply.warnings) == ("allow", ["the parent post isn't known"])
    [quote] = (await deliver(parts, "b", "Quite so", context=[{"id": "gone", "relation": "quoted"}])).verdicts
    assert (quote.action, quote.error.message) == ("review", "the quoted post isn't known")
    await deliver(parts, "half", "A poll", unseen=["a poll"])
    [quote] = (await deliver(parts, "c", "Quite so", context=[{"id": "half", "relation": "quoted"}])).verdicts
    assert quote.action == "review" and "a poll" in quote.error.message


async def test_a_decision_under_one_unknown_parent_settles_nothing_under_another(parts):
    await deliver(parts, "a", "Do it", context=[{"id": "x"}])
    await review(parts, "benign", "a")
    assert (await deliver(parts, "same", "Do it", context=[{"id": "x"}])).verdicts[0].decided_by == "precedent"
    assert (await deliver(parts, "other", "Do it", context=[{"id": "y"}])).verdicts[0].decided_by == "judge"
    assert (await deliver(parts, "b", "Do it")).verdicts[0].decided_by == "judge"


async def test_the_cases_never_clear_a_flag_on_a_reply(parts, model):
    labelled = starter_set()
    await import_texts(parts, labelled)
    await calibrate(parts)
    model.score = lambda call: 0.7
    cleared = []
    for number, text in enumerate(text for text, label in labelled.items() if label == "benign"):
        if (await deliver(parts, f"alone{number}", text)).verdicts[0].action == "allow":
            cleared.append((await deliver(parts, f"reply{number}", text, context=[{"text": "Hm"}])).verdicts[0].action)
    assert cleared and set(cleared) == {"review"}


async def test_an_erased_post_leaves_its_replies_context_for_good(store, model, make_parts, tmp_path):
    await deliver(store, "parent", "A SECRET story", images=[picture("blue").data_uri])
    carried = {"text": "A SECRET story", "images": [picture("blue").data_uri]}
    await deliver(store, "by-id", "First reply", context=[{"id": "parent"}])
    await deliver(store, "inline", "Second reply", context=[carried], unseen=["a poll"])
    await deliver(store, "both", "Third reply", context=[{"id": "parent", "text": "A SECRET story, edited"}])
    await review(store, "benign", "by-id")
    before = await exported(store)
    assert "SECRET" in everything(await exported(store, ledger=False))
    assert (await erase(store.database, ["parent"], [])).shared_contents == 0
    await store.database.write(backup.restore, before)
    [late] = (await deliver(store, "late", "Fourth reply", context=[{"id": "parent", **carried}])).verdicts
    assert "SECRET" not in judged_prompt(model) and late.warnings
    await add_case(store, "imported", "benign", "Fifth reply", context=[{"id": "parent", **carried}])
    left = everything(await exported(store))
    assert "SECRET" not in left and '"table":"pictures"' not in left and "Second reply" in left


async def test_a_parent_erased_while_its_reply_is_judged_is_not_stored(store, model):
    await deliver(store, "parent", "A SECRET story")
    model.fault = lambda call: asyncio.sleep(1.5)
    reply = asyncio.create_task(deliver(store, "reply", "A reply", context=[{"id": "parent"}]))
    while len(model.calls) < 2:
        await asyncio.sleep(0.01)
    await erase(store.database, ["parent"], [])
    content = await store.database.read(contents.load, (await reply).verdicts[0].content_hash)
    assert [(each.content, each.post_id) for each in content.context] == [(None, None)]
    assert (await reply).verdicts[0].rationale == scrub.ERASED_RATIONALE


async def test_a_reply_waits_for_a_parent_whose_picture_is_still_loading(make_parts, model):
    parts = await make_parts(media={"allow_hosts": ["127.0.0.1"]})
    with closing(ImageHost()) as host:
        parent = deliver(parts, "a", "Parent words", images=[f"{host.url}/red"], context=[{"id": "b"}])
        _, reply = await asyncio.gather(parent, deliver(parts, "b", "Reply words", context=[{"id": "a"}]))
    content = await parts.database.read(contents.load, reply.verdicts[0].content_hash)
    assert (content.context[0].text, reply.verdicts[0].warnings) == ("Parent words", [])


async def test_a_removed_reply_stays_removed_whatever_becomes_of_its_parent(parts):
    async def sent_again():
        return (await deliver(parts, "reply", "Sly words", context=[{"id": "parent"}])).verdicts[0].action

    assert await sent_again() == "allow"
    await review(parts, "harmful", "reply")
    for text in ("It came late", "It was edited"):
        await deliver(parts, "parent", text)
        assert await sent_again() == "block"
    await erase(parts.database, ["parent"], [])
    assert await sent_again() == "block"


async def test_a_reply_is_not_allowed_for_the_loss_of_its_parent(store, model):
    model.score = lambda call: 0.9 if "Do it" in call.text and "sad note" in call.prompt else 0.1
    await deliver(store, "parent", "A sad note")
    [flagged] = (await deliver(store, "reply", "Do it", context=[{"id": "parent"}])).verdicts
    await erase(store.database, ["parent"], [])
    other_worker = store.under(store.settings)
    [(_, again)] = await other_worker.rejudger.again("reply", [flagged.id])
    assert (again.action, again.error.code) == ("review", "context_erased")

    await deliver(store, "twin", "A sad note")
    [same] = (await deliver(store, "second", "Do it", context=[{"id": "twin"}])).verdicts
    [shown] = (await store.database.read(contents.load, same.content_hash)).context
    assert (same.content_hash, shown.text, shown.post_id) == (flagged.content_hash, "A sad note", "twin")


async def test_erasing_an_author_finds_a_post_that_is_kept_only_as_context(store):
    await deliver(store, "parent", "A SECRET story", author="u7")
    await deliver(store, "reply", "A reply", context=[{"id": "parent"}])
    await review(store, "benign", "reply")
    await retention.sweep(store.database, store.ledger.name, timedelta(0))
    assert "SECRET" in everything(await exported(store))
    await erase(store.database, [], ["u7"])
    await deliver(store, "late", "Hm", context=[{"id": "parent", "text": "A SECRET story"}], unseen=["a poll"])
    assert "SECRET" not in everything(await exported(store))


async def test_workers_that_store_replies_to_the_same_parents_do_not_deadlock(make_parts, postgres):
    url = postgres.new_database()
    workers = [await make_parts(database_url=url) for _ in range(2)]
    parents = [Related("parent", str(n), Content(f"parent {n}")) for n in range(6)]

    def replies(name):
        return [Content(f"reply {name} {each.key}", context=(each,)) for each in parents]

    for turn in range(10):
        await asyncio.gather(*(w.database.write(contents.save, *replies((turn, n))) for n, w in enumerate(workers)))
    assert await workers[0].database.read(contents.load, replies((9, 1))[0].hash) == replies((9, 1))[0]


def cruel_under_a_sad_note(call):
    return 0.9 if "Do it" in call.text and "sad note" in call.prompt else 0.1


async def actions(parts, post_id):
    return [entry.verdict.action for entry in await parts.database.read(parts.ledger.entries, post_id)]


async def test_replies_are_judged_again_when_their_parent_comes(store, model):
    model.score = cruel_under_a_sad_note
    await deliver(store, "reply", "Do it", context=[{"id": "parent"}])
    assert await store.rejudger.refetch_due() == 0
    await deliver(store, "parent", "A sad note")
    assert await store.rejudger.refetch_due() == 1
    assert await actions(store, "reply") == ["allow", "review"]
    assert [each.post_id for each in await store.database.read(store.ledger.unpublished, 10)] == ["reply"]
    assert await store.database.read(tasks.count, "fetch") == 0


async def test_a_parent_that_another_worker_stores_meanwhile_is_not_missed(make_parts, new_database, model):
    url = new_database()
    workers = [await make_parts(database_url=url) for _ in range(2)]
    model.score = cruel_under_a_sad_note
    pairs = [(f"reply{n}", f"parent{n}") for n in range(20)]
    await asyncio.gather(
        *(deliver(workers[0], reply, "Do it", context=[{"id": parent}]) for reply, parent in pairs),
        *(deliver(workers[1], parent, "A sad note") for _, parent in pairs),
    )
    while await workers[1].rejudger.refetch_due():
        pass
    assert {(await actions(workers[0], reply))[-1] for reply, _ in pairs} == {"review"}


async def test_rejudge_and_python_find_a_late_parent_too(parts, model):
    model.score = cruel_under_a_sad_note
    [alone] = (await deliver(parts, "first", "Do it", context=[{"id": "a"}])).verdicts
    await deliver(parts, "a", "A sad note")
    [(_, again)] = await parts.rejudger.again("first", [alone.id])
    await Moderator(parts).judge(Post(id="second", text="Do it now", context=[{"id": "b"}]))
    await Moderator(parts).judge(Post(id="b", text="A sad note"))
    assert (again.action, await actions(parts, "second")) == ("review", ["allow", "review"])


async def test_a_removed_reply_holds_its_copies_when_the_parent_changes(parts):
    await deliver(parts, "reply", "Do it", context=[{"id": "parent"}])
    await review(parts, "harmful", "reply")
    await deliver(parts, "copy", "Do it", context=[{"id": "parent"}])
    await deliver(parts, "parent", "It came late")
    await parts.rejudger.refetch_due()
    assert (await actions(parts, "reply"), await actions(parts, "copy")) == (["allow", "block"], ["block", "review"])


async def test_a_parent_that_went_partly_unseen_holds_its_replies(parts):
    await deliver(parts, "half", "Look", unseen=["a live stream"])
    [reply] = (await deliver(parts, "reply", "Quite so", context=[{"id": "half"}])).verdicts
    assert reply.action == "review" and "a live stream" in reply.holds[0].message


async def test_context_by_id_keeps_to_the_limits_of_context(make_parts, model):
    parts = await make_parts(media={"max_context_chars": 100, "max_images": 2})
    await deliver(parts, "long", "word " * 2000)
    await deliver(parts, "album", "Two", images=[picture().data_uri, picture("blue").data_uri])
    model.calls.clear()
    named = [{"id": "long"}, {"id": "album"}]
    [reply] = (await deliver(parts, "reply", "Hm", images=[picture("green").data_uri], context=named)).verdicts
    assert [hold.code for hold in reply.holds] == ["text_too_long", "too_many_images"]
    [call] = model.of_kind("judge")
    assert len(call.pictures) == 1 and call.prompt.count("word word") < 20


async def test_an_unseen_part_holds_neither_the_whole_thread_nor_replies_after_its_approval(parts):
    await deliver(parts, "poll", "Which soup?", unseen=["a poll"])
    await deliver(parts, "child", "Leek", context=[{"id": "poll"}])
    await deliver(parts, "grandchild", "Good choice", context=[{"id": "child"}])
    await review(parts, "benign", "poll")
    await deliver(parts, "later", "Pea", context=[{"id": "poll"}])
    found = [await actions(parts, each) for each in ("child", "grandchild", "later")]
    assert found == [["review"], ["allow"], ["allow"]]
