"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from support.forks import forks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


WITH_CODE = [page for page in PAGES if code_of(page) and page.name != "tutorial.md"]  # which has its own test


@pytest.fixture(scope="module")
def run_forked():
    with forks("gradwatch.trackers.run.starting", "gradwatch.api.database", "torch._dynamo") as run:
        yield run


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, run_forked):
    result = run_forked(
        """
        import sys
        sys.path.insert(0, sys.argv[1])
        from support.reader import Reader
        names = Reader()
        for block in sys.argv[2:]:
            names.run(block)
        """,
        ROOT / "tests",
        *code_of(page),
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert "Training goes on" not in result.stderr


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []
