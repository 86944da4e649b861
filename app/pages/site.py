"""The Streamlit script: the menu, and the page that the address names."""

from collections.abc import Callable
from importlib import import_module

import streamlit as st

from ...core.errors import GradwatchError
from .. import STATIC
from ..cached_reader import CachedReader
from .common import markup
from .common.elements import begin_page, html, keep_current
from .welcome import welcome

PAGES = {"workspace": "Workspace", "runs": "Runs", "compare": "Compare", "run": "Run"}


def render(reader: CachedReader) -> None:
    st.set_page_config(layout="wide", initial_sidebar_state=264)
    st.logo((STATIC / "logo.svg").read_text(encoding="utf-8"), size="medium")
    pages = [st.Page(_page(reader, name), title=title, url_path=name) for name, title in PAGES.items()]
    page = st.navigation(pages, position="top")
    st.set_page_config(page_title=f"{page.title} · gradwatch")
    page.run()


def _page(reader: CachedReader, name: str) -> Callable[[], None]:
    def show() -> None:
        begin_page()
        try:
            if reader.projects() or (name == "runs" and reader.trashed()):
                # Imported on first use, so that the first chart waits for no other page's code.
                import_module(f".{name}.page", __package__).show(reader)
            else:
                welcome(len(reader.trashed()))
                keep_current(reader.projects)
        except GradwatchError as error:  # such as a run deleted, or a database gone, while the page was drawn
            html(markup.empty(str(error)))
            keep_current(object)

    return show
