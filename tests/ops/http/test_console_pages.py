"""The console's other pages in real Chromium."""

import re
from dataclasses import replace

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from detector.store import cases, guidance
from tests.kb_sync.test_guidance import SLY, correct, obedient
from tests.support.console import at_the_console
from tests.support.team import actions, add_reply, becomes, decide, send


async def raid(team):
    """Three copies, blocked by one decision. Returns its case's id."""
    for post_id in ("first", "copy", "third"):
        await send(team, post_id, "nasty raid", author="raider")
    case_id = (await decide(team.ann, "first", "harmful", note="a slur"))["case_id"]
    await becomes(team, copy="block", third="block")
    await team.patch(f"/v1/cases/{case_id}", json={"pattern": "The first wording."})
    return case_id


async def test_an_appeal_is_looked_up_and_overturned_and_a_careless_hour_undone(team):
    await raid(team)

    def work(run, lea, bob):
        bob.visit("post/copy", "Post copy")
        bob.sees("as a copy of post first, which ann marked harmful")
        bob.sees("A lead can overturn it")
        bob.click("Show the statement of reasons")
        bob.sees("The decision was automated")

        lea.visit("lookup", "Look up")
        lea.page.get_by_label("Author's id").fill("raider")
        lea.press("Enter")
        lea.page.get_by_role("link", name="copy", exact=True).click()
        lea.sees("Allow it and 1 copy")
        lea.page.get_by_label("Why you overturn it").fill("it quotes the raid")
        lea.click("Allow this post")
        lea.sees("No other post changes")
        lea.click("Allow")
        expect(lea.page.get_by_role("cell", name="it quotes the raid")).to_be_visible()
        assert run(actions(team, "first", "copy", "third")) == ["block", "allow", "block"]

        lea.visit("lookup", "Look up")
        lea.page.get_by_label("Reviewer").select_option("ann")
        lea.page.get_by_label("From").fill("2020-01-01T00:00")
        lea.click("List them")
        lea.sees("Withdraw 1 decision of ann?")
        lea.click("Withdraw")
        lea.is_told("Withdrew 1 decision")
        run(becomes(team, first="review", copy="allow", third="review"))

    await at_the_console(team, ["lea", "bob"], work)


async def test_two_editors_lose_nothing_and_retiring_warns_of_the_copies(team):
    case_id = await raid(team)
    team.tokens["token"], path = "sesame", f"/v1/cases/{case_id}"

    def hold(connection):
        cases.put(connection, replace(cases.get(connection, case_id), held=True))

    def work(run, lea, other):
        other.page.get_by_label("Reviewer").fill("olga")
        for person, text in ((lea, "Lea's words."), (other, "Olga's words.")):
            person.visit(f"patterns/{case_id}", "Case")
            person.page.locator("#pattern").fill(text)
        other.click("Save")
        other.is_told("saved")
        lea.click("Save")
        lea.is_told("olga has changed case", failed=True)
        expect(lea.page.get_by_role("cell", name="olga", exact=True)).to_be_visible()

        run(team.parts.database.write(hold))
        lea.page.reload()
        lea.click("Approve")
        lea.is_told("in use")
        found = run(team.get(path)).json()
        assert (found["pattern"], found["status"], found["changed_by"]) == ("Lea's words.", "active", "lea")

        lea.click("Retire")
        lea.sees("2 posts are blocked as its copies")
        lea.press("Enter")
        assert run(team.get(path)).json()["status"] == "active"
        lea.click("Retire")
        lea.click("Retire it")
        run(becomes(team, copy="review"))

    await at_the_console(team, ["lea", "token"], work)


async def test_guidance_is_suggested_edited_approved_and_rolled_back(serve_team, model):
    team = await serve_team(checks={"cases": 0})
    model.score = obedient
    await correct(team.parts, 10)

    def work(run, lea):
        page = lea.page
        page.get_by_role("link", name="Policies").click()
        page.get_by_role("link", name="hateful").click()
        lea.sees("Attacks or demeans")
        lea.click("Suggest guidance")
        lea.sees("On the 4 newest decisions it fixes 1 and breaks 0")
        page.get_by_label("Draft").fill(f"{SLY}\nAnd mine.")
        lea.click("Approve")
        expect(page.get_by_label("Guidance in force")).to_have_value(f"1. {SLY}\n2. And mine.")
        assert run(send(team, "p", "sly words"))["verdicts"][0]["action"] == "review"
        stale = run(team.post("/v1/policies/hateful/rollback", json={"in_force": ""}))
        assert (stale.status_code, run(team.get("/v1/policies/hateful.toml")).status_code) == (409, 404)
        lea.click("Roll back")
        page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
        expect(page.get_by_role("row", name="lea guidance rolled back")).to_be_visible()

    await at_the_console(team, ["lea"], work)


async def test_every_page_passes_axe_and_fits_a_narrow_screen(serve_team):
    team = await serve_team(policies=["hateful", "spam"])
    case_id = await raid(team)
    await team.parts.database.write(add_reply, team.parts)
    await team.post("/v1/reports", json={"post_id": "third", "reporter": "r", "reason": "x" * 300})
    await team.parts.database.write(guidance.add, guidance.Guidance("spam", "1", ["A draft."], "person"))
    await team.post("/v1/watch", json={"term": "teapots", "policy": "hateful"})
    await team.parts.indexer.embed_some()
    pages = {
        "overview": "Overview",
        "lookup": "Look up",
        "post/reply": "Post reply",
        "author/raider": "Author",
        "patterns": "Patterns",
        f"patterns/{case_id}": "Case",
        "policies": "Policies",
        "policies/spam": "Policy spam",
        "try": "Try",
        "waiting": "What waits",
        "search/first": "Search",
        "watch": "Watch lists",
        "post/none": "Not found",
        "queue": "Queue",
    }

    def work(run, lea):
        page, problems = lea.page, {}

        def check(place):
            for scheme, width, options in (("light", 1280, {}), ("dark", 360, {"runOnly": ["color-contrast"]})):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size({"width": width, "height": 800})
                if (found := Axe().run(page, options={"resultTypes": ["violations"], **options})).violations_count:
                    problems[place, scheme] = found.generate_report()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, place

        for place, heading in pages.items():
            lea.visit(place, heading)
            if place == "overview":
                lea.sees("Times are in Asia/Tokyo")
                expect(page.locator(".figures div").first).to_contain_text("Posts flagged4of 4 posts")
            assert page.evaluate("document.querySelector('main').contains(document.activeElement)"), place
            assert not re.search(r"\b[0-9a-f]{12,}\b", page.locator("main").inner_text()), place
            check(place)
        lea.visit("post/reply", "Post reply")
        for dialog, opener in {"viewer": "Frame 1 of 2", "question": "Block this post"}.items():
            page.get_by_role("button", name=opener).click()
            check(dialog)
            lea.press("Escape")
            expect(page.get_by_role("button", name=opener)).to_be_focused()
        assert not problems, "\n".join(f"{where}: {report}" for where, report in problems.items())

    await at_the_console(team, ["lea"], work, timezone_id="Asia/Tokyo")
