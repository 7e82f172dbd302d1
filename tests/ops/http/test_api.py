import asyncio
import json
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from detector.errors import UsageError
from detector.live.recorder import Delivery
from detector.messages import Post, Source
from ops import sidecar
from tests.support.examples import add_case, arrival, deliver, picture
from tests.support.model_server import status

BROKEN = "data:image/png;base64,AAAA"


async def eventually(api, path, condition):
    async with asyncio.timeout(90):
        while not condition(found := (await api.get(path)).json()):
            await asyncio.sleep(0.1)
    return found


async def test_the_whole_loop_without_kafka(serve, new_database):
    api = await serve(database_url=new_database())
    post = {
        "id": "a/b c",
        "text": "nasty 100% \x00\ud800",
        "image": picture().data_uri,
        "author": "u",
        "meta": {"n": 2**70},
    }
    [verdict] = (await api.post("/v1/judge", content=json.dumps(post))).json()["verdicts"]
    assert (verdict["action"], verdict["meta"]) == ("review", post["meta"])
    taken = (await api.post("/v1/reviews", json={"post_id": "a/b c", "label": "benign"})).json()
    assert (taken["outcome"], taken["verdict"]["action"]) == ("learned", "allow")
    story = (await api.get("/v1/posts/a%2Fb%20c")).json()
    assert (story["content"]["text"], [v["seq"] for v in story["verdicts"]], len(story["reviews"])) == (
        post["text"],
        [1, 2],
        1,
    )
    assert (await api.get(story["content"]["pictures"][0])).headers["content-type"] == "image/jpeg"

    await eventually(api, "/v1/cases?with_pattern=true&search=LESSON+0%25", lambda found: found["cases"])
    assert (await api.get("/v1/cases?search=1%250")).json()["cases"] == []
    case = f"/v1/cases/{taken['case_id']}"
    await api.patch(case, json={"pattern": "Mine."})
    assert (await api.post(f"{case}/retire")).json()["status"] == "retired"
    shown = (await api.get(case)).json()
    assert (shown["pattern"], shown["written_by"], len(shown["history"])) == ("Mine.", "person", 3)
    for hours in (24, 168):
        periods = (await api.get(f"/v1/overview?hours={hours}")).json()["periods"]
        assert [sum(each[name] for each in periods) for name in ("review", "allow", "overturned")] == [1, 0, 1]
    for path in ("/v1/posts/none", "/v1/cases/%00", f"/v1/pictures/{'0' * 32}/0"):
        assert (await api.get(path)).json()["error"]["code"] == "not_found"


async def test_the_queue_is_riskiest_first_with_copies_grouped_and_audits_mixed_in(
    serve, make_parts, new_database, model
):
    api = await serve(database_url=(url := new_database()), audit={"rate": 0})
    model.score = lambda call: float(call.text)
    for name, score in {
        "b": 0.6,
        "d": 0.8,
        "d2": 0.8,
        "c": 0.7,
        "e": 0.9,
        "a": 0.55,
        "gone": 0.99,
        "fine": 0.1,
    }.items():
        await deliver(api.parts, name, str(score))
    await deliver(await make_parts(database_url=url, audit={"rate": 1}), "drawn", "0.2")
    await api.post("/v1/judge", json={"id": "gone", "deleted": True})
    await api.post("/v1/judge?record=false", json={"id": "trial", "text": "0.95"})

    async def listed():
        return [(item["content"]["text"], item["copies"]) for item in (await api.get("/v1/queue")).json()["items"]]

    assert await listed() == [("0.9", 1), ("0.8", 2), ("0.7", 1), ("0.6", 1), ("0.2", 1), ("0.55", 1)]
    for post_id in ("d", "drawn"):
        await api.post("/v1/reviews", json={"post_id": post_id, "label": "benign"})
    assert [text for text, _ in await listed()] == ["0.9", "0.7", "0.6", "0.55"]


async def test_every_card_can_be_decided_and_kafka_hears_of_it(api):
    async def queued():
        return [item["verdict"]["post_id"] for item in (await api.get("/v1/queue")).json()["items"]]

    await api.post("/v1/judge", json={"id": "typo", "text": "hi", "policies": ["hatefull"]})
    for _ in range(2):  # What went unseen may have changed, so it needs a new look each time.
        await api.post("/v1/judge", json={"id": "p", "text": "hi", "image": BROKEN})
        assert await queued() == ["p"]
        await api.post("/v1/reviews", json={"post_id": "p", "label": "benign"})
        assert await queued() == []
    source = Source(topic="posts", partition=0, offset=0)
    await api.parts.recorder.judge(Delivery(Post(id="k", text="nasty"), arrival(), source))
    await api.post("/v1/judge", json={"id": "k", "text": "kind"})
    outbox = await api.parts.database.read(api.parts.ledger.unpublished, 10)
    assert [(v.post_id, v.seq) for v in outbox] == [("p", 2), ("p", 4), ("k", 2)]


