"""The index, on Milvus Lite embedded and as a server. MILVUS_URL names another server to test."""

import asyncio
import gc
import os
import shutil

import pyarrow
import pymilvus
import pytest

from detector.content import Content
from detector.errors import Unavailable
from detector.index.folder import LiteFolder
from detector.index.milvus import Collections, Search
from detector.store import cases, revisions
from kb_sync.cases import curation, erasure
from tests.support.examples import add_case, judge, picture, review
from tests.support.services import MilvusServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    running = MilvusServer(tmp_path_factory.mktemp("milvus")).start()
    yield running
    running.stop()


@pytest.fixture
def server_uri(request):
    return os.environ.get("MILVUS_URL") or request.getfixturevalue("server").uri


@pytest.fixture(params=["embedded", "server"])
def open_store(request, make_parts):
    milvus = {"uri": request.getfixturevalue("server_uri")} if request.param == "server" else {}
    return lambda **settings: make_parts(milvus=milvus, **settings)


async def hits(parts, label="harmful", revision=None):
    """The posts in the index, as it has them, with no check in SQL."""
    await parts.index(revision).catch_up()
    [vector] = (await parts.encoders.embed(Content("anything"))).text
    found = await parts.index(revision).search(Search("text", "hateful", label, 100), vector)
    names = {case.revision: case.post_id for case in await parts.database.read(cases.select)}
    return sorted(names[state] for state, _ in found)


async def test_it_follows_each_kind_of_change(open_store):
    parts = await open_store()
    for name in "abcd":
        await add_case(parts, name, "harmful", f"text {name}")
    assert await hits(parts) == ["a", "b", "c", "d"]
    await parts.database.write(curation.retire, "a")
    await parts.database.write(curation.edit, "b", "another pattern")
    await parts.pattern_writer.write((await review(parts, "benign", "c")).case.id)
    assert (await hits(parts), await hits(parts, "benign")) == (["b", "d"], ["c"])
    assert await hits(parts, revision=3) == ["a", "b", "c"]
    await erasure.erase(parts.database, ["d"], [])
    assert await hits(parts) == ["b"]


async def test_it_keeps_its_cursor_and_can_be_rebuilt_without_a_model(open_store, model, monkeypatch):
    parts = await open_store()
    await add_case(parts, "a", "harmful", "text", [picture()])
    await hits(parts)
    await parts.stack.aclose()
    again = await open_store()
    with monkeypatch.context() as patch:
        patch.setattr("detector.index.milvus.Collections.apply", None)
        assert await hits(again) == ["a"]
    assert await again.index().rebuild()
    assert await hits(again) == ["a"] and model.calls == []


async def test_two_workers_catch_up_together(open_store):
    first, second = await open_store(), await open_store()
    for name in "abc":
        await add_case(first, name, "harmful", f"text {name}")
        await asyncio.gather(first.index().catch_up(), second.index().catch_up())
    assert await hits(first) == await hits(second) == ["a", "b", "c"]


async def test_other_encoders_are_refused_until_a_reindex(open_store):
    parts = await open_store()
    await add_case(parts, "a", "harmful", "text")
    await hits(parts)
    await parts.stack.aclose()
    changed = await open_store(encoders={"text": parts.settings.encoders.image})
    for work in (judge(changed, "text"), add_case(changed, "b", "benign", "more")):
        with pytest.raises(Unavailable, match="patmd kb reindex"):
            await work
    assert await curation.switch_encoders(changed.database, changed.encoders, changed.media) > 0
    assert (await judge(changed, "text"))[0].patterns[0].score.text == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("damaged", ["*.idx", "*text/**/*.parquet", "*.json", "*_text"])
@pytest.mark.parametrize("removed", [False, True])
async def test_a_damaged_folder_is_rebuilt(make_parts, damaged, removed):
    parts = await make_parts()
    await add_case(parts, "a", "harmful", "text")
    folder = parts.settings.data_dir / "index"
    await hits(parts)
    await parts.stack.aclose()
    victims = list(folder.rglob(damaged))
    assert victims
    for victim in victims:
        if victim.is_dir():
            shutil.rmtree(victim)
        else:
            victim.unlink() if removed else victim.write_bytes(victim.read_bytes()[:20])
    assert await hits(await make_parts()) == ["a"]


async def test_a_locked_folder_gives_a_private_index_that_is_removed(make_parts):
    holder, other = await make_parts(), await make_parts()
    await add_case(holder, "a", "harmful", "text")
    assert await hits(holder) == await hits(other) == ["a"]
    assert not await other.index().rebuild()
    assert list(holder.settings.data_dir.glob("index-private-*"))
    await other.stack.aclose()
    assert not list(holder.settings.data_dir.glob("index-private-*"))


async def test_a_server_that_is_down_is_an_outage_and_work_resumes(make_parts, server):
    parts = await make_parts(milvus={"uri": server.uri})
    await add_case(parts, "a", "harmful", "text")
    await hits(parts)
    server.stop()
    try:
        with pytest.raises(Unavailable, match=r"milvus\.uri"):
            await judge(parts, "text")
    finally:
        server.start()
    assert await hits(parts) == ["a"]


