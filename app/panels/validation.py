"""A run's Validation tab: one pass, in full."""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st
from markupsafe import Markup

from ...run_view import RunView
from ...validation_pass import ValidationPass, validation_pass
from ...wording import interval, measured, number, shorten
from .. import markup
from ..elements import chosen, figure, html, literal
from ..markup import tag
from ..palette import colour
from .confusion import confusion_figure, mistakes_table

HEADLINES = 6
MOST_PASSES = 500
MOST_CLASS_ROWS = 100
_PER_CLASS = ("support", "precision", "recall", "f1", "auroc", "average_precision")


def validation(run: RunView) -> None:
    scopes = dict(sorted(run.record_steps("validation").items(), key=lambda item: item[0] != "val"))
    scope = chosen("scope", scopes)
    steps = scopes.get(scope, [])[::-1]
    passes = {"": "Latest"} | {
        str(step): f"Step {step:,}" for step in steps[:: len(steps) // MOST_PASSES + 1]
    }
    wanted = chosen("pass", passes)
    found = validation_pass(run, scope, int(wanted) if wanted else None) if scopes else None
    if found is None:
        html(
            markup.empty(
                "No validation pass was recorded. ", tag("code", "run.validation(…)"), " records one."
            )
        )
        return
    scope_menu = (
        markup.select("Scope", "scope", {name: name for name in scopes}, scope) if len(scopes) > 1 else None
    )
    html(markup.controls(scope_menu, markup.select("Pass", "pass", passes, wanted)))
    html(_headline(found))
    curves = found.data.get("curves")
    if found.confusion or curves:
        left, middle, right = st.columns(3)
        if found.confusion:
            with left:
                confusion_figure("confusion", "Confusion", found, [found])
        if curves:
            with middle:
                _curves(found, "roc", "ROC", ("fpr", "false positive rate"), ("tpr", "true positive rate"))
            with right:
                _curves(found, "pr", "Precision and recall", ("recall", "recall"), ("precision", "precision"))
    if "per_class" in found.data:
        left, right = st.columns([2, 1])
        with left:
            html(_per_class(found, found.data["per_class"]))
        with right:
            html(mistakes_table([run], [found]) if found.confusion else None)


def _headline(found: ValidationPass) -> Markup:
    bounds = found.data.get("error_bounds", {})
    details = {name: f"± {number(bound, 2)} at most" for name, bound in bounds.items() if bound > 1e-9}
    if found.accuracy_interval:
        details["accuracy"] = f"95% interval {interval(found.accuracy_interval)}"
    metrics = sorted(found.metrics.items(), key=lambda item: item[0] not in ("accuracy", "loss"))
    items = [("count", f"{found.count:,}", f"at step {found.step:,}")]
    items += [(name, measured(value), details.get(name, "")) for name, value in metrics if name != "count"]
    rest = (tag("span", name, " ", tag("b", value), " ", detail) for name, value, detail in items[HEADLINES:])
    broken = found.data.get("nonfinite")
    warning = [f"{broken:,} examples had outputs that are not finite."] if broken else []
    return tag("div.stack", markup.notices(warning), markup.tiles(items[:HEADLINES]), tag("p.facts", rest))


def _curves(found: ValidationPass, kind: str, title: str, x: tuple[str, str], y: tuple[str, str]) -> None:
    data = [
        {
            "type": "scatter",
            "mode": "lines",
            "x": curve[kind][x[0]],
            "y": curve[kind][y[0]],
            "name": literal(shorten(found.class_name(curve["class"]), 14)),
            "line": {"color": colour(index), "width": 1.5},
        }
        for index, curve in enumerate(found.data["curves"])
    ]
    xaxis, yaxis = ({"title": {"text": label}, "range": [-0.02, 1.02]} for _, label in (x, y))
    layout = {"xaxis": xaxis, "yaxis": yaxis, "showlegend": len(data) > 1, "legend": {"itemwidth": 30}}
    figure(
        f"curve-{kind}", title, data, layout, note="each class against the rest" * (len(data) > 1), height=330
    )


def _per_class(found: ValidationPass, columns: Mapping[str, Sequence[Any]]) -> Markup:
    names = [name for name in _PER_CLASS if name in columns]
    order, note = list(range(len(columns["index"]))), ""
    if len(order) > MOST_CLASS_ROWS:
        note = f"the {MOST_CLASS_ROWS} with the lowest F1, of {len(order):,}"
        order = sorted(order, key=lambda row: columns["f1"][row])[:MOST_CLASS_ROWS]
    rows = (
        [
            found.class_name(columns["index"][row]),
            *((number if name == "support" else measured)(columns[name][row]) for name in names),
        ]
        for row in order
    )
    table = markup.table(["Class", *names], rows, ("", "number"), name="Classes")
    return markup.join(markup.heading("Classes", note), table)
