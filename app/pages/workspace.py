"""The Workspace: the run list and the charts. Both keep themselves up to date, with no rerun."""

import streamlit as st

from ..elements import grid, keep_current, widget
from ..source import Source


def show(source: Source) -> None:
    with st.sidebar:
        widget("run-list", "run-list")
    grid("workspace", None)
    keep_current(lambda: bool(source.projects()))
