"""Near copies, searches and watch lists over HTTP, and who gets the model first."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

from detector.content import Content
from detector.store import cases, refits, tasks
from tests.support.examples import deliver, picture
from tests.support.team import about, actions, becomes, claim, decide, refusal, send, story

RAID = {
    f"r{n}": f"All those nasty teapots should leave our {place} right now"
    for n, place in enumerate(["town", "city", "street", "school"])
}


async def cards(api):
    return [card["copies"] for card in (await api.get("/v1/queue")).json()["items"]]


async def raided(team):
    for post_id, text in RAID.items():
        await send(team, post_id, text)
    await send(team, "other", "What a nasty cold I have caught this winter")
    async with asyncio.timeout(90):
        while sorted(await cards(team)) != [1, 4]:
            await asyncio.sleep(0.1)


async def decide_together(client, label, ticked):
    claimed = await claim(client, post="r0")
    near = claimed["near_copies"]
    others = [
        {"post_id": n["post_id"], "verdict_id": n["verdict_ids"]["hateful"]} for n in near if n["post_id"] in ticked
    ]
    apart = [each["post_id"] for each in near if each["post_id"] not in ticked]
    said = {"review": {**about(claimed["card"]["verdict"]), "label": label}, "others": others, "apart": apart}
    return (await client.post("/v1/queue/decide-together", json=said)).raise_for_status().json()


async def test_near_copies_are_removed_at_once_count_as_one_and_come_back_with_one_undo(serve_team, new_database):
    team = await serve_team(database_url=new_database())
    await raided(team)
    near = (await claim(team.ann, post="r0"))["near_copies"]
    differing = {each["post_id"]: [part["text"] for part in each["marked"] if part["differs"]] for each in near}
    assert differing == {"r1": ["city"], "r2": ["street"], "r3": ["school"]}

    assert (await decide_together(team.ann, "harmful", {"r1", "r2"}))["settles"] == 3
    assert await actions(team, *RAID) == ["block", "block", "block", "review"]
    assert [len((await story(team, post_id))["reviews"]) for post_id in RAID] == [1, 1, 1, 0]
    learned = await team.parts.database.read(cases.of_posts, list(RAID))
    assert [case.post_id for case in learned if case.chance] == ["r0"]
    assert await team.parts.database.read(refits.count_reviews, "hateful") == 1

    undone = (await team.ann.post("/v1/reviews/undo", json={"post_id": "r0"})).json()["withdrawn"]
    assert len(undone) == 3
    await becomes(team, r0="review", r1="review", r2="review")


async def test_allowing_one_allows_no_near_copy_that_wasnt_ticked(team):
    await raided(team)
    await decide_together(team.ann, "benign", {"r1"})
    assert await actions(team, *RAID) == ["allow", "allow", "review", "review"]
    await decide(team.ann, "r2", "benign")  # As a client that knows nothing of near copies would.
    assert await actions(team, "r2", "r3") == ["allow", "review"]


async def test_a_near_copy_that_changed_meanwhile_is_refused_alone(team):
    await raided(team)
    claimed = await claim(team.ann, post="r0")
    await send(team, "r1", "Sorry, that was nasty of me")
    others = [{"post_id": n["post_id"], "verdict_id": n["verdict_ids"]["hateful"]} for n in claimed["near_copies"]]
    said = {"review": {**about(claimed["card"]["verdict"]), "label": "benign"}, "others": others}
    assert list((await team.ann.post("/v1/queue/decide-together", json=said)).json()["refused"]) == ["r1"]
    assert await actions(team, *RAID) == ["allow", "review", "allow", "allow"]


async def test_what_a_search_finds_goes_to_the_queue_on_one_card(team):
    await send(team, "a", "The teapots have taken over")
    await send(team, "b", "No teapots here", images=[picture().data_uri])
    async with asyncio.timeout(90):
        while len(posts := (await team.ann.get("/v1/search", params={"q": "teapot"})).json()["posts"]) < 2:
            await asyncio.sleep(0.1)
    assert {each["action"] for each in posts} == {"allow"}
    [like] = (await team.ann.post("/v1/search", json={"picture": picture(kind="JPEG").data_uri})).json()["posts"]
    assert (like["post_id"], len(like["pictures"])) == ("b", 1)
    assert refusal(await team.ann.post("/v1/search", json={"picture": "/etc/picture.png"}))[0] in (400, 422)

    sent = (await team.ann.post("/v1/queue/send", json={"post_ids": ["a", "b", "gone"]})).json()
    assert (sent["queued"], list(sent["refused"]), await cards(team)) == (["a", "b"], ["gone"], [2])


async def test_a_watched_term_holds_new_posts_at_once_and_counts_its_hits(serve_team, new_database):
    team = await serve_team(database_url=new_database(), quick={"below": 0.2})
    await send(team, "before", "Those teapots again")
    await send(team, "seen", "My teapots are blue")
    await team.ann.post("/v1/reviews", json={"post_id": "seen", "label": "benign"})
    watching = {"term": "Teapots", "policy": "hateful"}
    assert refusal(await team.ann.post("/v1/watch", json=watching))[0] == 403
    preview = (await team.lea.post("/v1/watch", json=watching | {"dry_run": True})).json()
    assert (preview["held"], preview["of_posts"], (await team.get("/v1/watch")).json()["terms"]) == (2, 2, [])

    await team.lea.post("/v1/watch", json=watching)
    await send(team, "a", "Those teapots again")
    await send(team, "b", "My teapots are blue")
    await send(team, "c", "t3ap0ts out")
    await send(team, "d", "A plain remark")
    assert await actions(team, "before", "a", "b", "c", "d") == ["allow", "review", "review", "review", "allow"]
    assert [hold["code"] for hold in (await story(team, "c"))["verdicts"][0]["holds"]] == ["watched"]

    await team.parts.database.write(tasks.add, "copies", Content("My teapots are blue").fingerprint, "hateful")
    async with asyncio.timeout(90):  # Its card is hidden until the copies are settled, which must release nothing.
        while len(await cards(team)) < 3:
            await asyncio.sleep(0.1)
    await decide(team.ann, "c", "harmful")
    await decide(team.ann, "b", "benign")
    await send(team, "e", "My teapots are blue")  # A moderator has now allowed these words, knowing the term.
    [term] = (await team.ann.get("/v1/watch")).json()["terms"]
    assert (term["hits"], term["reviewed"], term["upheld"], term["added_by"]) == (3, 2, 1, "lea")

    await team.lea.delete(f"/v1/watch/{term['id']}")
    await send(team, "f", "Selling old teapots and cups")
    assert await actions(team, "a", "e", "f") == ["review", "allow", "allow"]


async def test_a_term_ends_when_it_expires(api):
    ending = datetime.now(UTC) + timedelta(seconds=3)
    await api.post("/v1/watch", json={"term": "teapots", "policy": "hateful", "expires_at": ending.isoformat()})
    await asyncio.sleep((ending - datetime.now(UTC)).total_seconds())
    await send(api, "late", "Those teapots again")
    [term] = (await api.get("/v1/watch")).json()["terms"]
    assert (term["expired"], await actions(api, "late")) == (True, ["allow"])


async def test_http_calls_and_reported_posts_take_the_next_free_slots_before_a_backlog(serve, model):
    api, opened = await serve(judge={"url": model.url, "concurrency": 1}), threading.Event()
    await send(api, "reported", "Good morning")
    await api.post("/v1/reports", json={"post_id": "reported"})

    async def held_up(call):
        await asyncio.to_thread(opened.wait)

    async def until_waiting(count):
        while sum(map(len, api.parts.judge_model._slots._waiting.values())) < count:
            await asyncio.sleep(0.05)

    model.fault, model.calls = held_up, []
    backlog = asyncio.gather(*(deliver(api.parts, f"b{n}", f"backlog {n}") for n in range(20)))
    await until_waiting(19)
    urgent = asyncio.gather(send(api, "threat", "a threat"), deliver(api.parts, "reported", "an edit"))
    await until_waiting(21)
    opened.set()
    await asyncio.gather(backlog, urgent)
    assert {call.text for call in model.calls[1:3]} == {"a threat", "an edit"}
