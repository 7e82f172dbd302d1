"""A person at the console."""

import asyncio

from playwright.sync_api import expect

from tests.support.browser import in_browser

expect.set_options(timeout=60_000)


class Person:
    def __init__(self, page, address, token):
        self.page, self.address = page, str(address).rstrip("/")
        # A request can slip past a page's first route just after it is set. This one keeps interception on for `hold`.
        page.route("**/never-requested", lambda request: request.abort())
        page.goto(self.address)
        self.sign_in(token)
        expect(page.get_by_role("heading", name="Queue")).to_be_visible()

    def sign_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def visit(self, place, heading):
        self.page.goto(f"{self.address}/#/{place}")
        expect(self.page.locator("h1")).to_contain_text(heading)

    def rest(self):
        """Until the queue takes keys again."""
        expect(self.page.locator(".queue:not([data-paused], [aria-busy])")).to_be_visible()

    def has(self, post_id):
        expect(self.page.locator("article h2")).to_have_text(f"Post {post_id}")
        self.rest()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def is_told(self, text, failed=False):
        message = self.page.locator("#alert" if failed else "#notice")
        expect(message).to_contain_text(text)
        expect(message).to_be_in_viewport()

    def hold(self, route):
        """Keeps the next such request from the server. The function that it gives waits for that, and returns it."""
        held = []
        self.page.route(f"**/v1/{route}*", lambda request: held.append(request), times=1)

        def caught():
            while not held:
                self.page.wait_for_timeout(20)
            return held[0]

        return caught


async def at_the_console(team, names, work, **options):
    """Runs `work(run, person, …)` with those users signed in. `run` awaits a coroutine on the test's loop."""
    loop = asyncio.get_running_loop()

    def signed_in(*pages):
        people = [Person(page, team.base_url, team.tokens[name]) for page, name in zip(pages, names, strict=True)]
        work(lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result(), *people)

    await asyncio.to_thread(in_browser, signed_in, len(names), **options)
