"""Stories, statements of reasons, and taking decisions back."""

import json
from datetime import UTC, datetime

import pytest

from detector.store import policy_versions
from ops.api import Moderator
from ops.cli.posts import _print as print_story
from tests.support.team import actions, becomes, decide, send, story

POLICY = """
name = "scams"
version = "1"
definition = "No tricks."
thresholds = {{ block = 0.95 }}
rules = [{{ id = "phishing", text = "{}", exceptions = ["Warnings."] }}]
"""


async def test_a_copys_story_names_who_decided_and_its_statement_names_no_one(serve_team, new_database, capfd):
    team = await serve_team(database_url=new_database())
    for post_id in ("first", "copy", "a/statement"):
        await send(team, post_id, "nasty\nraid", author="raider")
    case_id = (await decide(team.ann, "first", "harmful", note="SECRET note"))["case_id"]
    await becomes(team, **{"copy": "block", "a%2Fstatement": "block"})
    found = await story(team.bob, "copy")
    assert "as a copy of post first, which ann marked harmful" in found["events"][-1]["what"]
    assert [post["id"] for post in found["copies"]["posts"]] == ["a/statement", "first"]
    print_story(await Moderator(team.parts).explain("first"))
    told = capfd.readouterr().out
    assert "ann marked it harmful [hateful]\n    SECRET note" in told and "nasty raid" in told

    page = (await team.get("/v1/authors/raider?limit=2")).json()
    rest = (await team.get("/v1/authors/raider", params={"before": page["next"]})).json()
    assert (page["removals"], len({post["id"] for post in page["posts"] + rest["posts"]})) == (3, 3)
    for post_id, automated in {"first": False, "copy": True, "a%2Fstatement": True}.items():
        said = await team.get(f"/v1/posts/{post_id}/statement")
        assert [said.json()[name] for name in ("action", "automated_detection", "automated_decision")] == [
            "block",
            True,
            automated,
        ]
        assert "Attacks or demeans" in said.json()["text"]
        assert not [secret for secret in ("SECRET", "ann ", case_id) if secret in said.text]
    assert "first" not in (await team.get("/v1/posts/copy/statement")).text


async def test_a_statement_quotes_the_wording_that_applied_and_says_who_found_the_post(
    serve_team, serve, tmp_path, model
):
    (file := tmp_path / "scams.toml").write_text(POLICY.format("The old words."))
    team = await serve_team(policies=[str(file)])
    await team.parts.database.write(policy_versions.remember, team.parts.policies.enabled)
    model.score = lambda call: float(call.text)
    for post_id, text in {
        "blocked": "0.99",
        "upheld": "0.98",
        "restored": "0.97",
        "waits": "0.7",
        "missed": "0.1",
    }.items():
        await send(team, post_id, text)
    for post_id, label in {"upheld": "harmful", "restored": "benign", "missed": "harmful"}.items():
        await team.lea.post("/v1/reviews", json={"post_id": post_id, "label": label})
    file.write_text(POLICY.format("The new words."))
    later = (await serve(policies=[str(file)])).parts
    await later.open_store()
    found = {
        name: await Moderator(later).statement(name) for name in ("blocked", "upheld", "missed", "waits", "restored")
    }
    assert [(each.action, each.automated_detection, each.automated_decision) for each in found.values()] == [
        ("block", True, True),
        ("block", True, False),
        ("block", False, False),
        ("review", True, True),
        ("allow", True, False),
    ]
    assert "The rule: The old words.\nException: Warnings." in found["blocked"].text
    assert "may break" in found["waits"].text and "we restored" in found["restored"].text


