"""Confusion matrices: one run's, several side by side, and their difference."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st
from markupsafe import Markup

from ...comparison import Comparison
from ...run_view import RunView
from ...validation_pass import ValidationPass
from ...wording import shorten
from .. import badges, markup
from ..elements import chosen, figure, html, literal
from .choices import metric_choice

MOST_CLASSES = 30
MOST_MISTAKES = 12

Cells = Mapping[tuple[int, int], int]


def compare_classes(comparison: Comparison) -> None:
    """Compare's Classes tab: the baseline against one other run."""
    scopes = {scope for run in comparison.runs[:20] for scope in run.record_steps("validation")}
    metrics = [name for name in comparison.metrics if name.rpartition("/")[0] in scopes]
    passes, menus = {}, None
    if metrics:
        metric, at, menus = metric_choice(comparison, metrics)
        passes = {
            run_id: each for run_id, each in comparison.validations(metric, at).items() if each.confusion
        }
    runs = {run.id: run for run in comparison.runs if run.id in passes}
    if not runs:
        code = markup.tag("code", 'run.validation("multiclass")')
        html(
            markup.controls(menus), markup.empty("No confusion matrix was recorded. ", code, " records one.")
        )
        return
    first, *rest = runs
    pair = [runs[first], *([runs[chosen("against", rest)]] if rest else [])]
    others = {run_id: runs[run_id].name for run_id in rest}
    html(
        markup.controls(
            menus, markup.select("Against", "against", others, pair[-1].id) if len(rest) > 1 else None
        )
    )
    own = [passes[run.id] for run in pair]
    # With other classes in each run, a cell would not mean the same in both.
    alike = len(own) == 2 and _same_classes(*own)
    columns = st.columns(3 if alike else 2)
    for index, (run, found) in enumerate(zip(pair, own, strict=True)):
        with columns[index]:
            confusion_figure(f"confusion-{index}", run.name, found, own if alike else [found])
    if alike:
        with columns[2]:
            _difference_figure(pair, own)
    if alike or len(own) == 1:
        html(mistakes_table(pair, own))
    else:
        html(markup.notices(["These runs have different classes, so their matrices are not subtracted."]))


def _same_classes(ours: ValidationPass, theirs: ValidationPass) -> bool:
    names = ours.data.get("classes"), theirs.data.get("classes")
    return ours.data["class_count"] == theirs.data["class_count"] and (None in names or names[0] == names[1])


def confusion_figure(key: str, title: str, found: ValidationPass, beside: Sequence[ValidationPass]) -> None:
    """Right answers are shaded apart from mistakes, which would otherwise be too faint to see."""
    classes, cells = _classes(beside), found.confusion
    mistakes = {cell: count for cell, count in cells.items() if cell[0] != cell[1]}
    right = {cell: count for cell, count in cells.items() if cell[0] == cell[1]}
    worst = max((count for each in beside for _, _, count in each.mistakes()[:1]), default=1)
    data = [
        _heatmap(right, classes, found, ("--gw-card", "--gw-shade-cool"), 0, max(right.values(), default=1)),
        _heatmap(mistakes, classes, found, ("--gw-card", "--gw-shade-warm"), 0, worst),
    ]
    note = f"step {found.step:,}, {found.count:,} examples"
    if len(classes) < found.data["class_count"]:
        note += f"; the {len(classes)} most confused classes"
    figure(key, title, data, _layout(classes, found), note=note, height=330)


def _difference_figure(runs: Sequence[RunView], passes: Sequence[ValidationPass]) -> None:
    before, after = (each.confusion for each in passes)
    changes = {
        cell: change for cell in before | after if (change := after.get(cell, 0) - before.get(cell, 0))
    }
    classes, reach = _classes(passes), max(map(abs, changes.values()), default=1)
    shades = ("--gw-shade-warm", "--gw-card", "--gw-shade-cool")
    # More on the diagonal is good, and more anywhere else is bad.
    data = [
        _heatmap(
            {c: n for c, n in changes.items() if (c[0] == c[1]) == on},
            classes,
            passes[0],
            own,
            -reach,
            reach,
            "+",
        )
        for on, own in ((True, shades), (False, shades[::-1]))
    ]
    note = f"blue where {shorten(runs[1].name, 30)} does better"
    figure("confusion-difference", "Difference", data, _layout(classes, passes[0]), note=note, height=330)


def mistakes_table(runs: Sequence[RunView], passes: Sequence[ValidationPass]) -> Markup:
    totals = _mistakes(passes)
    if not totals:
        return markup.join(markup.heading("Most confused"), markup.tag("p.muted", "No mistakes."))
    name, cells = passes[0].class_name, [each.confusion for each in passes]
    rows = (
        [name(true), name(said), *(f"{own.get((true, said), 0):,}" for own in cells)]
        for (true, said), _ in totals.most_common(MOST_MISTAKES)
    )
    header = ["True class", "Taken for", *(map(badges.run_link, runs) if len(runs) > 1 else ["Count"])]
    table = markup.table(header, rows, ("", "", "number"), name="Most confused")
    return markup.tag("div.narrow", markup.heading("Most confused"), table)


def _mistakes(passes: Sequence[ValidationPass]) -> Counter[tuple[int, int]]:
    totals: Counter[tuple[int, int]] = Counter()
    for each in passes:
        totals.update({(true, said): count for true, said, count in each.mistakes()})
    return totals


def _classes(passes: Sequence[ValidationPass]) -> list[int]:
    count = passes[0].data["class_count"]
    if count <= MOST_CLASSES:
        return list(range(count))
    cells = [*(cell for cell, _ in _mistakes(passes).most_common()), *passes[0].confusion]
    return sorted(list(dict.fromkeys(index for cell in cells for index in cell))[:MOST_CLASSES])


def _heatmap(
    cells: Cells,
    classes: Sequence[int],
    found: ValidationPass,
    shades: Sequence[str],
    low: int,
    high: int,
    sign: str = "",
) -> dict[str, Any]:
    names = [literal(shorten(found.class_name(index), 60)) for index in classes]
    z = [[cells.get((true, said)) for said in classes] for true in classes]
    return {
        "type": "heatmap",
        "z": z,
        "text": [["" if count is None else f"{count:{sign},}" for count in row] for row in z],
        "hovertext": [[f"{true} taken for {said}" for said in names] for true in names],
        "hovertemplate": "%{hovertext}: %{text}<extra></extra>",
        "texttemplate": "%{text}" if len(classes) <= 16 else "",
        "textfont": {"color": "--gw-text", "size": 11},
        "colorscale": [[index / (len(shades) - 1), shade] for index, shade in enumerate(shades)],
        "zmin": low,
        "zmax": high,
        "xgap": 1,
        "ygap": 1,
        "showscale": False,
        "hoverongaps": False,
    }


def _layout(classes: Sequence[int], found: ValidationPass) -> dict[str, Any]:
    labels = [literal(shorten(found.class_name(index), 14)) for index in classes]
    axis = {"tickvals": list(range(len(classes))), "ticktext": labels, "showgrid": False, "fixedrange": True}
    return {
        "xaxis": {**axis, "title": {"text": "predicted"}},
        "yaxis": {**axis, "title": {"text": "true"}, "autorange": "reversed"},
    }
