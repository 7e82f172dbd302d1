"""An erased post leaves nothing in its replies, and a dry run says what would go. On SQLite and PostgreSQL."""

import json
from pathlib import Path

import pytest

from detector.content import Content
from detector.messages import Post, Review
from detector.method.judge import GuidedPolicy
from detector.store import cases, contents, scrub, tasks
from detector.store.answers import Usage, current_usage
from detector.store.originals import Originals
from kb_sync.cases import backup
from ops.api import Moderator
from stream.records import Record
from tests.kb_sync.test_backup_and_erasure import everything, exported
from tests.support.examples import arrival, deliver, review
from tests.support.model_server import completion

PARENT = "My neighbour Zebulon keeps forty pigeons in his attic."
SECRET = "zebulon"
CONTEXTS = {
    "by id": {"id": "parent"},
    "inline": {"text": PARENT},
    "inline, with its id and other words": {"id": "parent", "text": "Zebulon has birds"},
    "retyped": {"text": "my neighbor Zebulon keeps forty pigeons in his attic!!"},
    "cut short": {"text": "My neighbour Zebulon keeps…"},
    "with a byline": {"relation": "quoted", "text": f"Ada wrote on the first of May, in the garden forum: {PARENT}"},
}


@pytest.fixture(autouse=True)
def retelling(model):
    """The model names the parent's subject in all that it writes while it can see that post."""

    async def answer(call):
        if SECRET not in call.prompt.lower() or "Unrelated" in call.text:
            return None
        if call.kind == "judge":
            said = {"analysis": "It is about Zebulon.", "reflection": "Poor Zebulon.", "label": "harmful"}
            said["rule"] = model.rule(call) if "rule" in call.fields else None
            return completion(json.dumps({name: said[name] for name in call.fields}), 0.9)
        return None

    model.fault = answer
    model.tree = lambda call: ["None", "Zebulon" if SECRET in call.prompt.lower() else "nobody", "statement", "words"]
    model.pattern = lambda call: "Talk of Zebulon is only gossip."


async def ask_with_cache(parts, post):
    current_usage.set(Usage(post))
    await parts.cached_judge.score(await parts.threads.load(post), [GuidedPolicy(parts.policies.enabled[0])])


async def thread(parts, context, parent_first=True):
    """A corrected reply with a pattern that another post's verdict cites, a report, and a cached answer."""
    if parent_first:
        await deliver(parts, "parent", PARENT, author="ada")
    await deliver(parts, "reply", "What a nasty habit", context=[context], unseen=["a poll"])
    if not parent_first:
        await deliver(parts, "parent", PARENT, author="ada")
    await Moderator(parts).report("reply", reporter="bo", reason=f"See above: {PARENT}")
    case = (await review(parts, "benign", "reply", note=f"It only answers '{PARENT}'")).case
    await parts.pattern_writer.write(case.id)
    [citing] = (await deliver(parts, "citing", "Unrelated: what a nasty habit")).verdicts
    assert citing.patterns[0].case_id == case.id
    await deliver(parts, "second", "Quite so", context=[context])
    await ask_with_cache(parts, Post(id="reply", text="What a nasty habit", context=[context]))
    return case


async def traces(parts):
    """The files in which the parent can be found, and the export if it can be there."""
    folders = [parts.settings.data_dir]
    if parts.database.is_sqlite:
        folders.append(Path(parts.database.url.database).parent)
    files = {file for folder in folders for file in folder.rglob("*") if file.is_file()}
    found = {file.name for file in files if SECRET.encode() in file.read_bytes().lower()}
    return found | ({"the export"} if SECRET in everything(await exported(parts)).lower() else set())


@pytest.mark.parametrize("kind", CONTEXTS)
async def test_no_byte_of_an_erased_post_stays_in_its_replies(store, kind):
    case = await thread(store, CONTEXTS[kind], parent_first=kind in ("by id", "inline", "cut short"))
    before = await exported(store)
    assert {"the export", "answers.db"} <= await traces(store)

    erased = await Moderator(store).erase(authors=["ada"])
    assert (erased.replies, erased.cached_answers) == (["reply", "second"], 1)
    assert await traces(store) == set()
    kept = await store.database.read(cases.get, case.id)
    assert (kept.label, kept.status, kept.review_id, kept.pattern) == ("benign", "active", case.review_id, None)
    judged, decided = [entry.verdict for entry in await store.database.read(store.ledger.entries, "reply")]
    assert (judged.action, judged.rationale, decided.action) == ("review", scrub.ERASED_RATIONALE, "allow")

    await store.database.write(backup.restore, before)
    assert SECRET not in everything(await exported(store)).lower()


async def test_a_later_export_carries_the_erasure_to_the_replies_in_another_store(store, make_parts, tmp_path):
    await thread(store, CONTEXTS["retyped"])
    before = await exported(store)
    await Moderator(store).erase(posts=["parent"])
    other = await make_parts(data_dir=tmp_path / "other")
    for lines in (before, await exported(store)):
        await other.database.write(backup.restore, lines)
    assert SECRET not in everything(await exported(other)).lower()


