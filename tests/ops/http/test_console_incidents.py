"""A raid, handled in real Chromium."""

from playwright.sync_api import expect

from tests.ops.http.test_incidents import RAID, cards, raided
from tests.support.console import at_the_console
from tests.support.team import actions, becomes, send


async def test_a_moderator_unticks_one_near_copy_removes_the_rest_and_takes_it_back(team):
    await raided(team)

    def work(run, ann):
        ann.has("r0")
        expect(ann.page.locator(".near mark")).to_have_text(["city", "street", "school"])
        ann.page.locator("[data-post=r3]").get_by_label("Remove with it").uncheck()
        ann.page.locator("article").focus()
        run(team.post("/v1/reports", json={"post_id": "r0", "reporter": "u1"}))
        ann.press("a")
        ann.is_told("a report has come since", failed=True)
        ann.sees("u1 reported it")
        ann.rest()
        ann.press("a")
        ann.is_told("settles 3 posts")
        assert run(actions(team, *RAID)) == ["block", "block", "block", "review"]
        ann.rest()
        ann.press("u")
        ann.is_told("and 2 more is withdrawn")
        run(becomes(team, r0="review", r1="review", r2="review"))

    await at_the_console(team, ["ann"], work)


async def test_a_lead_searches_sends_what_is_found_to_the_queue_and_watches_the_word(team):
    for post_id, text in {"a": "The <b>teapots</b> are here", "b": "No teapots wanted", "c": "Lovely day"}.items():
        await send(team, post_id, text)

    def work(run, lea):
        lea.visit("watch", "Watch lists")
        lea.page.get_by_label("Word, phrase or domain").fill("teapots")
        lea.click("Add")
        lea.sees("It would have held 2 of the last 3 posts.")
        lea.click("Watch it")
        lea.is_told("are held for review")

        run(team.parts.indexer.embed_some())
        lea.visit("search", "Search")
        lea.page.get_by_label("Words or meaning").fill("teapots")
        lea.click("Search")
        lea.sees("The <b>teapots</b> are here")
        lea.click("Send the ticked to the queue")
        lea.is_told("2 posts wait in the queue")
        assert run(cards(team)) == [2]
        assert run(send(team, "d", "More teapots"))["verdicts"][0]["action"] == "review"

        lea.visit("overview", "Overview")
        lea.sees("too few to tell")

    await at_the_console(team, ["lea"], work)
