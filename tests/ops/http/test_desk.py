"""A team at the queue: reservations, conflicts, escalation and reports."""

import asyncio
import statistics

import httpx
import pytest
import sqlalchemy as sa

from benchmarks.speed.queue import add_waiting
from detector.store import tables, users
from ops.settings import Settings
from ops.wiring import open_parts
from tests.support.ports import free_port
from tests.support.services import wait_for
from tests.support.team import about, actions, becomes, claim, claimed_post, decide, refusal, send, story


@pytest.fixture
async def team(serve_team, new_database):
    return await serve_team(database_url=new_database(), http={"lease_seconds": 60})


async def lapse(api):
    step = sa.update(tables.cards).values(held_until=tables.cards.c.since)
    await api.parts.database.write(lambda connection: connection.execute(step))


async def test_a_card_is_one_persons_until_it_is_skipped_passed_on_or_lapses(team):
    for name in "abc":
        await send(team, name, f"nasty {name}")
    assert [await claimed_post(each) for each in (team.ann, team.bob, team.ann)] == ["a", "b", "a"]
    assert refusal(await team.bob.post("/v1/queue/claim?post=a")) == (409, "reserved")
    await team.ann.post("/v1/queue/skip?post=a")
    assert [await claimed_post(team.ann), await claimed_post(team, seat="1"), await claimed_post(team)] == [
        "c",
        "a",
        None,
    ]
    await lapse(team)
    assert await claimed_post(team.lea) == "a"

    await team.bob.post("/v1/queue/escalate", json={"post_id": "b", "reason": "satire?"})
    await decide(team.ann, "c", "benign")
    await team.lea.post("/v1/queue/skip?post=a")
    assert await claim(team.ann) == {"card": None, "skipped": 1}
    await team.ann.delete("/v1/queue/skip")
    assert await claimed_post(team.ann) == "a"
    assert refusal(await team.ann.post("/v1/reviews", json={"post_id": "b", "label": "benign"})) == (409, "escalated")
    card = (await claim(team.lea))["card"]
    assert [(each["reporter"], each["reason"]) for each in card["reasons"]] == [("bob", "satire?")]
    await decide(team.lea, "b", "benign")
    assert (await team.get("/v1/queue")).json()["escalated"] == 0


async def test_of_two_decisions_at_once_one_stands_and_the_other_is_told(team):
    for number in range(4):
        ids = [f"p{number}", f"p{number}" + "-copy" * (number % 2)]
        verdicts = [(await send(team, post_id, f"nasty {number}"))["verdicts"][0] for post_id in ids]
        said = await asyncio.gather(
            team.ann.post("/v1/queue/decide", json=about(verdicts[0]) | {"label": "harmful"}),
            team.bob.post("/v1/reviews", json=about(verdicts[1]) | {"label": "benign"}),
        )
        won, lost = sorted(said, key=lambda response: response.status_code)
        assert (won.status_code, refusal(lost)) == (200, (409, "decided"))
        assert ("ann marked" if won is said[0] else "bob marked") in lost.text
        await becomes(team, **dict.fromkeys(ids, "block" if won is said[0] else "allow"))
    late = about(verdicts[0]) | {"label": "benign" if won is said[0] else "harmful"}
    assert refusal(await team.lea.post("/v1/queue/decide", json=late)) == (409, "decided")
    assert (await team.lea.post("/v1/reviews", json=late)).json()["outcome"] == "learned"


async def test_an_edit_or_a_deletion_in_the_meantime_is_told(team):
    [seen] = (await send(team, "p", "nasty"))["verdicts"]
    await send(team, "p", "kind")
    harmful = about(seen) | {"label": "harmful"}
    for route in ("/v1/queue/decide", "/v1/reviews"):
        assert refusal(await team.ann.post(route, json=harmful)) == (409, "edited")
    assert (await story(team, "p"))["reviews"] == []
    benign = about(seen) | {"label": "benign"}
    assert "only the earlier edit" in (await team.post("/v1/reviews", json=benign)).json()["reason"]
    [seen] = (await send(team, "gone", "nasty too"))["verdicts"]
    await team.post("/v1/judge", json={"id": "gone", "deleted": True})
    assert refusal(await team.ann.post("/v1/queue/decide", json=about(seen) | {"label": "benign"})) == (409, "deleted")


async def test_reports_make_one_card_and_raise_it_until_someone_answers_them(team):
    async def report(post_id, reporter):
        return await team.post("/v1/reports", json={"post_id": post_id, "reporter": reporter, "reason": "<b>bad"})

    async def listed(client=team):
        return [
            (item["verdict"]["post_id"], item["reports"]) for item in (await client.get("/v1/queue")).json()["items"]
        ]

    for post_id, text in {"flagged": "nasty", "once": "kind", "twice": "fine", "copy": "fine"}.items():
        await send(team, post_id, text)
    for post_id, reporter in [("once", "r1"), ("once", "r1"), ("twice", "r1"), ("twice", 2)]:
        assert (await report(post_id, reporter)).json()["queued"]
    assert await listed() == [("twice", 2), ("once", 1), ("flagged", 0)]
    assert [(await report(*wrong)).status_code for wrong in (("none", "r"), ("once", "r" * 201))] == [202, 400]

    await decide(team.ann, "once", "benign")
    assert not (await report("once", "r1")).json()["queued"]
    await report("once", "r2")
    await decide(team.bob, "once", "harmful")
    await team.bob.post("/v1/reviews/undo", json={"post_id": "once"})
    assert ("once", 1) in await listed() and await actions(team, "once") == ["allow"]

    assert (await claim(team.ann, post="twice"))["settles"] == {"hateful": {"benign": 1, "harmful": 2}}
    assert (await decide(team.ann, "twice", "harmful"))["settles"] == 2
    await becomes(team, copy="block")
    await report("copy", "its author")
    assert ("copy", 1) in await listed(team.lea) and ("copy", 1) not in await listed(team.bob)


