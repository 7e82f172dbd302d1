"""What the queue lists, on SQLite and on PostgreSQL."""

import asyncio
import json
from datetime import timedelta

import pytest
import sqlalchemy as sa

from benchmarks.speed.queue import add_waiting
from detector.store import cards, retention, tables, users
from kb_sync.cases import backup
from ops.api import Moderator
from ops.desk.queue import listing
from tests.support.examples import deliver, dumped, picture
from tests.support.team import add_reply

BROKEN = "data:image/png;base64,AAAA"


@pytest.fixture
async def api(serve, new_database):
    return await serve(database_url=new_database(), audit={"rate": 0}, policies=["hateful", "spam"])


async def listed(api, query=""):
    return (await api.get(f"/v1/queue{query}")).raise_for_status().json()


async def test_a_post_is_one_card_with_its_most_severe_policy_first(api):
    await deliver(api.parts, "one", "nasty one", policies=["hateful"])
    await deliver(api.parts, "both", "nasty two")
    queue = await listed(api)
    assert [[v["policy"] for v in item["verdicts"]] for item in queue["items"]] == [["spam", "hateful"], ["hateful"]]
    assert (queue["flagged"], queue["items"][0]["verdict"]["rule"]) == (2, "phishing")
    only = await listed(api, "?policy=spam")
    assert (only["flagged"], [len(item["verdicts"]) for item in only["items"]]) == (1, [2])

    await api.post("/v1/reviews", json={"post_id": "both", "policy": "spam", "label": "benign"})
    assert [(await listed(api, query))["flagged"] for query in ("", "?policy=spam")] == [2, 0]
    await api.post("/v1/judge", json={"id": "one", "deleted": True})
    await deliver(api.parts, "both", "kind now")
    assert await listed(api) == {"flagged": 0, "audits": 0, "escalated": 0, "items": []}


async def test_a_card_counts_only_the_copies_that_its_decision_settles(api):
    for n in range(3):
        await deliver(api.parts, f"whole{n}", "nasty", policies=["hateful"])
        await deliver(api.parts, f"part{n}", "look", image=BROKEN, policies=["hateful"])
    assert [item["copies"] for item in (await listed(api))["items"]] == [3, 1, 1, 1]
    await api.post("/v1/reviews", json={"post_id": "whole0", "policy": "hateful", "label": "harmful"})
    queue = await listed(api)
    assert (queue["flagged"], len(queue["items"])) == (3, 3)


async def test_workers_that_add_copies_at_once_count_them_all(make_parts, new_database):
    url = new_database()
    workers = [await make_parts(database_url=url, audit={"rate": 0}) for _ in range(3)]
    await asyncio.gather(*(deliver(workers[n % 3], f"p{n}", f"nasty {n % 2}") for n in range(60)))
    parts = workers[0]

    async def copies():
        queue = await parts.database.read(dumped(listing), parts.ledger, ["hateful"], 5)
        return sorted(item["copies"] for item in queue["items"]), queue["flagged"]

    assert await copies() == ([30, 30], 2)
    touched = await parts.database.write(cards.take_off, post_ids=["p0", *(f"p{n}" for n in range(1, 60, 2))])
    await parts.database.write(cards.recount, touched)
    assert await copies() == ([29], 1)
    await parts.database.write(cards.refresh_all)
    assert await copies() == ([30, 30], 2)


@pytest.mark.parametrize("damage", ["deep", "deeper", "not JSON", "no verdict"])
async def test_no_one_row_breaks_it(api, damage):
    [verdict] = (await deliver(api.parts, "odd", "nasty one", policies=["hateful"])).verdicts
    await deliver(api.parts, "fine", "nasty two", policies=["hateful"])
    depth = {"deep": 100, "deeper": 2000}.get(damage, 1)
    body = verdict.to_json().replace(b'"meta":{}', b'"meta":' + b'{"a":' * depth + b"1" + b"}" * depth)
    body = {"not JSON": b"\xff{", "no verdict": b"[]"}.get(damage, body)
    stored = sa.update(tables.verdicts).where(tables.verdicts.c.id == verdict.id).values(body=body)
    await api.parts.database.write(lambda connection: connection.execute(stored))
    odd, fine = (await listed(api))["items"]
    assert (odd["verdict"]["id"], odd["content"]["text"], fine["verdict"]["error"]) == (verdict.id, "nasty one", None)
    assert odd["verdict"]["error"]["code"] == "unreadable"


