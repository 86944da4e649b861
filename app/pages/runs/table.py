"""The table of runs: its columns, their order, and one page of it as HTML."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from markupsafe import Markup

from ....api.compare.grouping import differing_keys
from ....api.runs.health import Health
from ....api.runs.results import Summaries, goal, has_best, metric_names, result, summaries_of
from ....api.runs.run_view import RunView
from ....core.wording import ABSENT, as_number, measured, number, setting, setting_in_brief, shorten
from ...cached_reader import CachedReader
from ..common import badges
from ..common.markup import Content, address, first_of, join, link, tag

MOST_KEYS = 24
MOST_METRICS = 16

At = Literal["best", "last"]

_HEALTH_ORDER = ("error", "warning", "pending", "unchecked", "ok")
_FIELDS: dict[str, Callable[[RunView], Any]] = {
    "name": lambda run: run.name,
    "status": lambda run: run.status,
    "step": lambda run: run.last_step,
    "started": lambda run: run.created,
}


@dataclass(frozen=True)
class TableColumn:
    """`sort` is what the address calls this column; a leading minus in `first` sorts it downwards first."""

    band: str
    title: str
    cell: Callable[[RunView], Content]
    sort: str = ""
    first: str = ""
    style: str = ""


def sort_runs(reader: CachedReader, runs: Sequence[RunView], order: str) -> list[RunView]:
    """Sort by a column, downwards after a minus. Runs with no value in it come last either way."""
    values = _values(reader, runs, order.removeprefix("-"))
    known = [run for run in runs if (value := values.get(run.id)) is not None and value == value]

    def rank(run: RunView) -> tuple[bool, float, str]:
        """A key may hold a number in one run and a list in another."""
        value = values[run.id]
        figure = as_number(value)
        return (True, 0, str(value).casefold()) if figure is None else (False, figure, "")

    return list(dict.fromkeys([*sorted(known, key=rank, reverse=order.startswith("-")), *runs]))


def _values(reader: CachedReader, runs: Sequence[RunView], column: str) -> Mapping[str, Any]:
    kind, _, name = column.partition(":")
    if column in _FIELDS:
        return {run.id: _FIELDS[column](run) for run in runs}
    if column == "health":
        return {run_id: _HEALTH_ORDER.index(found.state) for run_id, found in reader.health(runs).items()}
    if kind in ("best", "last"):
        at: At = "best" if kind == "best" else "last"
        found = {run_id: result(own, name, at) for run_id, own in summaries_of(runs, [name]).items()}
        return {run_id: each.value for run_id, each in found.items() if each}
    return {run.id: run.config.get(name) for run in runs} if kind == "config" else {}


def run_table(
    shown: Sequence[RunView], matching: Sequence[RunView], healths: Mapping[str, Health], order: str
) -> Markup:
    """Only the rows on the page have their metrics read."""
    summaries = summaries_of(shown, diagnostics=False)
    metrics = metric_names(summaries.values())
    differing = differing_keys([run.config for run in matching])
    cuts = [
        first_of(MOST_KEYS, len(differing), "config keys"),
        first_of(MOST_METRICS, len(metrics), "metrics"),
    ]
    note = " and ".join(filter(None, cuts))
    sorted_by = order.partition(":")[2]
    metrics = metrics[:MOST_METRICS] + [name for name in metrics[MOST_METRICS:] if name == sorted_by]
    results = [_metric_columns(name, summaries, len(shown) == len(matching)) for name in metrics]
    keys = differing[:MOST_KEYS]
    columns = [
        *_leading_columns(healths, badges.Legend(shown, 40, charted=())),
        *(column for own in results[:2] for column in own),  # so that the first screen shows them
        *(_config_column(key) for key in keys),
        *(column for own in results[2:] for column in own),
        TableColumn("", "Step", lambda run: number(run.last_step), "step", "-", "number"),
        TableColumn("", "Started", lambda run: badges.moment(run.created), "started", "-"),
        TableColumn("", "Group", lambda run: run.group or ""),
    ]
    starts = [index == 0 or column.band != columns[index - 1].band for index, column in enumerate(columns)]
    styles = [
        f"{column.style}.{'first' if start else ''}" for column, start in zip(columns, starts, strict=True)
    ]
    styles[0] = "frozen"
    edges = [index for index, start in enumerate(starts) if start] + [len(columns)]
    bands = (
        tag(
            "th.first" if start else "th", columns[start].band, colspan=end - start, title=columns[start].band
        )
        for start, end in pairwise(edges)
    )
    titles = (_title(column, style, order) for column, style in zip(columns, styles, strict=True))
    rows = (
        tag(
            "tr",
            (tag(f"td.{style}", column.cell(run)) for column, style in zip(columns, styles, strict=True)),
            data_key=run.id,
        )
        for run in shown
    )
    head = tag("thead", tag("tr", bands), tag("tr", titles))
    return join(
        tag("div.scroll", tag("table.table", head, tag("tbody", rows), aria_label="Runs")),
        tag("small", f"The table has {note}. Its download has them all.") if note else None,
    )


def _leading_columns(healths: Mapping[str, Health], legend: badges.Legend) -> list[TableColumn]:
    def name(run: RunView) -> Markup:
        box = tag("input", type="checkbox", value=run.id, aria_label=run.name)
        note = tag("span.chip", shorten(run.notes, 24), title=run.notes[:2000]) if run.notes else None
        return join(box, legend.link(run), " ", badges.tags(run), note)

    def health(run: RunView) -> Markup:
        return link(address("run", run=run.id), badges.health(healths[run.id]))

    return [
        TableColumn("", "Name", name, "name"),
        TableColumn("", "Status", badges.status, "status"),
        TableColumn("", "Health", health, "health"),
    ]


def _config_column(key: str) -> TableColumn:
    def cell(run: RunView) -> Markup:
        return tag("span", setting_in_brief(run.config, key), title=setting(run.config, key)[:2000])

    return TableColumn("config", key, cell, f"config:{key}")


def _metric_columns(name: str, summaries: Mapping[str, Summaries], whole: bool) -> list[TableColumn]:
    """The best value is bold, but only in the `whole` table: one page's best would mislead."""
    direction, ranked = goal(summaries.values(), name), has_best(summaries.values(), name)

    def column(at: At) -> TableColumn:
        found = {run_id: result(own, name, at) for run_id, own in summaries.items()}
        finite = [each.value for each in found.values() if each and math.isfinite(each.value)]
        top = (max if direction == "max" else min)(finite) if whole and ranked and len(finite) > 1 else None

        def cell(run: RunView) -> Markup:
            own = found[run.id]
            text = ABSENT if own is None else measured(own.value)
            step = tag("small.at", f"@{own.step:,}" if own else "") if at == "best" else None
            return join(tag("b", text) if own and own.value == top else text, step)

        return TableColumn(name, at, cell, f"{at}:{name}", "-" if direction == "max" else "", "number")

    return [column("best"), column("last")] if ranked else [column("last")]


def _title(column: TableColumn, style: str, order: str) -> Markup:
    box = (
        tag("input", type="checkbox", data_all="", aria_label="All runs on this page")
        if style == "frozen"
        else None
    )
    title = shorten(column.title, 28)
    if not column.sort:
        return tag(f"th.{style}", title)
    way = {column.sort: "ascending", f"-{column.sort}": "descending"}.get(order)
    arrow = {"ascending": " ↑", "descending": " ↓", None: ""}[way]
    then = {"ascending": "-", "descending": "", None: column.first}[way]
    sort = link(address("", sort=then + column.sort, page=""), title + arrow, title=f"Sort by {column.sort}")
    return tag(f"th.{style}", box, sort, aria_sort=way)
