"""What a team does over HTTP."""

import asyncio
from dataclasses import replace

from detector.content import Content, Related
from detector.decision import VerdictBuilder
from detector.messages import Post
from detector.store import contents
from tests.support.examples import arrival, picture


async def send(api, post_id, text, **fields):
    return (await api.post("/v1/judge", json={"id": post_id, "text": text, **fields})).raise_for_status().json()


async def claim(client, **query):
    return (await client.post("/v1/queue/claim", params=query)).raise_for_status().json()


async def claimed_post(client, **query):
    card = (await claim(client, **query))["card"]
    return card and card["verdict"]["post_id"]


def about(verdict):
    return {"post_id": verdict["post_id"], "policy": verdict["policy"], "verdict_id": verdict["id"]}


async def decide(client, post_id, label, **fields):
    """Takes the post's card, and decides it."""
    verdict = (await claim(client, post=post_id))["card"]["verdict"]
    said = await client.post("/v1/queue/decide", json={**about(verdict), "label": label, **fields})
    return said.raise_for_status().json()


async def story(api, post_id):
    return (await api.get(f"/v1/posts/{post_id}")).raise_for_status().json()


async def actions(api, *post_ids):
    return [(await story(api, post_id))["verdicts"][-1]["action"] for post_id in post_ids]


async def becomes(api, **wanted):
    """Waits until each post has that action."""
    async with asyncio.timeout(90):
        while await actions(api, *wanted) != list(wanted.values()):
            await asyncio.sleep(0.1)


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def add_reply(connection, parts, post_id="reply"):
    parent = Content("I ran my first marathon", (picture("blue"),), ("parent's picture",))
    context = (Related("parent", parent.fingerprint, parent, "p0"), Related("quoted", "gone", None, "p9"))
    frames = (replace(picture(), seconds=0), replace(picture("green"), seconds=62.5))
    content = Content("Do it", frames, ("clip",), context=context, speech="spoken <b>words</b>", lettering="ON A CARD")
    verdict = VerdictBuilder(Post(id=post_id, text=""), content, parts.policies.enabled[0]).by_error(None, 0)
    parts.ledger.lock(connection, post_id)
    contents.save(connection, content)
    parts.ledger.append(connection, (verdict, arrival()))
