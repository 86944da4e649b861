"""Confusion matrices: one run's, several side by side, and their difference."""

from collections.abc import Callable, Collection, Mapping, Sequence

import streamlit as st
from markupsafe import Markup

from ...api.compare.comparison import Comparison
from ...api.runs.validation_pass import ValidationPass, validation_pass
from ...api.views.confusion import OTHERS, Cells, cells_of, mistake_counts, share_changes, shown_classes
from ...api.views.names import short_names
from ...core.wording import counted, listed, plural, shorten
from .. import markup
from ..badges import Legend
from ..elements import chosen, figure, html, literal
from ..markup import Content
from .choices import metric_choice

MOST_CLASSES = 30
MOST_MISTAKES = 12
_SMALL = 10  # classes whose counts fit a third of the page


def confusion_scopes(comparison: Comparison) -> set[str]:
    """The scopes in which some run has a confusion matrix, and a metric to choose its step by."""
    counted = {name.rpartition("/")[0] for name in comparison.metrics}
    scopes: set[str] = set()
    for run in comparison.runs:
        for scope in counted.intersection(run.record_steps("validation")) - scopes:
            # A pass of a run that went NaN has no matrix, though its earlier ones had.
            if (found := validation_pass(run, scope)) and (found.confusion or "nonfinite" in found.data):
                scopes.add(scope)
    return scopes


def compare_classes(comparison: Comparison, legend: Legend, scopes: Collection[str]) -> None:
    """Compare's Classes tab: the baseline against one other run."""
    metrics = [name for name in comparison.metrics if name.rpartition("/")[0] in scopes]
    metric, at, menus = metric_choice(comparison, metrics, tail=False)
    passes = {run_id: each for run_id, each in comparison.validations(metric, at).items() if each.confusion}
    runs = {run.id: run for run in comparison.runs if run.id in passes}
    pair = list(runs)[:1] + ([chosen("against", list(runs)[1:])] if len(runs) > 1 else [])
    others = {run_id: run.name for run_id, run in list(runs.items())[1:]}
    against = markup.select("Against", "against", others, pair[-1]) if len(others) > 1 else None
    own = [passes[run_id] for run_id in pair]
    # With other classes in each run, a cell would not mean the same in both.
    alike = len(own) == 2 and _same_classes(*own)
    notes = []
    if lacking := [legend.names[run.id] for run in comparison.runs if run.id not in runs]:
        notes.append(f"There is no confusion matrix at that step for {listed(lacking, 5)}.")
        if pair and pair[0] != comparison.baseline.id:
            notes[0] += f" {legend.names[pair[0]]} takes the baseline's place."
    if len(own) == 2 and not alike:
        notes.append("These runs have different classes, so their matrices are not subtracted.")
    html(markup.tag("div.stack", markup.controls(menus, against), markup.notices(notes)), key="class-menus")
    if not own:
        return
    columns = [st.container() for _ in range(3)] if is_large(own[0]) else st.columns(3 if alike else 2)
    for index, (run_id, found) in enumerate(zip(pair, own, strict=True)):
        with columns[index]:
            confusion_figure(f"confusion-{index}", legend.names[run_id], found, own if alike else [found])
    if alike:
        with columns[2]:
            _difference_figure(legend.names[pair[1]], own)
    if alike or len(own) == 1:
        html(mistakes_table(own, [legend.link(runs[run_id]) for run_id in pair]), key="mistakes")


def is_large(found: ValidationPass) -> bool:
    """Whether its matrix needs the page's whole width."""
    return bool(found.data["class_count"] > _SMALL)


def _same_classes(ours: ValidationPass, theirs: ValidationPass) -> bool:
    names = ours.data.get("classes"), theirs.data.get("classes")
    return ours.data["class_count"] == theirs.data["class_count"] and (None in names or names[0] == names[1])


def confusion_figure(key: str, title: str, found: ValidationPass, beside: Sequence[ValidationPass]) -> None:
    """Right answers are shaded apart from mistakes, which would otherwise be too faint to see."""
    classes = shown_classes(beside, MOST_CLASSES)
    cells = cells_of(found, classes)
    # One shade is one share of the examples in each matrix, whatever the size of its set.
    shares = (count / each.count for each in beside for _, _, count in each.mistakes()[:1])
    worst = found.count * max(shares, default=1)
    most = max((count for (true, said), count in cells.items() if true == said), default=1)
    shades = {
        True: (("--gw-card", "--gw-shade-cool"), 0, most),
        False: (("--gw-card", "--gw-shade-warm"), 0, worst),
    }
    note = f"step {found.step:,}, {plural(found.count, 'example')}"
    if len(classes) < found.data["class_count"]:
        note += f"; the {len(classes)} most confused of {found.data['class_count']:,} classes"
    _figure(key, title, note, found, classes, cells, shades, counted)