async def test_a_card_and_a_lookup_have_context_frames_speech_and_lettering(api):
    await api.parts.database.write(add_reply, api.parts)
    [item] = (await listed(api))["items"]
    content = item["content"]
    assert (content["speech"], content["lettering"], len(content["pictures"])) == (
        "spoken <b>words</b>",
        "ON A CARD",
        2,
    )
    parent, quoted = content["context"]
    assert (parent["relation"], parent["content"]["text"]) == ("parent", "I ran my first marathon")
    assert (await api.get(parent["content"]["pictures"][0])).content == picture("blue").data
    assert quoted == {"relation": "quoted", "post_id": "p9", "content": None}
    assert (await api.get("/v1/posts/reply")).json()["content"] == content


async def test_only_the_totals_read_more_rows_as_it_grows(serve):
    api, steps = await serve(policies=["hateful", "spam"]), []

    @sa.event.listens_for(api.parts.database._engine, "before_cursor_execute")
    def watch(connection, cursor, statement, *_):
        cursor.connection.set_progress_handler(lambda: steps.append(statement), 10)

    async def work(numbers):
        await api.parts.database.write(add_waiting, api.parts, numbers)
        steps.clear()
        assert len((await listed(api))["items"]) == 20
        return len([each for each in steps if "GROUP BY cards.lane" not in each])

    assert await work(range(200)) * 1.5 > await work(range(200, 2000)) > 0


async def test_every_route_refuses_an_unknown_query_parameter(serve):
    api = await serve()
    paths = (await api.get("/openapi.json")).json()["paths"] | {"/": ["get"], "/openapi.json": ["get"]}
    for path, methods in paths.items():
        for method in methods:
            said = await api.request(method, path.replace("{", "").replace("}", "") + "?recrod=false")
            assert said.status_code == 400 and "unknown query parameter 'recrod'" in said.text, path
    said = await api.post("/v1/judge?recrod=false", content=json.dumps({"id": "p", "text": "nasty"}))
    assert said.json()["error"]["message"].endswith("this route takes record")
    assert (await api.get("/v1/posts/p")).status_code == 404


async def test_erased_posts_leave_their_cards_and_old_ones_stay(api):
    for n in range(3):
        await deliver(api.parts, f"copy{n}", "nasty", policies=["hateful"])
    await Moderator(api.parts).erase(posts=["copy0"])
    assert [item["copies"] for item in (await listed(api))["items"]] == [2]
    await retention.sweep(api.parts.database, api.parts.ledger.name, timedelta(0))
    assert [item["copies"] for item in (await listed(api))["items"]] == [2]


async def test_an_erased_reporter_leaves_a_report_with_no_name_or_reason(api):
    await deliver(api.parts, "p", "kind words", policies=["hateful"])
    await Moderator(api.parts).report("p", reporter="reader-7", reason="it is about me")
    await Moderator(api.parts).erase(authors=["reader-7"])
    told = (await api.get("/v1/posts/p")).text
    assert "reader-7" not in told and "about me" not in told
    assert [item["verdict"]["post_id"] for item in (await listed(api))["items"]] == ["p"]


async def test_a_restore_brings_back_the_queue_its_reports_and_the_users(api, make_parts, new_database):
    await deliver(api.parts, "flagged", "nasty", policies=["hateful"])
    await deliver(api.parts, "reported", "kind words", policies=["hateful"])
    await Moderator(api.parts).report("reported", reporter="reader-7")
    before = await api.parts.database.read(dumped(listing), api.parts.ledger, ["hateful"], 5)
    token, whole, knowledge = await api.parts.database.write(users.add, "kim", "lead"), [], []
    await api.parts.database.read(backup.export, whole.append)
    await api.parts.database.read(backup.export, knowledge.append, False)
    other = await make_parts(database_url=new_database())
    await other.database.write(backup.restore, knowledge)
    assert await other.database.read(users.with_token, token) is None
    await other.database.write(backup.restore, whole)
    assert (await other.database.read(users.with_token, token)).name == "kim"
    assert await other.database.read(dumped(listing), other.ledger, ["hateful"], 5) == before and before["flagged"] == 2


async def test_a_group_leaves_another_groups_cards_alone(api):
    await deliver(api.parts, "p", "nasty", policies=["hateful"])
    await api.parts.database.write(cards.take_off, post_ids=["p"])
    await api.parts.database.write(cards.refresh, "shadow", ["p"])
    assert (await listed(api))["items"] == []
    await api.parts.database.write(cards.refresh, api.parts.ledger.name, ["p"])
    await api.parts.database.write(cards.refresh, "shadow", ["p"])
    assert len((await listed(api))["items"]) == 1
