"""Each group's runs as dots, with their mean and its interval."""

import math
from collections.abc import Sequence
from typing import Any

from ....api.compare.verdicts import GroupResult
from ....api.runs.results import describe_at
from ....api.views.ranking import Ranking
from ....core.wording import shorten
from ..common.elements import figure, literal
from ..common.markup import address
from .group_tables import GroupLegend

_DOTS_ABOVE = 0.17  # of a row's height, so that the dots do not hide the interval


def group_dots(found: Ranking, drawn: Sequence[GroupResult], groups: GroupLegend, goal: str | None) -> None:
    """A run that broke is a cross. One whose value is not finite, or is far off, stands at the edge."""
    scale = 100 if found.unit.percent else 1
    low, high = (scale * end for end in found.value_range(drawn))
    data: list[dict[str, Any]] = []
    for row, result in enumerate(drawn):
        colour, name = groups[result.group]["colour"], literal(groups[result.group]["label"])
        runs = [run for run in result.group.runs if run.id in result.results]
        values = [result.results[run.id].value for run in runs]
        worst = low if goal == "max" else high
        places = [worst if math.isnan(value) else min(max(scale * value, low), high) for value in values]
        symbols = [
            "x" if run.id in result.broken else "circle" if place == scale * value else "diamond-open"
            for run, value, place in zip(runs, values, places, strict=True)
        ]
        averaged = len(result.values) > 1
        labels = [
            literal(f"{shorten(run.name, 60)}: {found.unit.value(value)} {result.broken.get(run.id, '')}")
            for run, value in zip(runs, values, strict=True)
        ]
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": name,
                "x": places,
                # A little apart, so that equal values can be counted.
                "y": [row - averaged * (_DOTS_ABOVE + 0.06 * (index % 3 - 1)) for index in range(len(runs))],
                "marker": {
                    "size": 9,
                    "opacity": 0.85,
                    "symbol": symbols,
                    "color": ["--gw-error" if symbol == "x" else colour for symbol in symbols],
                },
                "cliponaxis": False,
                "hoverinfo": "text",
                "hovertext": labels,
                "meta": {"role": "runs", "links": [address("run", run=run.id) for run in runs]},
            }
        )
        if own := found.sampling.get(result.group.runs[0].id):
            data.append(
                {
                    "type": "scatter",
                    "mode": "lines",
                    "x": [scale * own.low, scale * own.high],
                    "y": [row, row],
                    "line": {"color": colour, "width": 1, "dash": "2px,2px"},
                    "hoverinfo": "skip",
                    "meta": {"role": "sampling"},
                }
            )
        if averaged and (estimate := result.estimate):
            reach = scale * (estimate.interval.high - estimate.mean) if estimate.interval else 0
            data.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": name,
                    "x": [scale * estimate.mean],
                    "y": [row + _DOTS_ABOVE],
                    "marker": {"size": 9, "symbol": "square", "color": colour},
                    "error_x": {"array": [reach], "color": colour, "thickness": 2, "width": 4 * bool(reach)},
                    "hoverinfo": "text",
                    "hovertext": [
                        f"mean {found.unit.value(estimate.mean)}, "
                        f"95% interval {found.unit.interval(estimate.interval)}"
                    ],
                    "meta": {"role": "mean"},
                }
            )
    better = {"min": " (lower is better)", "max": " (higher is better)", None: ""}[goal]
    margin = (high - low) / 25
    layout = {
        "xaxis": {
            "title": {"text": literal(shorten(found.metric, 50)) + better},
            "range": [low - margin, high + margin],
            "ticksuffix": "%" * found.unit.percent,
            "fixedrange": True,
        },
        "yaxis": {
            "tickvals": list(range(len(drawn))),
            "ticktext": [literal(groups[each.group]["label"]) for each in drawn],
            "range": [len(drawn) - 0.5, -0.5],
            "showgrid": False,
            "fixedrange": True,
        },
    }
    symbols = [
        symbol for trace in data if trace["meta"]["role"] == "runs" for symbol in trace["marker"]["symbol"]
    ]
    bounded = " and 95% interval" * any(each.testable for each in drawn)
    notes = [f"■ mean{bounded}"] * any(len(each.values) > 1 for each in drawn)
    notes += ["┈ the validation set's own interval"] * any(t["meta"]["role"] == "sampling" for t in data)
    notes += ["✖ broke"] * ("x" in symbols) + ["◇ off the axis"] * ("diamond-open" in symbols)
    notes += [f"{len(drawn)} of {len(found.groups):,} groups"] * (len(drawn) < len(found.groups))
    height = 56 + max(110, len(drawn) * (40 if len(drawn) <= 5 else 20))
    figure("dots", f"Each run at {describe_at(found.at)}", data, layout, note="; ".join(notes), height=height)
