"""The Workspace: the run list and the charts. Both keep themselves up to date, with no rerun."""

import streamlit as st

from ...cached_reader import CachedReader
from ..common.elements import grid, keep_current, widget


def show(reader: CachedReader) -> None:
    with st.sidebar:
        widget("run-list", "run-list")
    grid("workspace", None)
    keep_current(lambda: bool(reader.projects()))