async def test_disputed_copies_go_to_a_lead_who_is_told_how_many_they_are(team):
    for name in "abcd":
        await send(team, name, "nasty raid", author="raider")
    await decide(team.ann, "a", "harmful")
    await becomes(team, d="block")
    await team.post("/v1/reviews", json={"post_id": "b", "label": "benign"})
    await becomes(team, c="review", d="review")
    async with asyncio.timeout(60):
        while not (found := await claim(team.lea))["card"]:
            await asyncio.sleep(0.2)
    assert (found["card"]["escalated"], found["settles"]["hateful"]) == (True, {"benign": 2, "harmful": 2})
    assert [post["id"] for post in found["removals"]["posts"]] == ["a"] and await claimed_post(team.bob) is None
    await decide(team.lea, "c", "harmful")
    await becomes(team, d="block")


async def test_a_card_whose_post_has_left_the_ledger_or_was_reviewed_elsewhere_is_not_handed_out(team):
    for name in "abc":
        await send(team, name, f"nasty {name}")
    gone = sa.delete(tables.verdicts).where(tables.verdicts.c.post_id == "a")
    decided = sa.update(tables.verdicts).where(tables.verdicts.c.post_id == "b").values(action="allow")
    await team.parts.database.write(lambda connection: [connection.execute(each) for each in (gone, decided)])
    assert await claimed_post(team.ann) == "c" and (await team.get("/v1/queue")).json()["flagged"] == 1


async def test_claims_follow_the_filter_mix_in_audits_and_read_no_more_as_the_queue_grows(serve):
    api, steps = await serve(policies=["hateful", "spam"]), []

    @sa.event.listens_for(api.parts.database._engine, "before_cursor_execute")
    def watch(connection, cursor, statement, *_):
        cursor.connection.set_progress_handler(lambda: steps.append(statement), 10)

    async def work(numbers):
        await api.parts.database.write(add_waiting, api.parts, numbers)
        audits, costs = 0, []
        for _ in range(10):
            steps.clear()
            audits += (await claim(api))["card"]["verdict"]["audit"]
            costs.append(len([each for each in steps if "posts.author =" not in each]))  # An author's posts grow too.
        assert audits == 2
        return statistics.median(costs)  # A card with copies costs more, by their number.

    assert await work(range(500)) * 1.5 > await work(range(500, 2500)) > 0
    card = (await claim(api, policy="spam"))["card"]
    assert (card["verdict"]["policy"], len(card["verdicts"])) == ("spam", 2)
    assert refusal(await api.post("/v1/queue/claim?policy=spma")) == (400, "bad_input")


async def test_reservations_hold_across_two_workers_on_postgresql(patmd, postgres):
    url, ports = postgres.new_database(), [free_port(), free_port()]
    settings = {"database_url": url, "policies": "hateful,spam"}
    async with open_parts(Settings(data_dir=patmd.folder, **settings)) as parts:
        await parts.database.write(add_waiting, parts, range(60))
        tokens = [await parts.database.write(users.add, f"user {n}", "moderator") for n in range(70)]
    try:
        workers = [patmd.worker("--role", "http", http__port=port, data_dir=port, **settings) for port in ports]
        wait_for(lambda: all("started" in worker.log() for worker in workers), 180, patmd.logs)
        async with httpx.AsyncClient(timeout=120, trust_env=False) as client:

            async def take(number, shift):
                address = f"http://127.0.0.1:{ports[(number + shift) % 2]}/v1/queue/claim"
                said = await client.post(address, headers={"authorization": f"Bearer {tokens[number]}"})
                card = said.raise_for_status().json()["card"]
                return card and card["verdict"]["post_id"]

            first, second = [await asyncio.gather(*(take(n, shift) for n in range(70))) for shift in (0, 1)]
    finally:
        patmd.close()
    taken = [post_id for post_id in first if post_id]
    assert len(set(taken)) == len(taken) == 55 and second == first  # Six of the posts are copies.


async def test_a_moderator_cannot_go_round_a_lead_by_another_post(team):
    await send(team, "early", "nasty thing")
    await team.ann.post("/v1/queue/escalate", json={"post_id": "early"})
    carried = {"post_id": "made-up", "label": "benign", "post": {"text": "nasty thing"}}
    for review in (carried, {"post_id": "yet-to-come", "label": "benign"}):
        assert refusal(await team.bob.post("/v1/reviews", json=review)) == (404, "not_found")
    await send(team, "yet-to-come", "nasty thing")
    said = await team.bob.post("/v1/reviews", json={"post_id": "yet-to-come", "label": "benign"})
    assert refusal(said) == (409, "escalated")
    assert await actions(team, "early", "yet-to-come") == ["review", "review"]
