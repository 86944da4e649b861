"""Compare's Sweep tab: the best runs, and which parameters made them so."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st
from markupsafe import Markup

from ....api.compare.breakage import Breakage
from ....api.compare.comparison import Comparison
from ....api.compare.grouping import is_incidental
from ....api.compare.sweep import FEWEST_RUNS, Importance
from ....api.runs.results import Result
from ....api.runs.run_view import RunView
from ....api.views.names import short_names
from ....core.wording import (
    ABSENT,
    as_number,
    as_written,
    measured,
    number,
    setting,
    setting_in_brief,
    shorten,
)
from ..common import markup
from ..common.badges import Legend
from ..common.elements import chosen, figure, html, literal
from ..common.markup import address, heading, link
from .metric_menus import metric_choice

MOST_AXES = 8
BEST_RUNS = 5
MOST_LINES = 500
SHADES = ("--gw-faint", "--gw-shade-cool", "--gw-accent")


@dataclass(frozen=True)
class Axis:
    """Values of any type, as positions along a line."""

    positions: list[float]
    ticks: dict[float, str]
    scale: str  # "linear", "log" or "category"


def sweep(comparison: Comparison, legend: Legend) -> None:
    """The runs must have a metric, and differ in more than the seed."""
    keys = [key for key in comparison.config if not is_incidental(key)]
    metric, at, menus = metric_choice(comparison)
    results, weights = comparison.results(metric, at), comparison.importance(metric, at)
    keys = [weight.key for weight in weights] or keys
    key = chosen("parameter", keys)
    html(
        markup.controls(menus, markup.select("Parameter", "parameter", {each: each for each in keys}, key)),
        key="sweep-menus",
    )
    runs = [run for run in comparison.runs if run.id in results and abs(results[run.id].value) < 1e300]
    if not runs:
        html(markup.empty("No run has a finite value of this metric."))
        return
    goal = comparison.goal(metric)
    runs.sort(key=lambda run: results[run.id].value, reverse=goal != "min")
    broken = comparison.broken(metric)
    runs.sort(key=lambda run: run.id in broken)  # however good it looked before it broke
    best = _best_table(runs, results, broken, keys[:4], metric, goal, legend)
    if len(keys) > 1:
        left, right = st.columns([2, 3])
        with left:
            html(_importance_table(weights, len(results)), key="importance")
        with right:
            html(best, key="best-runs")
    else:
        html(best, key="best-runs")
    values = [results[run.id].value for run in runs]
    left_out = len(comparison.runs) - len(runs)
    left, right = st.columns([2, 3])
    with left:
        notes = [f"{left_out} with no finite value left out"] * bool(left_out)
        notes += ["a cross is a run that broke"] * any(run.id in broken for run in runs)
        _scatter(runs, values, broken, key, metric, "; ".join(notes), legend)
    with right:
        _parallel_coordinates(runs, values, keys, metric, goal)


def _importance_table(weights: Sequence[Importance], runs: int) -> Markup:
    title = heading("What matters", "share of the spread that each explains alone")
    if not weights:
        why = (
            f"It takes at least {FEWEST_RUNS}."
            if runs < FEWEST_RUNS
            else "No parameter explains more than chance would."
        )
        return markup.join(title, markup.tag("p.muted", f"There are too few runs to tell. {why}"))
    rows = (
        [
            link(address("", parameter=weight.key), weight.key),
            [markup.bar(weight.explained), f"{weight.explained:.0%}"]
            if weight.significant
            else markup.tag("span.muted", "no more than chance"),
            ABSENT if weight.correlation is None else f"{weight.correlation:+.2f}",
        ]
        for weight in weights
    )
    header = ("Parameter", "Explains", "Rank correlation")
    return markup.join(title, markup.table(header, rows, ("", "", "number"), name="What matters"))


def _best_table(
    runs: Sequence[RunView],
    results: Mapping[str, Result],
    broken: Mapping[str, Breakage],
    keys: Sequence[str],
    metric: str,
    goal: str | None,
    legend: Legend,
) -> Markup:
    rows = (
        [
            [
                legend.link(run),
                markup.tag("span.chip.error", str(broken[run.id])) if run.id in broken else None,
            ],
            measured(results[run.id].value),
            *(setting_in_brief(run.config, key) for key in keys),
        ]
        for run in runs[:BEST_RUNS]
    )
    table = markup.table(["Run", metric, *keys], rows, ("", "number"), name="Best runs")
    return markup.join(heading("Best runs" if goal else "Highest values", f"of {len(runs):,}"), table)


def _config_axis(runs: Sequence[RunView], key: str) -> Axis:
    values = [as_number(run.config.get(key)) for run in runs]
    numbers = {index: v for index, v in enumerate(values) if v is not None and abs(v) < 1e300}
    texts = {index: setting(run.config, key) for index, run in enumerate(runs) if index not in numbers}
    axis = _number_axis(list(numbers.values())) if numbers else Axis([], {}, "category")
    # What is no number, such as None, stands below the numbers.
    low, high = min(axis.positions, default=0.0), max(axis.positions, default=0.0)
    levels = sorted(set(texts.values()))
    places = {
        text: low - ((high - low) / 5 or 1) * (len(levels) - index) for index, text in enumerate(levels)
    }
    positions = dict(zip(numbers, axis.positions, strict=True)) | {
        i: places[text] for i, text in texts.items()
    }
    ticks = dict(zip(places.values(), short_names(levels, 16), strict=True)) | axis.ticks
    return Axis([positions[index] for index in range(len(runs))], ticks, axis.scale)


def _number_axis(numbers: Sequence[float]) -> Axis:
    """Logarithmic for a wide positive range, as that of a learning rate."""
    low, high = min(numbers), max(numbers)
    log = low > 0 and high / low >= 30
    place = math.log10 if log else float
    marks = sorted(set(numbers))
    if len(marks) > 6 and log:
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        marks = [10.0**power for power in powers[:: len(powers) // 7 + 1]]
    elif len(marks) > 6:
        marks = [low + (high - low) * share / 4 for share in range(5)]
    return Axis(
        list(map(place, numbers)),
        {place(mark): as_written(mark, 3) for mark in marks},
        "log" if log else "linear",
    )


def _scatter(
    runs: Sequence[RunView],
    values: Sequence[float],
    broken: Collection[str],
    key: str,
    metric: str,
    note: str,
    legend: Legend,
) -> None:
    x, y = _config_axis(runs, key), _number_axis(values)
    labels = [
        f"{literal(shorten(run.name, 60))}<br>{literal(setting_in_brief(run.config, key))} → {number(value)}"
        for run, value in zip(runs, values, strict=True)
    ]
    colour = [legend.colours[run.id] for run in runs] if len(runs) <= 20 else "--gw-accent"
    points = {
        "type": "scatter",
        "mode": "markers",
        "x": x.positions,
        "y": list(values),
        "hovertext": labels,
        "hoverinfo": "text",
        "marker": {
            "size": 7,
            "opacity": 0.75,
            "color": colour,
            "symbol": ["x" if run.id in broken else "circle" for run in runs],
        },
        "meta": {"links": [address("run", run=run.id) for run in runs]},
    }
    ticks = {"tickvals": list(x.ticks), "ticktext": [literal(text) for text in x.ticks.values()]}
    layout = {
        "xaxis": {**ticks, "title": {"text": literal(shorten(key, 50))}},
        "yaxis": {"type": y.scale, "title": {"text": literal(shorten(metric, 36))}},
    }
    figure("sweep-scatter", f"{metric} against {key}", [points], layout, note=note, height=270)


def _parallel_coordinates(
    runs: Sequence[RunView], values: Sequence[float], keys: Sequence[str], metric: str, goal: str | None
) -> None:
    """Plain lines, because Plotly's own parallel coordinates need WebGL. `runs` has the best first."""
    cuts = [markup.first_of(MOST_AXES, len(keys), "parameters")]
    keys = keys[:MOST_AXES]
    axes = [*(_config_axis(runs, key) for key in keys), _number_axis(values)]
    spans = [(min(axis.positions), max(axis.positions)) for axis in axes]

    def height(index: int, position: float) -> float:
        low, high = spans[index]
        return round((position - low) / (high - low), 4) if high > low else 0.5

    top = max(1, len(runs) // 10)
    rest = range(top, len(runs), len(runs) // MOST_LINES + 1)
    tiers = (
        [row for row in rest if row >= len(runs) / 2],
        [row for row in rest if row < len(runs) / 2],
        range(top),
    )
    data: list[dict[str, Any]] = [
        {
            "type": "scatter",
            "mode": "lines",
            "x": [x for _ in rows for x in (*range(len(axes)), None)],
            "y": [
                y
                for row in rows
                for y in (*(height(i, axis.positions[row]) for i, axis in enumerate(axes)), None)
            ],
            "hovertext": [literal(shorten(runs[row].name, 60)) for row in rows for _ in range(len(axes) + 1)],
            "hoverinfo": "text",
            "line": {"color": shade, "width": 1.5 if shade == SHADES[-1] else 1},
            "opacity": 0.9 if shade == SHADES[-1] or len(runs) < 30 else 0.45,
            "meta": {
                "links": [address("run", run=runs[row].id) for row in rows for _ in range(len(axes) + 1)]
            },
        }
        for rows, shade in zip(tiers, SHADES, strict=True)
    ]
    label = {
        "showarrow": False,
        "xanchor": "right",
        "xshift": -3,
        "bgcolor": "--gw-card",
        "opacity": 0.9,
        "borderpad": 0,
    }
    layout = {
        "xaxis": {
            "tickvals": list(range(len(axes))),
            "ticktext": [literal(name) for name in short_names([*keys, metric], 16)],
            "range": [-0.45, len(axes) - 0.75],
            "gridcolor": "--gw-muted",
            "fixedrange": True,
        },
        "yaxis": {"visible": False, "range": [-0.05, 1.05], "fixedrange": True},
        "annotations": [
            {**label, "x": index, "y": height(index, at), "text": literal(text)}
            for index, axis in enumerate(axes)
            for at, text in list(axis.ticks.items())[:: len(axis.ticks) // 12 + 1]
        ],
    }
    cuts += [f"{top + len(rest):,} of {len(runs):,} runs"] * (top + len(rest) < len(runs))
    note = "; ".join(filter(None, [f"the {'best' if goal else 'highest'} tenth stands out", *cuts]))
    figure("sweep-lines", "Parallel coordinates", data, layout, note=note, height=270)
