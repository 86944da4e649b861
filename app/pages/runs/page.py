"""The Runs page: every run of a project in one table, to filter, sort and edit."""

from collections.abc import Mapping, Sequence
from functools import partial

import streamlit as st

from ....api.compare.grouping import differing_keys
from ....api.runs.filters import FilterError, select
from ....api.runs.health import Health
from ....api.runs.results import metric_names, summaries_of
from ....api.runs.run_view import RunView
from ....core.wording import plural
from ... import MAX_RUNS
from ...cached_reader import CachedReader
from ..common import markup
from ..common.elements import chosen, html, keep_current, widget
from ..common.markup import address, link, tag
from .editing import edit_buttons, ticked_bar, trash_list, undo_bar
from .table import run_table, sort_runs

PAGE_SIZE = 50


def show(reader: CachedReader) -> None:
    trashed = reader.trashed()
    projects = list(dict.fromkeys([*reader.projects(), *(run.project for run in trashed)]))
    # Were it to follow the latest activity, the page would switch between two live projects by itself.
    project = st.session_state.project = chosen("project", projects, _remembered(projects))
    runs = reader.runs(project)
    with st.container(horizontal=True, vertical_alignment="center"):
        with st.container(width="content"):
            names = {name: name for name in sorted(projects)}
            html(
                markup.select("Project", "project", names, project, most=10_000, clears="page sort"),
                key="projects",
            )
        where = st.text_input(
            "Filter runs",
            key="where",
            bind="query-params",
            type="search",
            live=True,
            label_visibility="collapsed",
            placeholder="Filter: a name, lr < 0.01, val/accuracy > 0.9, tag:baseline, health:error",
        )
        actions = st.container(horizontal=True, vertical_alignment="center", width="content", gap="xsmall")
    messages = st.container()
    try:
        matching = select(runs, where)
    except FilterError as error:
        matching = runs
        with messages:
            html(markup.notices([f"{error} Showing every run."]))
        where = ""
    order = st.query_params.get("sort", "")
    matching = sort_runs(reader, matching, order)
    pages = range(1, (len(matching) - 1) // PAGE_SIZE + 2)
    page = int(chosen("page", [str(number) for number in pages], "1"))
    shown = matching[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    examined = matching if order.endswith("health") else shown
    healths = reader.health(examined)
    ticked = _table(shown, matching, runs, healths, order)
    if ticked:
        st.session_state.compared = [run.id for run in ticked]  # for the Compare of the top menu
    _footer(len(matching), len(runs), page, len(pages))
    trash_list(reader, [run for run in trashed if run.project == project])
    with actions:
        _actions(reader, project, where, matching, ticked)
    with messages:
        undo_bar(reader)
        ticked_bar(ticked, shown)
    keep_current(
        lambda: (_version(reader.runs(project)), reader.health(examined), reader.trashed()),
        (_version(runs), healths, trashed),
        eager=any(each.state == "pending" for each in healths.values()),
    )


def _remembered(projects: Sequence[str]) -> str | None:
    project = st.session_state.get("project")
    return project if project in projects else None


def _version(runs: Sequence[RunView]) -> object:
    return [(run.id, run.revision, run.status) for run in runs]


def _table(
    shown: Sequence[RunView],
    matching: Sequence[RunView],
    runs: Sequence[RunView],
    healths: Mapping[str, Health],
    order: str,
) -> list[RunView]:
    """Draw one page of the table, and return the ticked runs in the order ticked, on any page."""
    table = run_table(shown, matching, healths, order) if shown else markup.empty("No run to show.")
    epoch = st.session_state.get("epoch", 0)
    result = widget(
        "run-table", "run-table", {"html": str(table), "epoch": epoch}, on_ticked_change=lambda: None
    )
    state = result.get("ticked") or {}
    by_id = {run.id: run for run in runs}
    return [by_id[run_id] for run_id in state.get("ids", []) if run_id in by_id and state["epoch"] == epoch]


def _footer(matching: int, total: int, page: int, pages: int) -> None:
    counted = plural(total, "run") if matching == total else f"{matching:,} of {plural(total, 'run')}"
    html(
        tag(
            "div.pager",
            tag("span.muted", counted + (f", page {page} of {pages}" if pages > 1 else "")),
            link(address("", page=page - 1), "Previous") if page > 1 else None,
            link(address("", page=page + 1), "Next") if page < pages else None,
        ),
        key="pager",
    )


def _actions(
    reader: CachedReader, project: str, where: str, matching: Sequence[RunView], ticked: Sequence[RunView]
) -> None:
    """With no run ticked, Compare, Chart and Download act on all that match."""
    subject = ticked or matching
    charted = ",".join(run.id for run in subject[:MAX_RUNS])
    listed = (
        address("compare", runs=",".join(run.id for run in ticked))
        if ticked
        else address("compare", project=project, matching=where or None)
    )
    buttons = (
        tag("a.link.button.tall", f"Compare {len(subject):,}", href=listed),
        tag(
            "a.link.button.tall",
            "Chart" if len(subject) <= MAX_RUNS else f"Chart {MAX_RUNS}",
            href=address("./", project=project, show=charted),
        ),
    )
    with st.container(width="content"):
        html(tag("div.buttons", buttons if subject else None), key="buttons")
    st.download_button(
        "Download", partial(_csv, subject), "runs.csv", "text/csv", on_click="ignore", disabled=not subject
    )
    edit_buttons(reader, ticked)


def _csv(runs: Sequence[RunView]) -> bytes:
    from ....formats.export.csv_file import table_text  # slow to import, and seldom needed

    summaries = summaries_of(runs, diagnostics=False)
    metrics = metric_names(summaries.values())
    keys = list(
        dict.fromkeys(
            [*differing_keys([run.config for run in runs]), *(k for run in runs for k in run.config)]
        )
    )
    fields, parts = (
        ("id", "name", "project", "status", "group", "notes", "last_step"),
        ("best", "best_step", "last"),
    )
    header = [
        *fields,
        "tags",
        *(f"config.{key}" for key in keys),
        *(f"{p}({name})" for name in metrics for p in parts),
    ]
    rows = (
        [
            *(getattr(run, field) for field in fields),
            ", ".join(run.tags),
            *(run.config.get(key) for key in keys),
            *(getattr(summaries[run.id].get(name), part, None) for name in metrics for part in parts),
        ]
        for run in runs
    )
    return table_text([header, *rows]).encode(errors="backslashreplace")