async def test_a_review_tools_webhook_is_mapped_and_may_come_before_its_post(serve):
    mapping = {"map": {"post_id": "item", "decision": "outcome"}, "decisions": {"removed": "harmful"}}
    api = await serve(reviews={"format": "mapped", **mapping})
    early = await api.post("/v1/reviews", json={"item": 7, "outcome": "removed"})
    assert (early.status_code, early.json()["outcome"]) == (202, "waiting")
    await api.post("/v1/judge", json={"id": 7, "text": "fine"})
    await eventually(api, "/v1/posts/7", lambda story: story["verdicts"][-1]["action"] == "block")
    await eventually(api, "/v1/overview", lambda overview: overview["knowledge"]["waiting_reviews"] == 0)
    assert (await api.post("/v1/reviews/native", json={"post_id": 7, "label": "benign"})).json()["outcome"] == "learned"


async def test_openais_client_switches_by_base_url(serve, model):
    api = await serve(http={"token": "sesame"}, policies=["hateful", "offensive"])
    async with openai.AsyncOpenAI(base_url=f"{api.base_url}/v1", api_key="sesame", max_retries=0) as client:
        [one] = (await client.moderations.create(input="a nasty remark", model="omni-moderation-latest")).results
        assert (one.flagged, one.categories.hateful, one.category_scores.offensive) == (True, True, pytest.approx(0.9))
        several = await client.moderations.create(input=["kind", "nasty", ""])
        assert [result.flagged for result in several.results] == [False, True, False]
        for image, flagged in ((picture().data_uri, False), (BROKEN, True), (__file__, True)):
            parts = [{"type": "text", "text": "look"}, {"type": "image_url", "image_url": {"url": image}}]
            [result] = (await client.moderations.create(input=parts)).results
            assert (result.flagged, result.category_scores.hateful > 0.5) == (flagged, flagged)
        model.fault = status(401)
        with pytest.raises(openai.InternalServerError, match=r"judge\.api_key"):
            await client.moderations.create(input="during an outage")


async def test_the_guards(serve):
    api = await serve(http={"token": "sesame", "max_body_bytes": 1000, "allow_hosts": "patmd.internal"})
    key = {"authorization": "Bearer sesame"}

    async def code(path="/v1/queue", **headers):
        return (
            await api.get(path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        ).status_code

    assert [await code(), await code("/metrics"), await code(authorization="Bearer wrong"), await code(**key)] == [
        401,
        401,
        401,
        200,
    ]
    assert [await code("/healthz"), await code("/readyz"), await code("/")] == [200] * 3
    for host, expected in {
        "elsewhere.example": 400,
        "x@localhost": 400,
        "[": 400,
        "PATMD.internal:80": 200,
        "[::1]:1": 200,
    }.items():
        assert await code(host=host, **key) == expected
    for foreign in ({"origin": "https://elsewhere.example"}, {"origin": "null"}, {"sec_fetch_site": "same-site"}):
        assert await code(**foreign, **key) == 403
    assert await code(origin=str(api.base_url), **key) == 200

    async def undeclared():
        yield b" " * 2000

    for body in (b" " * 2000, undeclared()):
        assert (await api.post("/v1/judge", content=body, headers=key)).status_code == 413
    assert "not JSON" in (await api.post("/v1/judge", content="{", headers=key)).json()["error"]["message"]
    limited = await serve(http={"requests_per_minute": 2})
    assert [(await limited.get("/v1/queue")).status_code for _ in range(3)] == [200, 200, 429]


async def test_it_refuses_to_listen_beyond_loopback_without_a_token(make_parts):
    with pytest.raises(UsageError, match=r"http\.token"):
        await sidecar.run(await make_parts(http={"host": "0.0.0.0"}), ["http"], asyncio.Event())


async def test_readiness_follows_the_model(api, model):
    assert (await api.get("/readyz")).status_code == 200 and model.calls == []
    await asyncio.to_thread(model.stop)
    await eventually(api, "/readyz", lambda said: "can't reach" in said["problems"].get("model", ""))
    assert [(await api.get(path)).status_code for path in ("/readyz", "/healthz")] == [503, 200]
    model.start()
    await eventually(api, "/readyz", lambda said: said["status"] == "ok")


@pytest.mark.timeout(800)
async def test_schemathesis_finds_no_500_and_no_answer_that_the_schema_lacks(serve, tmp_path):
    # Generated strings must never be fetched, whatever they happen to spell.
    api = await serve(media={"fetch_deadline_s": 1e-9}, http={"requests_per_minute": 10**6})
    await add_case(api.parts, "0", "harmful", "a case", [picture()])
    await deliver(api.parts, "0")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.base_url}/openapi.json", "--seed", "1"]
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", "10", "--phases", "coverage,fuzzing"]
    done = await asyncio.to_thread(subprocess.run, [*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "passed" in done.stdout, done.stdout + done.stderr
