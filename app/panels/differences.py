"""Tables with a column for each run: metrics, config and environment."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from ...comparison import Comparison
from ...results import At, Result, is_better
from ...wording import ABSENT, measured, number, setting, shorten
from .. import badges, markup
from ..elements import html
from ..markup import Content, heading, tag

MOST_COLUMNS = 12
MOST_ROWS = 200


def differences(comparison: Comparison) -> None:
    """Compare's Config tab."""
    html(config_table(comparison), _table(comparison, "Code and environment", comparison.environment))


def config_table(comparison: Comparison) -> Markup:
    return _table(comparison, "Config", comparison.config)


def metric_table(comparison: Comparison) -> Markup:
    """Each metric's best and last value in each run, and how far that is from the baseline's."""
    runs, metrics = comparison.runs[:MOST_COLUMNS], comparison.metrics[:MOST_ROWS]
    moments: tuple[At, At] = ("best", "last")
    rows = []
    for metric in metrics:
        goal = comparison.goal(metric)
        found = {at: comparison.results(metric, at) if goal or at == "last" else {} for at in moments}
        arrow = tag("small", {"min": " ↓", "max": " ↑", None: ""}[goal], title="The better direction")
        cells = (
            tag("td.first" if at == "best" else "td", _result(found[at], run.id, runs[0].id, goal, at))
            for run in runs
            for at in moments
        )
        rows.append(tag("tr", tag("td.frozen", metric, arrow, title=metric), cells))
    names = (tag("th.first", badges.run_link(run), colspan=2) for run in runs)
    head = tag(
        "thead",
        tag("tr", tag("th.frozen"), names),
        tag("tr", tag("th.frozen", "Metric"), [(tag("th.first", "best"), tag("th", "last")) for _ in runs]),
    )
    table = tag("div.scroll", tag("table.table", head, tag("tbody", rows), aria_label="Metrics"))
    return markup.join(
        heading("Metrics", _cut(comparison, len(comparison.metrics)) or "and the change from the baseline"),
        table,
    )


def _result(found: Mapping[str, Result], run: str, baseline: str, goal: str | None, at: At) -> Content:
    own = found.get(run)
    if own is None:
        return ABSENT
    parts: list[Content] = [measured(own.value), tag("small", f" @{own.step:,}") if at == "best" else None]
    if run != baseline and baseline in found and (change := own.value - found[baseline].value) == change:
        tone = {True: "better", False: "worse", None: ""}[is_better(change, goal)]
        parts += [
            " ",
            tag(f"small.{tone}", number(change, 2, signed=True) if change else "=", title=tone or None),
        ]
    return parts


def _table(comparison: Comparison, title: str, differing: Mapping[str, Mapping[str, Any]]) -> Markup:
    if not differing:
        return markup.join(heading(title), tag("p.muted", "No differences."))
    runs = comparison.runs[:MOST_COLUMNS]

    def cell(values: Mapping[str, Any], run_id: str) -> str:
        text = setting(values, run_id)
        return tag("span" if text == setting(values, runs[0].id) else "b", shorten(text, 400))

    rows = (
        [key, *(cell(values, run.id) for run in runs)] for key, values in list(differing.items())[:MOST_ROWS]
    )
    table = markup.table(["Key", *map(badges.run_link, runs)], rows, ("frozen", "wrap"), name=title)
    return markup.join(heading(title, _cut(comparison, len(differing)) or "only what differs"), table)


def _cut(comparison: Comparison, rows: int) -> str:
    runs = len(comparison.runs)
    cuts = [f"the first {MOST_COLUMNS} of {runs:,} runs"] * (runs > MOST_COLUMNS)
    return ", ".join(cuts + [f"the first {MOST_ROWS} of {rows:,} rows"] * (rows > MOST_ROWS))
