"""Compare's Classes tab: two runs' confusion matrices, and their difference."""

from collections.abc import Collection

import streamlit as st

from ....api.compare.comparison import Comparison
from ....api.runs.validation_pass import ValidationPass, validation_pass
from ....core.wording import listed
from ..common import markup
from ..common.badges import Legend
from ..common.confusion import confusion_figure, difference_figure, is_large, mistakes_table
from ..common.elements import chosen, html
from .metric_menus import metric_choice


def confusion_scopes(comparison: Comparison) -> set[str]:
    """The scopes in which some run has a confusion matrix, and a metric to choose its step by."""
    with_metrics = {name.rpartition("/")[0] for name in comparison.metrics}
    scopes: set[str] = set()
    for run in comparison.runs:
        for scope in with_metrics.intersection(run.record_steps("validation")) - scopes:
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
            difference_figure(legend.names[pair[1]], own)
    if alike or len(own) == 1:
        html(mistakes_table(own, [legend.link(runs[run_id]) for run_id in pair]), key="mistakes")


def _same_classes(ours: ValidationPass, theirs: ValidationPass) -> bool:
    names = ours.data.get("classes"), theirs.data.get("classes")
    return ours.data["class_count"] == theirs.data["class_count"] and (None in names or names[0] == names[1])
