"""The console in real Chromium, on a real worker and real Kafka."""

import re

from playwright.sync_api import expect

from tests.support.browser import in_browser
from tests.support.console import Person
from tests.support.examples import picture
from tests.support.ports import free_port

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def test_a_moderator_corrects_by_keyboard_and_curates_the_pattern(platform):
    port = free_port()
    post = {"text": f"{MARKUP} nasty", "image": picture().data_uri}
    platform.send("posts", {"id": "<i>1", **post}, {"id": "<i>2", **post})
    as_by_default = {"encoders__url": None, "worker__preload": "true"}
    worker = platform.worker(http__port=port, http__token="sesame", audit__rate=0, **as_by_default)
    platform.until(lambda: "the models are loaded" in worker.log())
    platform.settle()

    def work(page):
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        person = Person(page, f"http://127.0.0.1:{port}", "sesame")
        expect(page.locator(".post .words")).to_have_text(post["text"])
        person.sees("2 copies")
        person.sees("harmful blocks 2 posts")
        expect(page.locator(".pictures img")).to_have_css("filter", "blur(28px)")
        page.keyboard.press("p")
        expect(page.locator(".pictures img")).to_have_css("filter", "none")
        expect(page.locator(".pictures img")).to_have_js_property("naturalWidth", 128)
        post_id = page.locator("article h2").inner_text().removeprefix("Post ")

        page.keyboard.press("a")
        expect(page.get_by_text("Nothing waits for you")).to_be_visible()
        assert platform.verdict(post_id, seq=2)["action"] == "block"
        person.rest()
        page.keyboard.press("u")
        person.has(post_id)
        assert platform.verdict(post_id, seq=3)["action"] == "review"

        page.keyboard.press("n")
        page.keyboard.type(f"a quotation, {MARKUP}")
        page.keyboard.press("Enter")
        platform.until(
            lambda: [v for v in platform.verdicts(post_id) if (v["decided_by"], v["action"]) == ("moderator", "allow")]
        )
        platform.until(lambda: "pattern written" in worker.log())
        page.get_by_role("link", name="Patterns").press("Enter")
        page.get_by_role("link", name=f"Lesson from: {MARKUP}").press("Enter")
        expect(page.get_by_role("cell", name=f"a quotation, {MARKUP}")).to_be_visible()
        page.keyboard.press("e")
        page.get_by_label("Pattern").fill(f"Edited {MARKUP}")
        page.get_by_role("button", name="Save").press("Enter")
        expect(page.get_by_role("cell", name=f"Edited {MARKUP}")).to_be_visible()
        assert page.locator("main b, main i, main img:not([alt])").count() == 0 and page.title() == "patmd"

        page.get_by_role("link", name="Overview").click()
        expect(page.get_by_role("img", name="Posts judged")).to_be_visible()
        page.get_by_role("link", name="Try a post").click()
        page.get_by_label("Text").fill(f"Again: {MARKUP}")
        page.get_by_role("button", name="Judge").click()
        expect(page.get_by_role("link", name=f"Edited {MARKUP}")).to_be_visible()
        assert all(url.removeprefix("blob:").startswith(f"http://127.0.0.1:{port}/") for url in requested)

        worker.terminate()
        assert worker.wait(60) == 0
        page.get_by_role("link", name="Queue").click()
        expect(page.get_by_text("The server can't be reached")).to_be_visible()

    in_browser(work)


def test_two_moderators_and_two_leads_work_at_once_and_kafka_hears_each_change_of_mind(make_platform, postgres):
    port, raid = free_port(), "a nasty raid on them all"
    platform = make_platform(database_url=postgres.new_database(), audit__rate=0).create_topics()
    roles = {"ann": "moderator", "bob": "moderator", "lea": "lead", "max": "lead"}
    tokens = [
        platform.lines("users", "add", name, "--role", role, "--json")[0]["token"] for name, role in roles.items()
    ]
    platform.worker(http__port=port)
    for post_id, text in {"raid": raid, "joke": "quite another nasty joke", "copy": raid}.items():
        platform.send("posts", {"id": post_id, "text": text})
        platform.verdict(post_id)

    def heard(post_id, *actions):
        platform.until(lambda: len(platform.verdicts(post_id)) >= len(actions))
        assert [each["post_action"] for each in platform.verdicts(post_id)] == list(actions)

    def work(*pages):
        ann, bob, lea, max = (
            Person(page, f"http://127.0.0.1:{port}", token) for page, token in zip(pages, tokens, strict=True)
        )
        ann.has("raid")
        bob.has("joke")
        lea.sees("Nothing waits for you")
        for moderator in (ann, bob):
            moderator.press("a")
        heard("copy", "review", "block")
        heard("joke", "review", "block")

        overturns = []
        for lead in (lea, max):
            lead.visit("post/joke", "Post joke")
            lead.click("Allow this post")
            overturns.append(lead.hold("reviews/overturn"))
            lead.click("Allow")
        for request in [caught() for caught in overturns]:
            request.continue_()
        for lead in (lea, max):
            expect(lead.page.locator("#messages")).to_contain_text(re.compile("is marked benign|Nothing was changed"))
        first, second = sorted((lea, max), key=lambda lead: lead.page.locator("#alert").inner_text())
        first.is_told("is marked benign")
        second.is_told("has marked it benign since you opened the post", failed=True)
        heard("joke", "review", "block", "allow")

        first.click("Withdraw the decision")
        first.click("Withdraw")
        heard("joke", "review", "block", "allow", "block")

        second.visit(f"patterns/{platform.verdict('copy', seq=2)['precedent_case_id']}", "Case")
        second.click("Retire")
        second.click("Retire it")
        heard("copy", "review", "block", "review")
        heard("raid", "review", "block")

    in_browser(work, pages=4)
