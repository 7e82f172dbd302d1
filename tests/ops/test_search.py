"""Searching recent posts, on Milvus Lite with the real encoders."""

import random
from datetime import UTC, date, datetime, timedelta

import pytest
import sqlalchemy as sa

from detector import words
from detector.content import Content
from detector.errors import BadInput, NotFound, UsageError
from detector.index.client import WORDS
from detector.store import retention, tables
from ops.api import Moderator
from ops.desk.incidents import Wanted
from tests.support.examples import deliver, nonsense, picture

POSTS = {
    "p1": ("The teapots have taken over the council", "ada"),
    "p2": ("Those nasty t3apots again, all over the market", "bo"),
    "p3": ("My dog loves a long walk in the park", "ada"),
    "p4": ("Which graphics card should I buy this year?", "cy"),
}


async def fill(parts):
    for post_id, (text, author) in POSTS.items():
        await deliver(parts, post_id, text, author=author)


async def found(parts, text="", like=None, by=None, **wanted):
    return [each.post_id for each in await parts.incidents().search(Wanted(**wanted), text, like, by)]


async def rows_in_the_index(parts):
    [vector] = await parts.encoders.embed_texts(["anything"])
    return len(await parts.indexer.finder.index.search("text", vector, date.min, 100))


async def test_posts_are_found_by_words_meaning_and_likeness_within_the_filters(store):
    await fill(store)
    await deliver(store, "m1", "first caption", images=[picture("red").data_uri])
    await deliver(store, "m2", "quite other words", images=[picture("red", kind="JPEG").data_uri])
    now = datetime.now(UTC)

    assert sorted(await found(store, "Teapot", by="words")) == ["p1", "p2"]
    assert await found(store, "teapot council", by="words") == ["p1"]
    many = nonsense(random.Random(0), 200)[:1000].rpartition(" ")[0]
    await deliver(store, "long", many)
    assert await found(store, many, by="words") == ["long"]
    assert await found(store, "puppy outdoors", by="words") == []
    assert (await found(store, "taking a puppy outdoors"))[0] == "p3"
    assert (await found(store, like="p1"))[0] == "p2"
    assert (await found(store, like="m1"))[0] == "m2"
    assert sorted(await found(store, like=Content("", (picture("red"),), ("file",)))) == ["m1", "m2"]

    for wanted, post_ids in [
        ({"author": "ada"}, ["p1"]),
        ({"action": "allow"}, ["p1"]),
        ({"action": "review"}, ["p2"]),
        ({"policy": "spam"}, []),
        ({"since": now}, []),
        ({"until": now - timedelta(hours=1)}, []),
        ({"until": now, "author": "bo", "policy": "hateful"}, ["p2"]),
    ]:
        assert await found(store, "teapots", by="words", **wanted) == post_ids, wanted


async def test_an_edit_replaces_what_is_found_and_each_copy_is_listed(parts):
    await fill(parts)
    await deliver(parts, "copy", POSTS["p1"][0])
    await deliver(parts, "p2", "Nothing to see")
    assert sorted(await found(parts, "teapots", by="words")) == ["copy", "p1"]
    assert len(await found(parts, "teapots", limit=1)) == 1


async def test_erasure_and_retention_reach_the_index(store):
    await fill(store)
    assert (len(await found(store, "teapots", by="words")), await rows_in_the_index(store)) == (2, 4)

    await Moderator(store).erase(authors=["ada"])
    index = store.indexer.finder.index
    assert not await index.search(WORDS, frozenset(words.every("council")), date.min, 10)
    assert (await found(store, "teapots", by="words"), await rows_in_the_index(store)) == (["p2"], 2)

    def older(connection):
        connection.execute(sa.update(tables.recent).values(day=datetime.now(UTC).date() - timedelta(days=8)))

    await store.database.write(older)
    while await store.indexer.work():
        pass
    assert await rows_in_the_index(store) == 0


async def test_posts_that_the_ledger_drops_leave_the_index(parts):
    await fill(parts)
    await found(parts, "teapots")
    await retention.sweep(parts.database, parts.ledger.name, timedelta(0), unsent_too=True)
    await parts.indexer.work()
    assert await rows_in_the_index(parts) == 1  # The flagged post waits for a moderator.


async def test_a_second_process_finds_the_same_while_a_worker_holds_the_folder(parts, make_parts):
    await fill(parts)
    await parts.indexer.work()
    assert sorted(await found(await make_parts(), "teapots", by="words")) == ["p1", "p2"]


async def test_a_search_that_cant_be_made_says_why(parts, make_parts):
    for text, like, error, cause in [
        (" ", None, BadInput, "give either words"),
        ("a" * 1001, None, BadInput, "at most 1,000"),
        ("", "gone", NotFound, "no post 'gone'"),
    ]:
        with pytest.raises(error, match=cause):
            await found(parts, text, like)
    await fill(parts)
    assert await found(parts, '" or id > 0 or "', by="words") == []

    off = await make_parts(search={"days": 0})
    with pytest.raises(UsageError, match=r"search\.days is 0"):
        await found(off, "teapots")
