"""The Compare page: runs side by side against a baseline."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import streamlit as st

from ....api.compare.breakage import findings_of
from ....api.compare.comparison import Comparison
from ....api.compare.grouping import group_runs, setting_keys
from ....api.runs.filters import select
from ....api.runs.health import Health
from ....api.runs.run_view import RunView
from ....core.wording import listed, plural, shorten
from ... import MAX_RUNS
from ...cached_reader import CachedReader
from ..common import markup
from ..common.badges import Legend
from ..common.elements import chosen, grid, html, keep_current
from ..common.markup import address, link, tag
from ..common.samples import sample_steps, samples
from .classes import compare_classes, confusion_scopes
from .code import compare_code
from .differences import differences
from .overview import overview
from .sharing import report_button, table_to_copy
from .sweep import sweep

CHECKING_SECONDS = 2.0
MOST_PILLS = 3
MOST_OFFERED = 2000
SWEEP_RUNS = 20  # runs; from here on the Sweep tab opens first, unless most of them are repeats


def show(reader: CachedReader) -> None:
    runs, missing = _runs(reader)
    if not runs:
        html(markup.empty("These runs no longer exist. ", link("runs", "Choose runs to compare.")))
        keep_current(lambda: _version(reader), [])
        return
    baseline = chosen("baseline", [run.id for run in runs])
    healths = _health(reader, runs)
    examine = partial(findings_of, health=lambda _: healths, report=reader.report)
    version = _state(runs, healths)
    # It keeps what it has worked out, so that a change of tab or menu reads nothing again.
    comparison = reader.cached(
        "comparison",
        (baseline, version),
        lambda: Comparison(sorted(runs, key=lambda run: run.id != baseline), examine),
    )
    legend = Legend(runs)
    _header(reader, comparison, legend)
    gone = [f"{plural(missing, 'chosen run')} no longer exist{'s' * (missing == 1)}."] if missing else []
    panels = _panels(reader, comparison, legend)
    is_sweep = "Sweep" in panels and len(runs) >= SWEEP_RUNS and 2 * len(comparison.groups()) > len(runs)
    tabs = st.tabs(list(panels), default="Sweep" if is_sweep else None, key="tab", bind="query-params")
    for tab, (name, panel) in zip(tabs, panels.items(), strict=True):
        if tab.open:
            with tab:
                # The verdict itself tells of the runs that broke, and of unequal lengths.
                warnings = comparison.caveats if name == "Overview" else comparison.warnings
                html(markup.notices([*gone, *warnings]), key=f"warnings-{name}")
                panel()
    pending = any(each.state == "pending" for each in healths.values())
    keep_current(lambda: _version(reader), version, eager=pending)


def _panels(reader: CachedReader, comparison: Comparison, legend: Legend) -> dict[str, Callable[[], None]]:
    """The tabs that have something to show."""
    runs = comparison.runs
    scopes, sampled = reader.cached(
        ("tabs", *(run.id for run in runs)),
        [run.revision for run in runs],
        lambda: (confusion_scopes(comparison), any(map(sample_steps, runs))),
    )
    has_code = len(runs) > 1 and runs[0].record_steps("packages")
    swept = comparison.metrics and len(runs) > 2 and setting_keys([run.config for run in runs])
    offered: dict[str, tuple[object, Callable[[], None]]] = {
        "Overview": (True, lambda: overview(comparison, legend, reader.runs(runs[0].project))),
        "Curves": (any(run.last_step is not None for run in runs), lambda: _curves(comparison)),
        "Classes": (scopes, lambda: compare_classes(comparison, legend, scopes)),
        "Samples": (sampled, lambda: samples(runs, legend)),
        "Sweep": (swept, lambda: sweep(comparison, legend)),
        "Config": (comparison.config or comparison.environment, lambda: differences(comparison, legend)),
        "Code": (has_code, lambda: compare_code(reader, comparison, legend)),
        "Table": (comparison.metrics, lambda: table_to_copy(comparison)),
    }
    return {name: panel for name, (wanted, panel) in offered.items() if wanted}


def _runs(reader: CachedReader) -> tuple[list[RunView], int]:
    """The runs that the address names, and how many of them are gone.

    With none named: those last ticked or compared, or else the newest.
    """
    parameters = st.query_params
    ids = [run_id for run_id in parameters.get("runs", "").split(",") if run_id]
    if not ids and "project" in parameters:
        # Not "where": Streamlit drops a parameter that a widget of the previous page was bound to.
        return select(reader.runs(parameters["project"])[::-1], parameters.get("matching", "")), 0
    if not ids:
        newest = newest_pair([run for project in reader.projects()[:1] for run in reader.runs(project)])
        ids = [run.id for run in reader.find(st.session_state.get("compared", [])) or newest]
        parameters["runs"] = ",".join(ids)
    st.session_state.compared = ids
    runs = reader.find(ids)
    return runs, len(set(ids)) - len(runs)


def newest_pair(runs: Sequence[RunView]) -> list[RunView]:
    """Of runs from the newest: the first two, or two settings if the first is one of several seeds."""
    groups = group_runs(runs[:MAX_RUNS], "auto", lambda _: None)[:2]
    if not groups or not groups[0].are_seeds:
        return list(runs[:2])[::-1]
    return [run for group in groups for run in (group.runs if group.are_seeds else group.runs[:1])][::-1]


def _version(reader: CachedReader) -> object:
    runs = _runs(reader)[0]
    return _state(runs, reader.health(runs))


def _state(runs: Sequence[RunView], healths: Mapping[str, Health]) -> object:
    return [(run.id, run.revision, run.status, healths[run.id]) for run in runs]


def _health(reader: CachedReader, runs: Sequence[RunView]) -> Mapping[str, Health]:
    """The verdict needs every run's. A large sweep is drawn before all are known, and says so."""
    deadline = time.monotonic() + CHECKING_SECONDS
    while True:
        healths = reader.health(runs)
        if time.monotonic() > deadline or all(each.state != "pending" for each in healths.values()):
            return healths


