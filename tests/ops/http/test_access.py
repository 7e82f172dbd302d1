"""Who may call what."""

import asyncio
import json

import httpx
import pytest

from detector.errors import NotFound, UsageError
from detector.store import users
from ops.monitoring import doctor
from tests.support.team import actions, send, story

ANYONE, USERS, LEADS, TOKEN = range(4)
ROUTES = {
    "GET /healthz": ANYONE,
    "GET /readyz": ANYONE,
    "GET /metrics": TOKEN,
    "POST /v1/judge": LEADS,
    "POST /v1/judge?record=false": USERS,
    "POST /v1/moderations": LEADS,
    "POST /v1/reports": LEADS,
    "POST /v1/reviews": USERS,
    "POST /v1/reviews/native": USERS,
    "POST /v1/reviews/undo": LEADS,  # Of another's.
    "POST /v1/reviews/overturn": LEADS,
    "GET /v1/reviewers": LEADS,
    "GET /v1/me": USERS,
    "GET /v1/status": USERS,
    "GET /v1/search": USERS,
    "POST /v1/search": USERS,
    "GET /v1/watch": USERS,
    "POST /v1/watch": LEADS,
    "DELETE /v1/watch/{term_id}": LEADS,
    "GET /v1/queue": USERS,
    "POST /v1/queue/claim": USERS,
    "POST /v1/queue/decide": USERS,
    "POST /v1/queue/skip": USERS,
    "DELETE /v1/queue/skip": USERS,
    "POST /v1/queue/escalate": USERS,
    "POST /v1/queue/escalate/undo": USERS,
    "POST /v1/queue/decide-together": USERS,
    "POST /v1/queue/send": USERS,
    "GET /v1/posts/{post_id}": USERS,
    "GET /v1/posts/{post_id}/statement": USERS,
    "GET /v1/authors/{author}": USERS,
    "GET /v1/pictures/{content_hash}/{position}": USERS,
    "GET /v1/overview": USERS,
    "GET /v1/cases": USERS,
    "GET /v1/cases/{case_id}": USERS,
    "PATCH /v1/cases/{case_id}": LEADS,
    "POST /v1/cases/{case_id}/approve": LEADS,
    "POST /v1/cases/{case_id}/retire": LEADS,
    "GET /v1/policies": USERS,
    "GET /v1/policies/{name}": USERS,
    "POST /v1/policies/{name}/suggest": LEADS,
    "POST /v1/policies/{name}/rollback": LEADS,
    "POST /v1/guidance/{guidance_id}/approve": LEADS,
}


async def test_what_each_caller_may_do_on_every_route(team):
    paths = (await team.get("/openapi.json")).json()["paths"]
    served = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert served == {route.partition("?")[0] for route in ROUTES}
    await team.parts.database.write(users.remove, "BOB")
    callers = {"moderator": "ann", "lead": "lea", "removed": "bob"}
    tokens = {role: team.tokens[name] for role, name in callers.items()} | {"no one": "none", "token": "sesame"}
    for route, needs in ROUTES.items():
        method, path = route.replace("{", "").replace("}", "").split()
        body = {"reviewer": "bob", "post_id": "p"} if path.endswith("reviews/undo") else {}
        refused = {}
        for caller, token in tokens.items():
            said = await team.request(method, path, json=body, headers={"authorization": f"Bearer {token}"})
            assert said.status_code != 500
            refused |= {caller: said.status_code} if said.status_code in (401, 403) else {}
        strangers = {"removed": 401, "no one": 401}
        expected = [{}, strangers, strangers | {"moderator": 403}, strangers | {"moderator": 401, "lead": 401}]
        assert refused == expected[needs], route


async def test_a_review_is_signed_by_its_token_whatever_it_says(team):
    await send(team, "p", "nasty")
    forged = {"post_id": "p", "reviewer": "lea", "authority": 99, "reviewed_at": "2020-01-01T00:00Z"}
    await team.ann.post("/v1/reviews", json=forged | {"label": "harmful"})
    await team.bob.post("/v1/reviews", json={"post_id": "p", "retract": True, "reviewer": "ann", "authority": 99})
    assert await actions(team, "p") == ["block"]
    await team.lea.post("/v1/reviews/native", json=forged | {"label": "benign", "reviewer": "ann"})
    assert await actions(team, "p") == ["allow"]
    await team.post("/v1/reviews", json={"post_id": "p", "label": "harmful", "reviewer": "court", "authority": 5})
    reviews = (await story(team, "p"))["reviews"]
    assert [(r["reviewer"], r["authority"]) for r in reviews] == [("ann", 0), ("bob", 0), ("lea", 1), ("court", 5)]
    assert not reviews[0]["reviewed_at"].startswith("2020") and await actions(team, "p") == ["block"]


