"""`/openapi.json` describes every route, and the answers of a store in use fit it."""

import json

import pytest
import schemathesis

from detector.store import guidance
from tests.support.examples import picture


def operations(document):
    return {(method.upper(), path): each for path, own in document["paths"].items() for method, each in own.items()}


async def test_every_route_names_its_answer_and_its_failures(api):
    document = (await api.get("/openapi.json")).json()
    for route, operation in operations(document).items():
        answers = operation["responses"]
        assert "422" not in answers and "Failure" in json.dumps(answers["4XX"]), route
        for kind, content in answers["200"]["content"].items():
            assert kind != "application/json" or "$ref" in json.dumps(content), route
    assert "Post" in json.dumps(document["paths"]["/v1/judge"]["post"]["requestBody"])
    assert "Review" in json.dumps(document["paths"]["/v1/reviews"]["post"]["requestBody"])
    assert document["security"] == [{"token": []}, {}] and "token" in document["components"]["securitySchemes"]


async def test_real_answers_fit_the_schema(team):
    document = (await team.get("/openapi.json")).json()
    schema, untried = schemathesis.openapi.from_dict(document), set(operations(document))

    async def call(method, path, body=None, status=200, query=None, **names):
        said = await team.lea.request(method, path.format(**names), json=body, params=query)
        assert said.status_code == status, said.text
        schema[path][method].validate_response(said)
        untried.discard((method, path))
        return said.json() if said.headers["content-type"] == "application/json" else None

    post = {"text": "nasty", "author": "u", "image": picture().data_uri, "context": [{"text": "a parent"}]}
    for post_id in ("p", "copy"):
        [verdict] = (await call("POST", "/v1/judge", post | {"id": post_id}))["verdicts"]
    await call("POST", "/v1/judge", {}, 400)
    await call("POST", "/v1/moderations", {"input": "kind"})
    await call("POST", "/v1/reports", {"post_id": "copy", "reason": "rude"})
    await call("POST", "/v1/reports", {"post_id": "to come"}, 202)
    await call("POST", "/v1/queue/skip", query={"post": "copy"})
    assert (await call("POST", "/v1/queue/claim"))["card"] is None
    await call("DELETE", "/v1/queue/skip")
    await call("POST", "/v1/queue/escalate", {"post_id": "copy"})
    assert (await call("GET", "/v1/queue"))["items"]
    assert (await call("POST", "/v1/queue/claim", query={"post": "copy"}))["card"]["reasons"]
    decision = {"post_id": "copy", "label": "harmful", "verdict_id": verdict["id"]}
    case_id = (await call("POST", "/v1/queue/decide", decision))["case_id"]
    await call("POST", "/v1/queue/claim", status=409, query={"post": "copy"})
    await call("POST", "/v1/judge", post | {"id": "repost"})
    assert (await call("GET", "/v1/posts/{post_id}", post_id="repost"))["precedents"]
    assert (await call("GET", "/v1/posts/{post_id}", post_id="copy"))["reviews"]
    await call("GET", "/v1/posts/{post_id}", status=404, post_id="none")
    await call("GET", "/v1/posts/{post_id}/statement", post_id="copy")
    await call("GET", "/v1/authors/{author}", author="u")
    await call("GET", "/v1/pictures/{content_hash}/{position}", content_hash=verdict["content_hash"], position=0)
    await call("PATCH", "/v1/cases/{case_id}", {"pattern": "Mine."}, case_id=case_id)
    await call("POST", "/v1/cases/{case_id}/retire", case_id=case_id)
    await call("POST", "/v1/cases/{case_id}/approve", case_id=case_id)
    assert (await call("GET", "/v1/cases/{case_id}", case_id=case_id))["history"]
    await call("POST", "/v1/reviews", {"post_id": "to come", "label": "benign"}, 202)
    await call("POST", "/v1/reviews/native", {"post_id": "copy", "label": "benign"})
    assert (await call("POST", "/v1/reviews/undo", {"post_id": "copy", "dry_run": True}))["withdrawn"]
    await team.parts.database.write(guidance.add, draft := guidance.Guidance("hateful", "1", ["A draft."], "person"))
    await call("POST", "/v1/guidance/{guidance_id}/approve", guidance_id=draft.id)
    assert (await call("GET", "/v1/policies/{name}", name="hateful"))["history"]
    await call("POST", "/v1/policies/{name}/rollback", name="hateful")
    await call("POST", "/v1/policies/{name}/suggest", status=400, name="hateful")
    [other] = (await call("POST", "/v1/judge", {"id": "other", "text": "nasty too"}))["verdicts"]
    await call("POST", "/v1/queue/send", {"post_ids": ["other", "none"]})
    await call("POST", "/v1/queue/escalate/undo", {"post_id": "other"})
    decision = {"post_id": "other", "label": "harmful", "verdict_id": other["id"]}
    removal = (await call("POST", "/v1/queue/decide-together", {"review": decision}))["verdict"]
    await call("POST", "/v1/reviews/overturn", decision | {"label": "benign", "verdict_id": removal["id"]})
    await team.parts.indexer.embed_some()
    assert (await call("GET", "/v1/search", query={"q": "nasty"}))["posts"]
    assert (await call("POST", "/v1/search", {"picture": picture().data_uri}))["posts"]
    await call("POST", "/v1/watch", {"term": "nasty", "policy": "hateful"})
    [term] = (await call("GET", "/v1/watch"))["terms"]
    await call("DELETE", "/v1/watch/{term_id}", term_id=term["id"])
    for path in (
        "/v1/reviewers",
        "/v1/status",
        "/v1/me",
        "/v1/cases",
        "/v1/policies",
        "/v1/overview",
        "/healthz",
        "/readyz",
    ):
        await call("GET", path)
    assert untried == {("GET", "/metrics")}


@pytest.mark.parametrize("kind", [None, "application/json", "application/x-www-form-urlencoded", "text/plain"])
async def test_a_body_is_read_as_a_kafka_record_is_whatever_its_content_type(api, kind):
    async def send(content):
        return await api.post("/v1/judge", content=content, headers={"content-type": kind} if kind else {})

    meta = {"long": 2**70, "\ud800": "\udfff"}
    said = await send(json.dumps({"id": "\ud800", "text": "kind", "images": None, "meta": meta}))
    assert [(each["post_id"], each["meta"]) for each in said.json()["verdicts"]] == [("\ud800", meta)]
    for content, cause in {"": "body", "null": "expected a JSON object", "{": "not JSON", "{}": "not a post"}.items():
        said = await send(content)
        assert (said.status_code, said.json()["error"]["code"]) == (400, "bad_input") and cause in said.text


async def test_a_moderator_is_refused_before_the_body_is_looked_at(team):
    for path in ("/v1/judge", "/v1/reports", "/v1/cases/x/retire"):
        assert (await team.ann.post(path, content="{")).status_code == 403