async def test_a_post_that_never_came_is_found_by_the_copy_that_names_it(store):
    await deliver(store, "named", "So it is", context=[{"id": "parent", "text": PARENT}])
    await deliver(store, "unnamed", "Quite so", context=[CONTEXTS["retyped"]])
    erased = await Moderator(store).erase(posts=["parent"])
    assert (erased.found, erased.replies, await traces(store)) == (True, ["named", "unnamed"], set())


async def test_kept_messages_and_waiting_reviews_lose_the_parent(store):
    await deliver(store, "parent", PARENT)
    await deliver(store, "edited", "First words", context=[CONTEXTS["retyped"]], unseen=["a poll"])
    await deliver(store, "edited", "Second words")
    carried = {"text": "Quite so", "context": [CONTEXTS["cut short"], {"text": "Another thread"}]}
    early = Review.parse({"post_id": "late", "label": "harmful", "post": carried})
    body = {"review": early.model_dump(), "arrived_at": arrival().time, "record": Record(early.to_json()).pack()}
    await store.database.write(tasks.add, "review", "key", store.ledger.name, post_id="late", body=body)
    event = Record(json.dumps({"post_id": "later", "label": "benign", "thread": PARENT}).encode())
    await store.inbox.submit(Review(post_id="later", label="benign"), arrival(), event.pack())

    assert (await Moderator(store).erase(posts=["parent"])).replies == ["edited", "late", "later"]
    assert await traces(store) == set()
    waiting = [json.loads(line)["row"] for line in await exported(store) if b'"table":"tasks"' in line]
    assert [task["body"]["record"] for task in waiting] == [None, None]
    await deliver(store, "late", "Quite so")
    assert [taken.case.label for taken in await store.inbox.retry()] == ["harmful"]


async def test_cached_answers_about_replies_that_the_store_never_had_are_erased(store, model):
    await deliver(store, "parent", PARENT)
    await ask_with_cache(store, Post(id="from-a-file", text="Quite so", context=[{"id": "parent"}]))
    await ask_with_cache(store, Post(id="other", text="Good morning"))
    store.answers.put("quoting", Post(id="x", text=""), {"fields": {"analysis": f"It follows: {PARENT[3:40]}"}})
    assert (await Moderator(store).erase(posts=["parent"])).cached_answers == 2
    assert await traces(store) == set()


async def test_other_threads_and_a_note_that_quotes_nothing_stay(store):
    similar = PARENT.replace("Zebulon", "Zachary")
    await deliver(store, "parent", PARENT)
    await deliver(store, "similar", similar)
    await deliver(store, "reply", "Quite so", context=[{"id": "parent"}])
    case = (await review(store, "harmful", "reply", note="A pile-on")).case
    others = {"far": "My neighbour is away.", "near": similar}
    verdicts = [(await deliver(store, id, "Oh", context=[{"text": text}])).verdicts[0] for id, text in others.items()]

    assert (await Moderator(store).erase(posts=["parent"])).replies == ["reply"]
    assert (await store.database.read(cases.get, case.id)).note == "A pile-on"
    for verdict in verdicts:
        assert (await store.database.read(store.ledger.entries, verdict.post_id))[0].verdict == verdict
        [shown] = (await store.database.read(contents.load, verdict.content_hash)).context
        assert shown.text == others[verdict.post_id]


@pytest.mark.parametrize(
    ("original", "other", "is_copy"),
    [
        ("ok", "OK!", True),
        ("ok", "ok then, see you at the station at noon", False),
        ("Thank you all for coming to the fair last week", "thank you", False),
        ("我的邻居在阁楼里养了四十只鸽子，每天早上都很吵", "我的邻居在阁楼里养了四十只鸽子,每天早上都很吵闹", True),
        ("👍👍", "👍👍", True),
        ("👍👍", "👎", False),
    ],
)
def test_what_counts_as_a_copy(original, other, is_copy):
    assert Originals([Content(original)]).has_copy(other) is is_copy


async def test_a_dry_run_says_what_would_go_and_changes_nothing(store):
    await thread(store, CONTEXTS["by id"])
    await review(store, "harmful", "parent")
    await deliver(store, "twin", PARENT)
    await Moderator(store).report("twin", reporter="ada")
    cache = store.settings.data_dir / "answers.db"
    before = await exported(store), cache.read_bytes()

    whom = {"authors": ["ada"], "posts": ["typo"]}
    planned = await Moderator(store).erase(**whom, dry_run=True)
    assert (await exported(store), cache.read_bytes()) == before
    assert (planned.cases, planned.verdicts, planned.reviews, planned.reports) == (1, 2, 1, 1)
    assert (planned.found, planned.not_found, planned.contents_shared_with_other_posts) == (True, ["typo"], 1)
    assert "citing" in planned.remains_in_kafka["verdicts"]["keys_quoting_a_pattern"]
    assert vars(await Moderator(store).erase(**whom)) == vars(planned) | {"dry_run": False}


def test_the_command_says_when_it_found_nothing(patmd):
    planned = patmd.run("erase", "--post", "typo", "--dry-run").stdout
    assert planned.startswith("Found nothing under typo.") and "nothing was changed" in planned
    [erased] = patmd.lines("erase", "--author", "nobody", "--json")
    assert (erased["found"], erased["not_found"], erased["dry_run"]) == (False, ["nobody"], False)
