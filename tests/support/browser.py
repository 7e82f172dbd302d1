"""Real Chromium: the system's, or else the one that Playwright installed."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import Error, sync_playwright

from tests.support.services import missing


def in_browser(work):
    """Runs `work(page)`, in a thread as Playwright wants a loop of its own. A script's error fails the test."""

    def run():
        with sync_playwright() as playwright:
            try:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
                )
            except Error as error:
                missing(f"Chromium isn't installed: {error.message.splitlines()[0]}")
            page, errors = browser.new_page(), []
            page.set_default_timeout(180_000)
            page.on("pageerror", errors.append)
            work(page)
            assert not errors

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()
