"""In real Chromium: no one undoes another unawares, and what the pages say is true."""

import re
from dataclasses import replace

from playwright.sync_api import expect

from detector.store import cases, guidance, users
from tests.support.console import at_the_console
from tests.support.examples import add_case
from tests.support.team import actions, add_reply, becomes, decide, send, story


def confirm(person, name):
    person.page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()


async def report(team, post_id, reporter, reason=None):
    (
        await team.post("/v1/reports", json={"post_id": post_id, "reporter": reporter, "reason": reason})
    ).raise_for_status()


async def test_a_card_shows_the_earlier_decision_the_reported_copy_and_a_report_that_comes_meanwhile(team):
    await send(team, "again", "a nasty remark")
    await decide(team.ann, "again", "benign", note="It is satire")
    for post_id in ("first", "second"):
        await send(team, post_id, "quite another nasty thing")
    await report(team, "again", "u1")

    def work(run, bob):
        bob.has("again")
        bob.sees("ann marked it benign under hateful")
        bob.sees("It is satire")
        run(report(team, "again", "u2", "It names my street"))
        bob.press("c")
        bob.is_told("a report has come since", failed=True)
        bob.sees("It names my street")
        assert run(actions(team, "again")) == ["allow"]

        run(report(team, "second", "u3"))
        bob.rest()
        bob.press("c")
        bob.has("second")
        bob.sees("u3 reported it")

    await at_the_console(team, ["bob"], work)


async def test_undo_brings_back_all_of_a_decision_and_an_escalation_on_any_layout(serve_team):
    team = await serve_team(policies=["hateful", "sexual"])
    for post_id in ("a", "copy"):
        await send(team, post_id, "a nasty remark about them all")

    async def waiting():
        return [(card["escalated"], len(card["verdicts"])) for card in (await team.get("/v1/queue")).json()["items"]]

    def work(run, ann):
        ann.has("a")
        ann.press("x")
        ann.sees("Nothing waits")
        run(becomes(team, copy="allow"))
        ann.rest()
        ann.page.evaluate(
            "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'г', code: 'KeyU', bubbles: true}))"
        )
        ann.has("a")
        ann.sees("benign allows 2 posts")
        expect(ann.page.get_by_role("button", name="Benign under all 2")).to_be_visible()

        ann.press("e")
        ann.is_told("Why should a lead look at it?")
        ann.press(*"unsure", "Enter")
        ann.is_told("is passed to the leads")
        assert run(waiting())[0] == (True, 2) and run(story(team, "a"))["reports"][0]["reason"] == "unsure"
        ann.rest()
        ann.press("u")
        ann.has("a")
        assert run(waiting()) == [(False, 2)]

        ann.page.get_by_role("button", name="sexual").click()
        ann.page.get_by_label("The rule that it breaks").select_option("minors")
        ann.click("Agree: harmful")
        ann.is_told("is marked harmful")
        assert run(story(team, "a"))["reviews"][-1]["rule"] == "minors"

    await at_the_console(team, ["ann"], work)


async def test_a_removed_users_decision_isnt_stored_in_the_next_ones_name(team):
    await send(team, "a", "a nasty remark")

    def work(run, bob):
        bob.has("a")
        run(team.parts.database.write(users.remove, "bob"))
        bob.press("a")
        bob.sees("That token was refused")
        bob.sign_in(team.tokens["ann"])
        expect(bob.page.locator("#who")).to_contain_text("ann")
        bob.sees("Nothing waits")  # The card is still reserved for bob.
        assert run(story(team, "a"))["reviews"] == []

    await at_the_console(team, ["bob"], work)


async def test_two_leads_overturn_and_the_page_and_the_statement_stay_true(serve_team, new_database):
    team = await serve_team(database_url=new_database())
    team.tokens["max"] = await team.parts.database.write(users.add, "max", "lead")
    texts = {"a": "a nasty remark about them", "copy": "a nasty remark about them", "alone": "nasty words, all alone"}
    for post_id, text in (texts | {"gone": "a nasty joke that was deleted"}).items():
        await send(team, post_id, text)
    for post_id in ("a", "alone", "gone"):
        await decide(team.ann, post_id, "harmful")
    await team.post("/v1/judge", json={"id": "gone", "deleted": True})
    await becomes(team, copy="block")

    async def blocked_at():
        return (await team.get("/v1/posts/alone/statement")).json()["decided_at"]

    def work(run, lea, max):
        for lead in (lea, max):
            lead.visit("post/a", "Post a")
        lea.click("Allow it and 1 copy")
        confirm(lea, "Allow")
        expect(lea.page.get_by_role("row", name=re.compile("^copy"))).to_contain_text("allow")
        max.click("Allow this post")
        confirm(max, "Allow")
        max.is_told("lea has marked it benign since you opened the post", failed=True)

        first = run(blocked_at())
        lea.visit("post/alone", "Post alone")
        lea.click("Allow this post")
        confirm(lea, "Allow")
        lea.is_told("is marked benign")
        assert run(send(team, "repost", texts["alone"]))["verdicts"][0]["decided_by"] == "judge"
        lea.click("Withdraw the decision")
        confirm(lea, "Withdraw")
        lea.is_told("is withdrawn")
        run(team.lea.post("/v1/reviews", json={"post_id": "alone", "label": "harmful"}))
        assert run(blocked_at()) == first
        lea.click("Show the statement of reasons")
        lea.sees(f"On {first[:16].replace('T', ' ')} UTC we blocked your post")

        lea.visit("post/gone", "Post gone")
        lea.click("Allow this post")
        confirm(lea, "Allow")
        lea.is_told("it stays deleted")
        lea.sees("by a moderator. lea marked it benign")
        lea.click("Show the statement of reasons")
        lea.sees("As it has been deleted, it doesn't come back")

    await at_the_console(team, ["lea", "max"], work)