async def test_a_statement_says_truly_why_a_post_waits_and_what_was_done_before(team):
    async def said(post_id):
        return (await team.get(f"/v1/posts/{post_id}/statement")).json()["text"]

    await team.post("/v1/watch", json={"term": "teapots", "policy": "hateful"})
    await send(team, "watched", "My gran collects teapots")
    await send(team, "unseen", "Look at this", image="data:image/png;base64,AAAA")
    assert "asked for a person to look" in await said("watched") and "waits for a person" in await said("watched")
    assert "Not all of it could be checked" in await said("unseen")
    await team.post("/v1/judge", json={"id": "watched", "deleted": True})
    assert "so it no longer waits" in await said("watched")

    await send(team, "mended", "a nasty remark")
    await decide(team.ann, "mended", "harmful")
    await send(team, "mended", "Sorry, I take that back")
    await decide(team.lea, "mended", "benign")
    assert "we restored your post" in await said("mended")

    await send(team, "gone", "a nasty joke that was deleted")
    await decide(team.ann, "gone", "harmful")
    await team.post("/v1/judge", json={"id": "gone", "deleted": True})
    assert "A person made the decision" in await said("gone")
    await team.lea.post("/v1/reviews", json={"post_id": "gone", "label": "benign"})
    assert "we lifted the block" in await said("gone") and "A person made this decision" in await said("gone")
    for reviewer in (team.lea, team.ann):
        await reviewer.post("/v1/reviews/undo", json={"post_id": "gone"})
    assert "An earlier block no longer holds. It has been deleted" in await said("gone")

    for post_id in ("undone", "outranked"):
        await send(team, post_id, f"A kind post, {post_id}")
        await team.lea.post("/v1/reviews", json={"post_id": post_id, "label": "harmful"})
    await team.lea.post("/v1/reviews/undo", json={"post_id": "undone"})
    restored = (await team.get("/v1/posts/undone/statement")).json()
    assert restored["decided_at"] == (await story(team, "undone"))["verdicts"][-1]["judged_at"]
    await send(team, "outranked", "An edit of it")
    await team.post("/v1/reviews", json={"post_id": "outranked", "label": "benign"})
    await team.post("/v1/judge", json={"id": "outranked", "deleted": True})
    assert "we blocked your post" in await said("outranked")


async def test_undo_takes_back_a_careless_hour_and_nothing_else(serve_team, new_database):
    team = await serve_team(database_url=new_database())
    texts = {
        "before": "nasty 1",
        "flipped": "kind",
        "careless": "nasty 2",
        "copy": "nasty 2",
        "bobs": "nasty 3",
        "after": "nasty 4",
    }
    for post_id, text in texts.items():
        await send(team, post_id, text)

    async def review(client, post_id, label):
        (await client.post("/v1/reviews", json={"post_id": post_id, "label": label})).raise_for_status()

    await review(team.ann, "before", "harmful")
    await review(team.ann, "flipped", "harmful")
    since = datetime.now(UTC)
    for client, post_id in ((team.ann, "flipped"), (team.ann, "careless"), (team.bob, "bobs")):
        await review(client, post_id, "benign")
    until = datetime.now(UTC)
    await review(team.ann, "after", "benign")
    await becomes(team, copy="allow")

    async def undo(dry_run=False):
        undone = await Moderator(team.parts, True).undo_reviews("ann", since=since, until=until, dry_run=dry_run)
        return [each.post_id for each in undone]

    assert await undo(True) == ["careless", "flipped"] and await actions(team, "careless") == ["allow"]
    assert [await undo(), await undo()] == [["careless", "flipped"], []]
    await becomes(team, before="block", flipped="block", careless="review", copy="review", bobs="allow", after="allow")
    assert [each["action"] for each in (await story(team, "flipped"))["verdicts"]] == [
        "allow",
        "block",
        "allow",
        "block",
    ]

    said = await team.lea.post("/v1/reviews/undo", json={"reviewer": "bob", "since": since.isoformat()})
    assert len(said.json()["withdrawn"]) == 1 and "withdrawn by lea" in json.dumps(
        (await story(team, "bobs"))["events"]
    )


@pytest.mark.parametrize("body", [{"reviewer": "ann"}, {"reviewer": "ann", "post_id": "p", "dryrun": True}])
async def test_an_undo_with_no_range_or_a_misspelt_safeguard_is_refused(api, body):
    assert (await api.post("/v1/reviews/undo", json=body)).status_code == 400


async def test_explain_and_undo_from_the_command_line(team, patmd):
    await send(team, "p", "nasty")
    await decide(team.ann, "p", "harmful", note="a slur")
    assert "A person made the decision" in patmd.run("explain", "p", "--statement").stdout
    assert "Withdrew 1 decision of ann" in patmd.run("reviews", "undo", "--reviewer", "ann", "--since", "1h").stdout
    assert await actions(team, "p") == ["review"]
