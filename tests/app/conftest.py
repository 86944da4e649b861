from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support.dashboard import PATIENCE, chromium

expect.set_options(timeout=PATIENCE * 1000)
VIEWPORT = {"width": 1366, "height": 768}


@pytest.fixture(scope="module")
def context():
    """The headless shell is the same engine, without the cost of a window's own pages."""
    with chromium("chromium-headless-shell") as browser:
        context = browser.new_context(viewport=VIEWPORT)
        context.set_default_timeout(PATIENCE * 1000)
        yield context


@pytest.fixture(scope="module")
def watched_tab(context):
    """One for a module: a tab that has compiled the scripts loads a page in a third of the time."""
    problems = []

    def requested(request):
        url = urlsplit(request.url)
        if url.scheme not in ("data", "blob") and url.hostname not in ("127.0.0.1", "localhost"):
            problems.append(request.url)

    def asked(dialog):
        problems.append(dialog.message)
        if dialog.type == "beforeunload":  # JupyterLab's, as the tab is emptied for the next test
            dialog.accept()
        else:
            dialog.dismiss()

    page = context.new_page()
    page.on("pageerror", lambda error: problems.append(error.stack or error.message))
    page.on("dialog", asked)
    page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
    page.on("request", requested)
    return page, problems


@pytest.fixture
def page(context, watched_tab):
    """Fails its test on a script error, a Streamlit exception, or any attempt to reach another host."""
    page, problems = watched_tab
    page.set_viewport_size(VIEWPORT)
    page.emulate_media(color_scheme="light")
    page.mouse.move(0, 0)
    problems.clear()
    yield page
    found = problems + page.locator("[data-testid=stException]").all_inner_texts()
    page.goto("about:blank")
    for each in context.pages:
        if each is not page:
            each.close()
    assert found == []
