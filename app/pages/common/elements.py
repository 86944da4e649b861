"""What pages are made of, besides Streamlit's own widgets."""

import json
import time
from collections.abc import Callable, Collection, Sequence
from functools import cache
from html import escape
from typing import Any

import streamlit as st

from ....api.runs.run_view import RunView
from ....core.errors import GradwatchError
from ... import STATIC
from .markup import Content, join

REFRESH_SECONDS = 2
_LIVE_SHARE = 0.015  # of a core, for drawing a live page again
_LONGEST_PAUSE = 20.0  # seconds


@cache
def _component() -> Callable[..., Any]:
    script = (STATIC / "component.js").read_text(encoding="utf-8")
    return st.components.v2.component("gradwatch", js=script, isolate_styles=False)


def widget(name: str, key: str, props: dict[str, Any] | None = None, **callbacks: Callable[[], None]) -> Any:
    """Mount one of the widgets of static/mount.js. It keeps its state for as long as `key` is shown."""
    # As bytes, because Streamlit imports pandas to search any other data for tables.
    data = json.dumps({"widget": name, "props": props or {}}, allow_nan=False).encode()
    return _component()(key=key, data=data, **callbacks)


def html(*content: Content, key: str | None = None) -> None:
    """With a `key`, a change is made in place, so that an open menu, the focus and the scroll survive it."""
    # A path in a config may not be valid Unicode.
    text = str(join(*content)).encode(errors="backslashreplace").decode()
    if key:
        widget("markup", key, {"html": text})
    else:
        # Streamlit dedents the text and drops blank lines' spaces, which would alter a traceback.
        st.html(f'<div class="gw">{text}</div>'.replace("\n", "&#10;"))


def grid(key: str, runs: Sequence[RunView] | None, **props: Any) -> None:
    """Live charts of `runs`, or of those chosen in the run list. static/charts/grid.js names the `props`."""
    widget("grid", key, {"runs": None if runs is None else [run.id for run in runs], **props})


def figure(
    key: str,
    title: str,
    data: list[dict[str, Any]],
    layout: dict[str, Any],
    *,
    note: str = "",
    height: int = 280,
) -> None:
    """A Plotly figure in a card. Colours may be CSS variables. Users' text must pass through `literal`."""
    props = {"title": title, "note": note, "height": height, "data": data, "layout": layout}
    widget("figure", key, _json_safe(props))


def literal(text: str) -> str:
    """Plotly reads HTML in labels."""
    return escape(text, quote=False)


def chosen(parameter: str, options: Collection[str], default: str | None = None) -> str:
    """The address's value for `parameter` if it is among `options`, else the default, else the first."""
    value = st.query_params.get(parameter)
    return value if value is not None and value in options else default or next(iter(options), "")


def begin_page() -> None:
    """Call this first, so that `keep_current` knows what the page cost."""
    st.session_state.began = time.thread_time()


def _cost() -> float:
    return max(0.0, time.thread_time() - float(st.session_state.get("began", time.thread_time())))


def keep_current(version: Callable[[], object], shown: object = ..., *, eager: bool = False) -> None:
    """Draw the page again when `version()` is no longer what it shows. Call this last.

    A page that takes long to draw is drawn less often, unless `eager` says that it still waits for results.
    """
    drawn = time.monotonic()
    costs = st.session_state.costs = [*st.session_state.get("costs", [0.0])[-1:], _cost()]
    # The lower of the last two, since a page's first drawing also loads its code.
    pause = min(max(REFRESH_SECONDS / 2, 0 if eager else min(costs) / _LIVE_SHARE), _LONGEST_PAUSE)
    current = version() if shown is ... else shown

    @st.fragment(run_every=REFRESH_SECONDS)
    def watch() -> None:
        if time.monotonic() - drawn < pause:
            return
        try:
            same = version() == current
        except GradwatchError:
            same = False
        if not same:
            st.rerun()

    watch()


def _json_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    return None if isinstance(value, float) and not abs(value) < 1e300 else value