@pytest.mark.parametrize("lost", ["", "_text"])
async def test_what_a_server_loses_is_put_back_even_if_a_case_comes_first(make_parts, server_uri, lost):
    parts = await make_parts(milvus={"uri": server_uri})
    await add_case(parts, "a", "harmful", "text")
    await hits(parts)
    client, store = pymilvus.MilvusClient(server_uri, dedicated=True), await parts.database.read(revisions.head)
    for name in client.list_collections():
        if store.store_id[:12] in name and name.endswith(lost):
            client.drop_collection(name)
    client.close()
    await add_case(parts, "b", "harmful", "more")
    assert await hits(parts) == ["a", "b"]


async def test_no_search_is_answered_from_a_half_built_index(parts, monkeypatch):
    monkeypatch.setattr("detector.index.case_index._WINDOW", 1)
    for name in "abc":
        await add_case(parts, name, "harmful", f"text {name}")
    await hits(parts)
    [vector] = (await parts.encoders.embed(Content("anything"))).text

    async def search(delay):
        await asyncio.sleep(delay)
        return len(await parts.index().search(Search("text", "hateful", "harmful", 9), vector))

    shutil.rmtree(parts.settings.data_dir / "index/cases.db")
    assert await asyncio.gather(*(search(number // 16 / 20) for number in range(64))) == [3] * 64


async def test_a_build_that_is_cut_short_goes_on_from_there_despite_an_earlier_erasure(parts, make_parts, monkeypatch):
    for name in "abcd":
        await add_case(parts, name, "harmful", f"text {name}")
    await erasure.erase(parts.database, ["a"], [])
    apply, reached, loop = Collections.apply, [], asyncio.get_running_loop()

    def noting(self, added, removed, cursor):
        reached.append((cursor, parts.index().is_building))
        if cursor == 2:
            loop.call_soon_threadsafe(building.cancel)
        apply(self, added, removed, cursor)

    monkeypatch.setattr("detector.index.case_index._WINDOW", 1)
    monkeypatch.setattr(Collections, "apply", noting)
    await asyncio.wait([building := asyncio.create_task(parts.index().catch_up())])
    await parts.stack.aclose()
    parts = await make_parts()
    assert await hits(parts) == ["b", "c", "d"]
    assert [cursor for cursor, _ in reached] == [1, 2, 3, 4, 5]
    assert reached[-1][1] and not parts.index().is_building


@pytest.mark.parametrize("then", ["", "d"])
async def test_a_worker_finishes_the_rebuild_that_another_left_on_their_server(make_parts, server_uri, then):
    worker, command = [await make_parts(milvus={"uri": server_uri}) for _ in range(2)]
    for name in "abc":
        await add_case(worker, name, "harmful", f"text {name}")
    await hits(worker)
    store = await worker.database.read(revisions.head)
    index = command.index()
    await index.catch_up()
    await index._call(index._clear)
    await index._advance(store.store_id, 1)
    for name in then:
        await add_case(worker, name, "harmful", f"text {name}")
    await asyncio.sleep(1)  # For the server to show what the other wrote.
    assert await hits(worker) == [*"abc", *then]


async def test_a_services_limits_on_a_search_are_kept(make_parts, monkeypatch):
    search, sizes = pymilvus.MilvusClient.search, []

    def limited(client, name, vectors, limit, **rest):
        sizes.append((len(vectors), limit))
        assert len(vectors) <= 2 and limit <= 3
        return search(client, name, vectors, limit=limit, **rest)

    monkeypatch.setattr(pymilvus.MilvusClient, "search", limited)
    parts, texts = (
        await make_parts(milvus={"max_queries": 2, "max_hits": 3}),
        ["soup", "trains", "music", "rain", "cats"],
    )
    added = [await add_case(parts, text, "harmful", text) for text in texts]
    vectors = [(await parts.encoders.embed(Content(text))).text[0] for text in texts]
    await parts.index().catch_up()
    found = await asyncio.gather(*(parts.index().search(Search("text", "hateful", "harmful", 9), v) for v in vectors))
    assert [(each[0][0], len(each)) for each in found] == [(case.revision, 3) for case in added] and (2, 3) in sizes
    [verdict] = await judge(parts, "hot soup")
    assert verdict.patterns[0].case_id == added[0].id


def test_moving_the_cursor_leaves_no_memory_behind(tmp_path):
    def batches():
        return sum(type(each) is pyarrow.RecordBatch for each in gc.get_objects())

    def opened(folder):
        return Collections(folder.start(), "", "store", "encoders", embedded=True)

    before, collections = batches(), opened(folder := LiteFolder(tmp_path / "index"))
    collections.begin(7)
    for revision in range(1, 551):
        collections.apply([], [], revision)
        collections.flush()
        assert collections.cursor() == revision
    assert batches() - before < 100
    collections.close()
    folder.release()

    collections = opened(folder := LiteFolder(tmp_path / "index"))
    assert (collections.cursor(), collections.began()) == (550, 7)
    collections.close()
    folder.release()
