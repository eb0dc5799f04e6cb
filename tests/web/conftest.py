import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.serving import Site

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
HURRY = "if (self === top) { const wait = setTimeout; setTimeout = (call, ms) => wait(call, Math.min(ms, 500)); }"


@pytest.fixture
def site(work):
    site = Site(work)
    yield site
    site.stop()


# Not for the session: while Playwright is open, its event loop keeps other tests from starting their own.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on PATH."
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*FLAGS.split(), "--disable-sync"])


@pytest.fixture
def tab(browser):
    """A browser tab. No script may fail in it."""
    with browser.new_context() as context:
        errors = []
        context.set_default_timeout(60_000)
        # Pages look for news every few seconds, and tests need not wait so long.
        context.add_init_script(HURRY)
        context.on("page", lambda page: page.on("pageerror", errors.append))
        yield context.new_page()
    assert not errors


def wait_for_page(tab, ending):
    """Waits until the tab is at an address that matches `ending`, and has loaded its styles and its script."""
    tab.wait_for_url(re.compile(f"{ending}$"))


def reopen(tab, url):
    """Closes the tab, and returns a new one at `url`.

    A page reloads itself once its run has changed or been cleaned, and that could undo a `goto` under way.
    """
    fresh = tab.context.new_page()
    tab.close()
    fresh.goto(url)
    return fresh
