"""A moderator changes another's decision only on a card, by whichever route."""

from datetime import timedelta

import pytest

from detector.store import retention
from tests.support.team import actions, claimed_post, decide, refusal, send

ROUTES = ("/v1/reviews", "/v1/reviews/native")
OTHER = {"benign": "harmful", "harmful": "benign"}


def said(label, post_id="p", **more):
    return {"post_id": post_id, "label": label, **more}


@pytest.mark.parametrize("label", OTHER)
@pytest.mark.parametrize(("first", "post_id"), [("ann", "p"), ("lea", "copy")])
async def test_agreeing_first_gives_no_right_to_flip(team, label, first, post_id):
    await send(team, "p", "nasty")
    await decide(getattr(team, first), "p", label)
    await send(team, "copy", "nasty")
    before = await actions(team, "p", "copy")
    assert (await team.bob.post("/v1/reviews", json=said(label, post_id))).status_code == 200
    for route in ROUTES:
        assert refusal(await team.bob.post(route, json=said(OTHER[label], post_id))) == (409, "decided")
    assert await actions(team, "p", "copy") == before


async def test_agreeing_for_one_post_alone_takes_no_precedent_away(team):
    await send(team, "p", "nasty")
    await decide(team.ann, "p", "harmful")
    assert refusal(await team.bob.post("/v1/reviews", json=said("harmful", precedent=False))) == (409, "decided")


@pytest.mark.parametrize("way", [{"policy": "spam"}, {"reason": "copyright"}])
async def test_another_policy_or_reason_is_no_way_round(team, way):
    await send(team, "p", "nasty")
    await decide(team.lea, "p", "benign")
    await team.bob.post("/v1/reviews", json=said("benign", **way))
    for route in ROUTES:
        assert refusal(await team.bob.post(route, json=said("harmful", **way))) == (409, "decided")
    assert (await team.lea.post("/v1/reviews", json=said("harmful", **way))).json()["verdict"]["action"] == "block"


async def test_a_removed_post_is_restored_only_on_its_edits_card(team):
    await send(team, "p", "nasty")
    await decide(team.ann, "p", "harmful")
    await send(team, "p", "still nasty")
    assert refusal(await team.bob.post("/v1/reviews", json=said("benign"))) == (409, "decided")
    await send(team, "p", "kind")
    assert await claimed_post(team.bob) == "p"
    assert (await decide(team.bob, "p", "benign"))["verdict"]["action"] == "allow"


async def test_a_moderator_may_change_a_decision_that_is_only_theirs(team):
    await send(team, "p", "nasty")
    await decide(team.ann, "p", "harmful")
    assert (await team.ann.post("/v1/reviews", json=said("benign"))).json()["verdict"]["action"] == "allow"


async def test_a_decision_with_no_policy_is_guarded_too(serve_team, model):
    model.score = lambda call: 0.9 if "nasty" in call.text and "race" in call.prompt else 0.1
    team = await serve_team(policies=["hateful", "spam"])
    await send(team, "p", "nasty")
    await team.lea.post("/v1/reviews", json=said("benign"))
    assert refusal(await team.bob.post("/v1/reviews", json=said("harmful", policy="spam"))) == (409, "decided")
    await send(team, "old", "kind")
    await team.ann.post("/v1/reviews", json=said("harmful", "old", reason="copyright"))
    await retention.sweep(team.parts.database, team.parts.ledger.name, timedelta(0), unsent_too=True)
    assert refusal(await team.bob.post("/v1/reviews", json=said("benign", "old"))) == (409, "decided")


async def test_a_post_that_waits_again_after_a_leads_approval_is_for_a_lead(team):
    await send(team, "p", "kind", unseen=["a poll"])
    await decide(team.lea, "p", "benign")
    await send(team, "p", "kind", unseen=["a poll"])
    assert (await claimed_post(team.ann), await claimed_post(team.lea)) == (None, "p")