def _header(reader: CachedReader, comparison: Comparison, legend: Legend) -> None:
    runs = comparison.runs

    def pill(run: RunView) -> str:
        promote = link(address("", baseline=run.id), "⇤", title="Make this run the baseline")
        return tag("span.pill", legend.link(run), tag("small", "baseline") if run == runs[0] else promote)

    title = markup.join(map(pill, runs))
    if len(runs) > MOST_PILLS:
        projects = listed([shorten(name, 40) for name in dict.fromkeys(run.project for run in runs)])
        menu = markup.select("Baseline", "baseline", {run.id: run.name for run in runs}, runs[0].id)
        title = markup.join(tag("h1", plural(len(runs), "run")), tag("span.muted", f"of {projects}"), menu)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False, key="compare-title"):
        html(tag("div.title", title), key="compare-header")
        if len(runs) <= MAX_RUNS:
            _picker(reader, runs)
        report_button(comparison)


def _picker(reader: CachedReader, runs: Sequence[RunView]) -> None:
    key = f"pick-{hash(tuple(runs))}"

    def apply() -> None:
        st.query_params["runs"] = ",".join(st.session_state[key] or [runs[0].id])

    options = {run.id: run for run in [*runs, *reader.runs(runs[0].project)[:MOST_OFFERED]]}
    names = Legend(list(options.values()), 44).names
    with st.popover("Change runs"):
        st.multiselect(
            "Runs to compare",
            options,
            [run.id for run in runs],
            format_func=lambda run_id: f"{names[run_id]} ({run_id[:6]})",
            key=key,
            on_change=apply,
            width=460,
        )
        if cut := markup.first_of(MOST_OFFERED, len(reader.runs(runs[0].project)), "runs, from the newest"):
            html(tag("small", f"This offers {cut}. The Runs page has them all."))


def _curves(comparison: Comparison) -> None:
    if len(comparison.runs) > MAX_RUNS:
        html(markup.notices([f"The charts show the first {MAX_RUNS} of {len(comparison.runs):,} runs."]))
    grid("curves", comparison.runs[:MAX_RUNS])
