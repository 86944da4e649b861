"""Tables with a column for each run: config and environment."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from ....api.compare.comparison import Comparison
from ....core.wording import setting, shorten
from ..common import markup
from ..common.badges import Legend
from ..common.elements import html
from ..common.markup import heading, tag

MOST_COLUMNS = 12
MOST_ROWS = 200


def differences(comparison: Comparison, legend: Legend) -> None:
    """Compare's Config tab."""
    environment = _table(comparison, legend, "Code and environment", comparison.environment)
    html(config_table(comparison, legend), environment, key="differences")


def config_table(comparison: Comparison, legend: Legend) -> Markup:
    return _table(comparison, legend, "Config", comparison.config)


def _table(
    comparison: Comparison, legend: Legend, title: str, differing: Mapping[str, Mapping[str, Any]]
) -> Markup:
    if not differing:
        return markup.join(heading(title), tag("p.muted", "No differences."))
    runs = comparison.runs[:MOST_COLUMNS]

    def cell(values: Mapping[str, Any], run_id: str) -> str:
        text = setting(values, run_id)
        return tag("span" if text == setting(values, runs[0].id) else "b", shorten(text, 400))

    rows = (
        [key, *(cell(values, run.id) for run in runs)] for key, values in list(differing.items())[:MOST_ROWS]
    )
    table = markup.table(["Key", *map(legend.link, runs)], rows, ("frozen", "wrap"), name=title)
    return markup.join(heading(title, _cut(comparison, len(differing)) or "only what differs"), table)


def _cut(comparison: Comparison, rows: int) -> str:
    cuts = (
        markup.first_of(MOST_COLUMNS, len(comparison.runs), "runs"),
        markup.first_of(MOST_ROWS, rows, "rows"),
    )
    return ", ".join(filter(None, cuts))