async def test_loopback_needs_no_sign_in_until_there_has_been_a_user(serve, new_database):
    api = await serve(database_url=new_database())
    write = api.parts.database.write

    async def name(token="anything"):
        said = await api.get("/v1/me", headers={"authorization": f"Bearer {token}"})
        return said.json().get("name", said.status_code)

    assert await name() is None
    token = await write(users.add, "Åsa", "lead")
    assert [await name(), await name(token), (await api.get("/metrics")).status_code] == [401, "Åsa", 200]
    for wrong in ("åsa", "", " x", "a\nb", "x" * 101):
        with pytest.raises(UsageError):
            await write(users.add, wrong, "moderator")
    await write(users.remove, "åsa")
    with pytest.raises(NotFound):
        await write(users.remove, "åsa")
    assert [await name(), await name(token)] == [401, 401]
    assert "patmd users add" in (await api.get("/v1/me")).json()["error"]["message"]
    again = await write(users.add, "Åsa", "moderator")
    assert [await name(token), await name(again)] == [401, "Åsa"]


async def test_a_forwarded_request_is_never_local(serve):
    api = await serve({"allow_hosts": "patmd.example"})
    added = "Forwarded X-Forwarded-For X-Forwarded-Proto X_Forwarded_Host X-Real-IP Via CF-Connecting-IP True-Client-IP"
    signs = [{name: value} for name in added.split() for value in ("127.0.0.1", "")]
    signs += [{"host": "patmd.example"}, {"host": "192.0.2.1:80"}]
    for path in ("/v1/me", "/metrics"):
        assert [(await api.get(path, headers=sign)).status_code for sign in signs] == [401] * len(signs)
        assert (await api.get(path, headers={"host": "localhost:9", "x-request-id": "7"})).status_code == 200
    assert "through a proxy needs a token" in (await api.get("/v1/me", headers=signs[0])).text

    # As nginx forwards a request when it is given nothing but `proxy_pass`.
    reader, writer = await asyncio.open_connection(api.base_url.host, api.base_url.port)
    writer.write(b"GET /v1/me HTTP/1.0\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
    assert b" 401 " in await reader.readline()
    writer.close()

    signed_in = {"authorization": f"Bearer {await api.parts.database.write(users.add, 'ann', 'lead')}"}
    assert (await api.get("/v1/me", headers=signs[0] | signed_in)).json()["name"] == "ann"


async def test_the_doctor_says_how_to_get_in_once_the_last_user_is_gone(parts, monkeypatch):
    async def no_broker(_):
        raise UsageError("this test has none")

    monkeypatch.setattr(doctor, "_broker", no_broker)
    await parts.database.write(users.add, "ann", "lead")
    await parts.database.write(users.remove, "ann")
    found = await anext(each async for each in doctor.examine(parts) if each.check == "access")
    assert found.status == "warning" and "patmd users add" in found.message


async def test_a_proxys_header_counts_only_if_the_operator_says_so(serve_team, serve):
    async def name(client, *headers):
        said = await client.get("/v1/me", headers=httpx.Headers(list(headers)))
        return said.json().get("name", said.status_code)

    behind = await serve_team({"user_header": "X-User"})
    assert await name(behind, ("x-user", "ANN"), ("x-forwarded-for", "192.0.2.1")) == "ann"
    assert [await name(behind, ("x-user", "eve")), await name(behind, ("x-user", "ann"), ("x-user", "lea"))] == [
        403
    ] * 2
    assert [await name(behind), await name(behind.bob)] == [None, "bob"]
    elsewhere = await serve({"user_header": "X-User", "proxies": "192.0.2.0/24"})
    assert await name(elsewhere, ("x-user", "lea"), ("x-forwarded-for", "192.0.2.1")) == 401
    assert await name(await serve(), ("x-user", "lea")) == 401


def test_users_from_the_command_line_and_no_token_in_the_store(patmd):
    [added] = patmd.lines("users", "add", "ann", "--role", "lead", "--json")
    assert not [
        file for file in (patmd.folder / "patmd-data").glob("*.db*") if added["token"].encode() in file.read_bytes()
    ]
    listed = patmd.run("users", "list", "--json").stdout
    assert (json.loads(listed)["role"], added["token"] in listed) == ("lead", False)
    assert "To get in, run `patmd users add" in patmd.run("users", "remove", "ann").stderr