def _difference_figure(name: str, passes: Sequence[ValidationPass]) -> None:
    classes = shown_classes(passes, MOST_CLASSES)
    changes = share_changes(passes[0], passes[1], classes)
    reach = max(map(abs, changes.values()), default=1)
    scale = ("--gw-shade-warm", "--gw-card", "--gw-shade-cool")
    # More on the diagonal is good, and more anywhere else is bad.
    shades = {True: (scale, -reach, reach), False: (scale[::-1], -reach, reach)}
    note = f"in points of each true class; blue where {name} does better"

    def written(change: float) -> str:
        return f"{change:+.0f}" if abs(change) >= 0.95 else f"{change:+.1f}"

    _figure("confusion-difference", "Difference", note, passes[0], classes, changes, shades, written)


def mistakes_table(passes: Sequence[ValidationPass], titles: Sequence[Content]) -> Markup:
    totals = mistake_counts(passes)
    if not totals:
        return markup.join(markup.heading("Most confused"), markup.tag("p.muted", "No mistakes."))
    top = [cell for cell, _ in totals.most_common(MOST_MISTAKES)]
    names = iter(short_names([passes[0].class_name(index) for cell in top for index in cell], 30))
    cells = [each.confusion for each in passes]
    rows = ([next(names), next(names), *(counted(own.get(cell, 0)) for own in cells)] for cell in top)
    table = markup.table(["True class", "Taken for", *titles], rows, ("", "", "number"), name="Most confused")
    notes = [markup.first_of(MOST_MISTAKES, len(totals), "kinds of mistake")]
    notes += ["counts, from sets of different sizes"] * (len({each.count for each in passes}) > 1)
    return markup.tag("div.narrow", markup.heading("Most confused", "; ".join(filter(None, notes))), table)


def _figure(
    key: str,
    title: str,
    note: str,
    found: ValidationPass,
    classes: Sequence[int],
    cells: Cells,
    shades: Mapping[bool, tuple[Sequence[str], float, float]],
    written: Callable[[float], str],
) -> None:
    """`shades` has the colours and their range, on the diagonal and off it."""
    columns = [*classes, *([OTHERS] if any(said == OTHERS for _, said in cells) else [])]
    names = ["other classes" if index == OTHERS else found.class_name(index) for index in columns]
    data = []
    for diagonal, (scale, low, high) in shades.items():
        z = [
            [cells.get((true, said)) if (true == said) == diagonal else None for said in columns]
            for true in classes
        ]
        text = [["" if value is None else written(value) for value in row] for row in z]
        hover = [
            [
                literal(f"{shorten(true, 60)} taken for {shorten(said, 60)}: {own}")
                for said, own in zip(names, row, strict=True)
            ]
            for true, row in zip(names, text, strict=False)
        ]
        data.append(
            {
                "type": "heatmap",
                "z": z,
                "text": text,
                "hovertext": hover,
                "hoverinfo": "text",
                "texttemplate": "%{text}",
                "textfont": {"color": "--gw-text", "size": 11},
                "colorscale": [[index / (len(scale) - 1), shade] for index, shade in enumerate(scale)],
                "zmin": low,
                "zmax": high,
                "xgap": 1,
                "ygap": 1,
                "showscale": False,
                "hoverongaps": False,
            }
        )
    labels = [literal(name) for name in short_names(names, 16)]
    axis = {"tickvals": list(range(len(columns))), "ticktext": labels, "showgrid": False, "fixedrange": True}
    # Slanted the other way, the last labels would reach past the edge, and Plotly would drop them.
    slanted = (
        {"tickangle": -45} if len(columns) * max(map(len, labels)) > 50 and max(map(len, labels)) > 3 else {}
    )
    layout = {
        "xaxis": {**axis, **slanted, "title": {"text": "predicted"}},
        "yaxis": {**axis, "title": {"text": "true"}, "autorange": "reversed"},
    }
    figure(key, title, data, layout, note=note, height=max(330, 110 + 17 * len(classes)))