async def test_guidance_that_two_leads_edit_is_kept_and_shown_as_it_stands(team):
    team.tokens["max"] = await team.parts.database.write(users.add, "max", "lead")
    await team.parts.database.write(guidance.add, guidance.Guidance("hateful", "1", ["Drafted."], "test"))

    def work(run, lea, max):
        def in_force(lead):
            return lead.page.get_by_role("textbox", name="Guidance in force")

        lea.visit("policies/hateful", "Policy hateful")
        lea.page.get_by_label("Draft 1").fill("First.")
        lea.click("Approve")
        lea.sees("No draft waits")
        max.visit("policies/hateful", "Policy hateful")
        in_force(max).fill("By max.")
        max.page.go_back()
        max.page.go_forward()
        in_force(lea).fill("By lea.")
        expect(in_force(max)).to_have_value("By max.")
        lea.click("Save the edit")
        expect(in_force(lea)).to_have_value("1. By lea.")
        max.click("Save the edit")
        max.is_told("Nothing was changed", failed=True)
        max.sees("1. By lea.")
        expect(in_force(max)).to_have_value("By max.")

        lea.click("Roll back")
        confirm(lea, "Roll back")
        expect(in_force(lea)).to_have_value("1. First.")

    await at_the_console(team, ["lea", "max"], work)


async def test_patterns_stay_retired_and_checked_and_are_found_in_any_letter_case(serve_team, new_database):
    team = await serve_team(database_url=new_database())
    write = team.parts.database.write
    case = await add_case(team.parts, "old", "harmful", "Чайники и ΣΟΦΟΣ (a+b)", pattern="Écoute.")
    await write(cases.put, replace(case, checked={"tried": 5, "fixed": 2, "broken": 0}))
    await send(team, "a", "a nasty remark")
    reviewed = (await decide(team.ann, "a", "harmful"))["case_id"]
    await team.lea.post(f"/v1/cases/{reviewed}/retire", json={})
    await team.ann.post("/v1/reviews", json={"post_id": "a", "label": "benign"})
    assert (await team.lea.patch(f"/v1/cases/{case.id}", json={"pattern": "Écoute. "})).json()["fixed"] == 2

    def work(run, lea, ann):
        ann.visit("post/a", "Post a")
        ann.click("Withdraw the decision")
        confirm(ann, "Withdraw")
        ann.is_told("is withdrawn")
        lea.visit(f"patterns/{reviewed}", "Case")
        expect(lea.page.locator(".head .badge")).to_have_text("retired")

        lea.visit("patterns", "Patterns")
        lea.page.get_by_role("searchbox").fill("nothing")
        lea.sees("No patterns found")
        lea.page.get_by_role("searchbox").fill("чАЙНИКИ σοφος éCOUTE (A+B)")
        lea.page.get_by_role("link", name="Écoute.").click()
        lea.click("Save")
        lea.is_told("is unchanged")
        lea.page.locator("#pattern").fill("word " * 1000)
        lea.click("Save")
        lea.is_told("may have 4,000", failed=True)
        lea.sees("fixed 2, broke 0 of 5")

    await at_the_console(team, ["lea", "ann"], work)


async def test_a_card_is_picked_from_the_list_and_its_frames_are_stepped_through_blurred(team):
    await send(team, "first", "a nasty remark")
    await team.parts.database.write(add_reply, team.parts)

    def work(run, ann):
        ann.visit("waiting", "What waits")
        ann.page.get_by_label("Kind").select_option("Held")
        expect(ann.page.locator("tbody tr")).to_have_count(1)
        ann.click("Open")
        ann.has("reply")
        expect(ann.page.get_by_role("heading", name="Rationale")).to_be_in_viewport()
        expect(ann.page.get_by_role("button", name="Escalate")).to_be_in_viewport()
        ann.press("v", "ArrowRight")
        viewer = ann.page.get_by_role("dialog")
        expect(viewer).to_contain_text("Frame 2 of 2, at 1:02.5")
        expect(viewer).to_contain_text("spoken <b>words</b>")
        expect(viewer.get_by_role("img")).to_have_css("filter", "blur(56px)")

    await at_the_console(team, ["ann"], work, viewport={"width": 1366, "height": 700})
