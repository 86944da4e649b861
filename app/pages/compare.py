"""The Compare page: runs side by side against a baseline."""

from collections.abc import Sequence

import streamlit as st

from ...comparison import Comparison, compare
from ...filters import select
from ...run_view import RunView
from ...wording import plural, shorten
from .. import badges, markup
from ..elements import chosen, grid, html, keep_current
from ..markup import address, link, tag
from ..panels.confusion import compare_classes
from ..panels.differences import differences
from ..panels.samples import samples
from ..panels.sweep import sweep
from ..panels.verdict import overview
from ..routes.series import MAX_RUNS
from ..source import Source

MOST_PILLS = 8
A_SWEEP = 20  # runs; from here on the Sweep tab opens first
TABS = ("Overview", "Curves", "Classes", "Samples", "Sweep", "Config")


def show(source: Source) -> None:
    runs, missing = _runs(source)
    if not runs:
        html(markup.empty("These runs no longer exist. ", link("runs", "Choose runs to compare.")))
        keep_current(lambda: _version(source), [])
        return
    baseline = chosen("baseline", [run.id for run in runs])
    comparison = compare(sorted(runs, key=lambda run: run.id != baseline))
    gone = [f"{plural(missing, 'chosen run')} no longer exist{'s' * (missing == 1)}."] if missing else []
    # One container with or without warnings, so that the charts below are not made anew.
    with st.container(gap="xsmall"):
        _header(source, comparison)
        if gone or comparison.warnings:
            html(tag("div.stack", markup.notices([*gone, *comparison.warnings])))
    tabs = st.tabs(TABS, default="Sweep" if len(runs) >= A_SWEEP else None, key="tab", bind="query-params")
    panels = (overview, _curves, compare_classes, lambda each: samples(each.runs), sweep, differences)
    for tab, panel in zip(tabs, panels, strict=True):
        if tab.open:
            with tab:
                panel(comparison)
    keep_current(lambda: _version(source), [(run.id, run.revision, run.status) for run in runs])


def _runs(source: Source) -> tuple[list[RunView], int]:
    """The runs that the address names, and how many of them are gone. With none named: the two newest."""
    parameters = st.query_params
    ids = [run_id for run_id in parameters.get("runs", "").split(",") if run_id]
    if not ids and "project" in parameters:
        # Not "where": Streamlit drops a parameter that a widget of the previous page was bound to.
        return select(source.runs(parameters["project"])[::-1], parameters.get("matching", "")), 0
    if not ids:
        ids = [run.id for project in source.projects()[:1] for run in source.runs(project)[:2]][::-1]
        parameters["runs"] = ",".join(ids)
    runs = source.find(ids)
    return runs, len(set(ids)) - len(runs)


def _version(source: Source) -> object:
    return [(run.id, run.revision, run.status) for run in _runs(source)[0]]


def _header(source: Source, comparison: Comparison) -> None:
    runs = comparison.runs

    def pill(run: RunView) -> str:
        promote = link(address("", baseline=run.id), "⇤", title="Make this run the baseline")
        return tag("span.pill", badges.run_link(run), tag("small", "baseline") if run == runs[0] else promote)

    shown = runs if len(runs) <= MOST_PILLS else runs[:3]
    more = tag("span.muted", f"and {len(runs) - len(shown):,} more") if len(runs) > len(shown) else None
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        html(tag("div.title", map(pill, shown), more))
        if len(runs) <= MAX_RUNS:
            _picker(source, runs)


def _picker(source: Source, runs: Sequence[RunView]) -> None:
    key = f"pick-{hash(tuple(runs))}"

    def apply() -> None:
        st.query_params["runs"] = ",".join(st.session_state[key] or [runs[0].id])

    options = {run.id: run for run in [*runs, *source.runs(runs[0].project)[:500]]}
    with st.popover("Change runs"):
        st.multiselect(
            "Runs to compare",
            options,
            [run.id for run in runs],
            format_func=lambda run_id: f"{shorten(options[run_id].name, 60)} ({run_id[:6]})",
            key=key,
            on_change=apply,
            width=460,
        )


def _curves(comparison: Comparison) -> None:
    if len(comparison.runs) > MAX_RUNS:
        html(markup.notices([f"The charts show the first {MAX_RUNS} runs."]))
    grid("curves", comparison.runs[:MAX_RUNS])
