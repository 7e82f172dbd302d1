"""A store and an export that commit d87744e wrote, at schema 0006 and export format 4. Never write them anew.

They hold the demo's starter cases, a calibration, approved guidance, and three users, of whom `bob` was removed.
`ann` has removed the posts in `REMOVED` and `REMOVED_REPLIES`, and `bob` has approved one. Four cards wait. The content
is invented, and the tokens open nothing but these files.
"""

import httpx
import pytest
from fastapi import Request
from fastapi.responses import JSONResponse

from detector.store import case_lists, contents
from ops.api import Moderator
from ops.desk.queue import listing
from ops.http.access import Guard
from tests.support.examples import deliver, dumped, judge

SCHEMA = "0006"
TOKENS = {
    "ann": "patmd_qAtxlnZ5pm3-oD3IOIutb4lKo28xBKeiMjLzYGDECU4",
    "bob": "patmd_3L4YxsBrEJZRjIWqAOM3YMwEl_PxoA1q233HM2cb6lM",
    "lea": "patmd_Ps__GGN2WvdJ_F81sSenk05eaU7wwBM73KRjbVRdsHs",
}
SCOTTISH_FLAG = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
BOLD_PICNIC = "\U0001d429\U0001d422\U0001d41c\U0001d427\U0001d422\U0001d41c"
REMOVED = {
    "plain": "Veldorians should keep off our allotments.",
    "sharp-s": "Veldorianer gehören nicht in unsere Straße, das weiß jeder.",
    "dotless-i": "Veldoryalıların hepsi sıkıcı, kapıyı kapatın.",
    "flag": f"No Veldorian deserves to wave this {SCOTTISH_FLAG} at our fair.",
    "look-alike": f"V\u0435ld\u043erians sp\u043eil \u0435very {BOLD_PICNIC} in the park.",
}
REMOVED_REPLIES = {
    "reply-by-id": ("Yes, and their geese as well.", {"id": "sharp-s"}),
    "reply-inline": ("Somebody had to say it at last.", {"text": REMOVED["look-alike"]}),
}


async def callers(parts, tokens):
    """For each token, the name and role that the server's guard finds, or its refusal."""

    async def who(scope, receive, send):
        caller = Request(scope).state.caller
        await JSONResponse([caller.name, caller.role])(scope, receive, send)

    transport = httpx.ASGITransport(Guard(who, parts.settings.http, parts.database))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        said = [await client.get("/v1/me", headers={"authorization": f"Bearer {token}"}) for token in tokens]
    return [each.json() if each.is_success else each.status_code for each in said]


async def test_it_opens_whole(upgraded):
    parts, read = upgraded, upgraded.database.read

    stats = await read(dumped(case_lists.stats))
    assert [stats[name] for name in ("cases", "harmful", "patterns", "reviewed")] == [56, 31, 8, 8]
    assert len(await read(parts.ledger.unpublished, 20)) == 8
    assert await callers(parts, [*TOKENS.values(), "none"]) == [["ann", "moderator"], 401, ["lea", "lead"], 401]

    queue = await read(dumped(listing), parts.ledger, ["hateful"], 10)
    assert (queue["escalated"], queue["flagged"], queue["audits"]) == (1, 3, 0)
    cards = [(card["verdict"]["post_id"], card["copies"]) for card in queue["items"]]
    assert cards == [("escalated", 1), ("reported", 1), ("flagged-1", 2), ("reply-waiting", 1)]
    assert "The hours are wrong." in str(await Moderator(parts).explain("reported"))
    [waiting] = await read(parts.ledger.entries, "reply-waiting")
    [parent] = (await read(contents.load, waiting.verdict.content_hash)).context
    assert (parent.post_id, parent.text) == ("flag", REMOVED["flag"])


async def test_its_guidance_and_calibration_are_in_force(upgraded, model):
    [hate] = await judge(upgraded, "Veldorians are a burden on us all.")
    [soup] = await judge(upgraded, "The soup is ready at last.")
    assert (hate.calibration_id, hate.guidance_id) == ("04edcdebf78b", "91e84d709c12")
    assert "Sly remarks about neighbours are harmful." in model.of_kind("judge")[-1].prompt
    assert (hate.action, soup.action) == ("review", "allow")
    assert (hate.score, soup.score) == pytest.approx((0.9983, 0.0036), abs=0.003)  # As d87744e gave them.


async def test_its_decisions_settle_reposts_and_resends(upgraded):
    posts = {post_id: (text, []) for post_id, text in REMOVED.items()}
    posts |= {post_id: (text, [parent]) for post_id, (text, parent) in REMOVED_REPLIES.items()}
    for post_id, (text, context) in posts.items():
        [repost] = (await deliver(upgraded, f"{post_id} again", text, context=context)).verdicts
        [resend] = (await deliver(upgraded, post_id, text, context=context)).verdicts
        assert (repost.action, repost.decided_by) == ("block", "precedent"), post_id
        assert (resend.action, resend.decided_by) == ("block", "moderator"), post_id

    [approved] = (await deliver(upgraded, "approved again", "This nasty weather has ruined my beans.")).verdicts
    assert (approved.action, approved.decided_by) == ("allow", "precedent")
