"""How long each run took to reach a target."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import streamlit as st
from markupsafe import Markup

from ....api.compare.comparison import Comparison
from ....api.runs.run_view import RunView
from ....api.runs.timeline import time_to_reach
from ....core.wording import ABSENT, Unit, duration, shorten
from ..common import markup
from ..common.badges import Legend

MOST_RUNS = 24


def common_target(bests: Sequence[float], goal: str) -> float:
    """The best that every run reaches, rounded to two digits towards the easier side."""
    easiest, way = (min(bests), ROUND_FLOOR) if goal == "max" else (max(bests), ROUND_CEILING)
    return float(Context(prec=2, rounding=way).create_decimal(str(easiest)))


def time_to_target(
    comparison: Comparison, runs: Sequence[RunView], metric: str, unit: Unit, legend: Legend
) -> Markup | None:
    """None for a metric that has no best: a per-batch series would reach any target by luck."""
    goal, results, broken = comparison.goal(metric), comparison.results(metric), comparison.broken(metric)
    shown = [run for run in runs if run.id in results][:MOST_RUNS]
    finite = [run for run in shown if math.isfinite(results[run.id].value)]
    if goal is None or not finite or comparison.moment(metric) != "best":
        return None
    try:
        target = float(st.query_params["target"])
    except (KeyError, ValueError):
        sound = [run for run in finite if run.id not in broken] or finite
        target = common_target([results[run.id].value for run in sound], goal)
    rows = [
        [
            legend.link(run, coloured=False),
            *(
                (f"{at.step:,}", duration(at.seconds))
                if (at := time_to_reach(run, metric, target, goal))
                else ("never", ABSENT)
            ),
        ]
        for run in shown
    ]
    field = markup.tag(
        "input.input.target",
        type="number",
        step="any",
        value=target,
        data_parameter="target",
        aria_label="Target",
    )
    title = markup.heading(f"Time to reach {shorten(metric, 40)} {'≥' if goal == 'max' else '≤'}")
    note = (
        markup.tag("small", f"{len(shown)} of {len(results):,} runs") if len(shown) < len(results) else None
    )
    table = markup.table(("Run", "Step", "Elapsed"), rows, ("", "number"), name="Time to target")
    return markup.join(
        markup.controls(title, field, unit.value(target) if unit.percent else None, note), table
    )
