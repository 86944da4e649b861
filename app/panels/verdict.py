"""Compare's first tab: which is better, and whether that is more than luck."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import streamlit as st
from markupsafe import Markup

from ...comparison import Comparison
from ...grouping import GroupBy
from ...results import At
from ...verdicts import GroupResult, Verdict
from ...wording import ABSENT, duration, interval, measured, number, shorten
from .. import badges, markup
from ..elements import chosen, grid, html
from ..markup import Content, heading, tag
from ..palette import run_colour
from ..routes.series import MAX_RUNS
from .choices import metric_choice
from .differences import MOST_COLUMNS, config_table, metric_table

MOST_GROUPS = 12
MOST_VERDICTS = 3


def overview(comparison: Comparison) -> None:
    if not comparison.metrics:
        html(markup.empty("None of these runs has logged a metric yet."), config_table(comparison))
        return
    metric, at, menus = metric_choice(comparison)
    ways = {"auto": "Repeats of one setting", "run": "Each run alone"}
    ways |= {f"config:{key}": key for key in list(comparison.config)[:200]}
    way = chosen("by", ways)
    by: GroupBy = (
        [way.removeprefix("config:")] if way.startswith("config:") else "auto" if way == "auto" else "run"
    )
    html(markup.controls(menus, markup.select("Group", "by", ways, way)))
    left, right = st.columns([11, 9])
    with left:
        groups, verdicts = comparison.groups(metric, at, by), comparison.verdicts(metric, at, by)
        lead = comparison.lead(metric, at, by) if len(groups) > 2 else None
        html(
            tag(
                "div.stack",
                _verdicts(groups, verdicts, lead),
                _group_table(comparison, groups, verdicts, metric, at),
            )
        )
    with right:
        _curves(groups[:MOST_GROUPS], metric)
    left, right = st.columns([11, 9]) if len(comparison.runs) <= 2 else (st.container(), st.container())
    with left:
        html(metric_table(comparison))
    with right:
        html(
            tag(
                "div.stack",
                tag("div", config_table(comparison)),
                tag("div", _time_to_target(comparison, metric)),
            )
        )


def _curves(groups: Sequence[GroupResult], metric: str) -> None:
    """A line for each group, with the range of its runs as a band."""
    labels = {run: each.group.label for each in groups for run in each.group.runs}
    # Runs that share a name but no setting must not be averaged, so they keep a line each.
    banded = len(labels) > len(groups) == len(set(labels.values()))
    by_id = {run.id: label for run, label in labels.items()} if banded else None
    grid("metric", list(labels)[:MAX_RUNS], series=[metric], groups=by_id)


def _verdicts(groups: Sequence[GroupResult], verdicts: Sequence[Verdict], lead: Verdict | None) -> Markup:
    if not verdicts and not lead:
        why = (
            "These runs are repeats of one setting. To test a difference, add another or regroup them."
            if len(groups) == 1 and len(groups[0].group.runs) > 1
            else "Add a run to compare this one with."
            if len(groups) == 1
            else "The baseline and another run must both have a finite value of this metric."
        )
        return tag("div.panel.verdict.plain", why)
    pair = {lead.candidate.group, lead.baseline.group} if lead else set()
    others = [each for each in verdicts if {each.candidate.group, each.baseline.group} != pair]
    others.sort(key=lambda each: math.inf if each.difference.p_value is None else each.difference.p_value)
    shown = [*([lead] if lead else []), *others][:MOST_VERDICTS]
    return markup.join(_panel(each, each is lead, len(groups) - 1) for each in shown)


def _panel(verdict: Verdict, is_lead: bool, comparisons: int) -> Markup:
    difference = verdict.difference
    tone = {True: "ok", False: "error", None: "info"}[verdict.better] if difference.significant else "plain"
    sides = [
        _label(verdict.candidate),
        tag("span.muted.between", "is best, against the next best" if is_lead else "against"),
        _label(verdict.baseline),
        tag("span.muted.between", f"on {verdict.metric}"),
    ]
    detail = None
    if difference.p_value is not None:
        tested = f"Welch's t-test: p = {number(difference.p_value, 3)}."
        spread = f"95% interval of the difference: {interval(difference.interval)}."
        many = f" Not adjusted for making {comparisons} comparisons." if comparisons > 1 else ""
        detail = tag("small", f"{tested} {spread}{many}")
    return tag(f"div.panel.verdict.{tone}", tag("p", sides), tag("h3", verdict.words), detail)


def _label(result: GroupResult) -> Markup:
    group = result.group
    return tag("span.run", badges.dot(run_colour(group.runs[0])), shorten(group.label, 40), title=group.label)


def _group_table(
    comparison: Comparison, groups: Sequence[GroupResult], verdicts: Sequence[Verdict], metric: str, at: At
) -> Markup:
    groups = groups[:MOST_GROUPS]
    alone = any(len(result.values) == 1 for result in groups)
    sampling = comparison.sampling_intervals(metric, at) if alone else {}
    tests = {verdict.candidate.group: verdict.difference for verdict in verdicts}
    rows: list[list[Content]] = []
    for result in groups:
        estimate, test = result.estimate, tests.get(result.group)
        own = next((sampling[run.id] for run in result.group.runs if run.id in sampling), None)
        spread: Content = interval(estimate.interval if estimate else None)
        if estimate and estimate.n == 1 and own:
            spread = [interval(own), tag("small", " validation set")]
        mean = measured(estimate.mean if estimate else None)
        change = number(test.value, 3, signed=True) if test else ABSENT
        rows.append(
            [
                _label(result),
                str(len(result.values)),
                mean,
                spread,
                change,
                number(test.p_value if test else None, 3),
            ]
        )
    header = ("Group", "n", "Mean", "95% interval", "Difference", "p")
    note = "“Validation set” is the sampling interval of that set's size (Wilson). It leaves seed noise out."
    table = markup.table(header, rows, ("", "number"), name="Groups")
    return markup.join(table, tag("small", note) if sampling else None)


def common_target(bests: Sequence[float], goal: str) -> float:
    """The best that every run reaches, rounded to two digits towards the easier side."""
    easiest, way = (min(bests), ROUND_FLOOR) if goal == "max" else (max(bests), ROUND_CEILING)
    return float(Context(prec=2, rounding=way).create_decimal(str(easiest)))


def _time_to_target(comparison: Comparison, metric: str) -> Markup | None:
    goal = comparison.goal(metric)
    bests = [found.value for found in comparison.results(metric).values() if math.isfinite(found.value)]
    if goal is None or not bests or len(comparison.runs) > MOST_COLUMNS:
        return None
    try:
        target = float(st.query_params["target"])
    except (KeyError, ValueError):
        target = common_target(bests, goal)
    arrivals = comparison.time_to(target, metric)
    rows = [
        [
            badges.run_link(run),
            *((f"{at.step:,}", duration(at.seconds)) if (at := arrivals[run.id]) else ("never", ABSENT)),
        ]
        for run in comparison.runs
        if run.id in arrivals
    ]
    field = tag(
        "input.input.target",
        type="number",
        step="any",
        value=target,
        data_parameter="target",
        aria_label="Target",
    )
    title = heading(f"Time to reach {shorten(metric, 40)} {'≥' if goal == 'max' else '≤'}")
    table = markup.table(("Run", "Step", "Elapsed"), rows, ("", "number"), name="Time to target")
    return markup.join(markup.controls(title, field), table)
