from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support.dashboard import PATIENCE, chromium

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def context():
    """One browser for a module, so that its tests share the cache of scripts."""
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1366, "height": 768})
        context.set_default_timeout(PATIENCE * 1000)
        yield context


@pytest.fixture
def page(context):
    """Fails its test on a script error, a Streamlit exception, or any attempt to reach another host."""
    problems = []

    def requested(request):
        url = urlsplit(request.url)
        if url.scheme not in ("data", "blob") and url.hostname not in ("127.0.0.1", "localhost"):
            problems.append(request.url)

    page = context.new_page()
    page.on("pageerror", lambda error: problems.append(error.stack or error.message))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
    page.on("request", requested)
    yield page
    problems += page.locator("[data-testid=stException]").all_inner_texts()
    for each in context.pages:
        each.close()
    assert problems == []
