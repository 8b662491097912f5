import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from support.rooms import PATIENCE, Site
from support.servers import unavailable


@pytest.fixture
def location(tmp_path):
    """Nothing here depends on the database. The room's own tests run on both."""
    return str(tmp_path / "store.db")


@pytest.fixture
def serve(store):
    with ExitStack() as stack:
        yield lambda *parts, **options: stack.enter_context(Site(store, *parts, **options))


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        unavailable("Chromium is not installed")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, serve):
    """Opens a page as a new visitor. No page may throw, or break its content security policy."""
    faults = []
    with ExitStack() as stack:

        def open_page(url, **options):
            context = stack.enter_context(browser.new_context(reduced_motion="reduce", **options))
            page = context.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
            page.goto(url)
            return page

        yield open_page
    assert faults == []
