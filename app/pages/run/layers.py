"""A run's Layers tab: heat maps by layer and step, and histograms over time."""

from collections.abc import Sequence

import streamlit as st

from ....api.runs.health import Finding
from ....api.runs.run_view import RunView
from ....api.views.histograms import Ridge, ridges
from ....api.views.layer_map import series_of_layer
from ....core.names import LAYER_SCOPES, is_under
from ....core.wording import number, shorten
from ...cached_reader import CachedReader, live_share
from ..common import markup
from ..common.badges import colour
from ..common.elements import chosen, figure, grid, html
from ..common.markup import address, tag

MOST_HISTOGRAMS = 24
MOST_NAMES = 5000


def layers(reader: CachedReader, run: RunView) -> None:
    if any(is_under(name, LAYER_SCOPES) for name in reader.contents(run).meta):
        grid("layers", [run], scopes=LAYER_SCOPES, histograms=True)
    else:
        call = tag("code", "run.watch(model, optimizer)")
        html(markup.empty("No layer was watched. ", call, " records them."))
    _histograms(reader, run, st.query_params.get("layer", ""))


def layer_address(run: RunView, names: Sequence[str], finding: Finding) -> str | None:
    """Where to look at a finding's subject: its own curves on top, and its row outlined in the maps."""
    own = series_of_layer([name for name in names if is_under(name, LAYER_SCOPES)], finding.subject or "")
    if not own and finding.kind != "no_gradient":  # which has a row, though it has no series
        return None
    view = {"finding": 1, "layer": finding.subject, "pin": own[:4], "zoom": zoom_around(run, finding.step)}
    return address("run", run=run.id, tab="Layers", **view)


def zoom_around(run: RunView, step: int | None) -> str | None:
    """A tenth of the run to each side of `step`, or enough to hold a few samples of each layer."""
    if step is None or run.last_step is None:
        return None
    reach = max(60, run.last_step // 10)
    low, high = max(min(step, 0), step - reach), min(max(step, run.last_step), step + reach)
    return f"step:{low - 1}:{high + 1}"


def _histograms(reader: CachedReader, run: RunView, layer: str) -> None:
    recorded, subjects = reader.cached(
        ("histograms", run.id), run.revision, lambda: _subjects(run), live_share(run)
    )
    if not recorded:
        return
    within = (each for each in subjects if layer and f"{each}/".startswith(f"{layer}/"))
    subject = chosen(
        "histogram", subjects, next(within, None) or min(subjects, key=lambda each: each.endswith("bias"))
    )
    menu = reader.cached(
        ("histogram menu", run.id),
        (subject, len(subjects)),
        lambda: markup.select("Of", "histogram", {each: each for each in subjects}, subject, most=MOST_NAMES),
    )
    html(markup.controls(markup.heading("Histograms"), menu), key="histogram-menu")
    for index, (column, name) in enumerate(zip(st.columns(2), subjects[subject][::-1], strict=False)):
        with column:
            shown = ridges(run, name, recorded[name], MOST_HISTOGRAMS)
            _figure(f"histogram-{index}", name, shown, len(set(recorded[name])), colour(run.number))


def _subjects(run: RunView) -> tuple[dict[str, list[int]], dict[str, list[str]]]:
    """Each histogram's steps, and the histograms of each subject: a parameter's weights and its gradients."""
    recorded = run.record_steps("histogram")
    subjects: dict[str, list[str]] = {}
    for name in recorded:
        kind, _, path = name.partition("/")
        subjects.setdefault(path if kind in ("weights", "gradients") and path else name, []).append(name)
    return recorded, subjects


def _figure(key: str, name: str, shown: Sequence[Ridge], total: int, run_colour: str) -> None:
    """One outline a step, the earliest at the back."""
    data = []
    for row, ridge in enumerate(shown):
        if not len(ridge.counts):
            continue
        centres = (ridge.edges[:-1] / 2 + ridge.edges[1:] / 2).tolist()
        heights = -row + max(1.5, len(shown) / 5) * ridge.heights
        own = "--gw-error" if ridge.nonfinite else run_colour
        labels = [
            f"step {ridge.step:,}: {n:,.0f} near {number(c)}"
            for n, c in zip(ridge.counts, centres, strict=True)
        ]
        data.append(
            {
                "type": "scatter",
                "mode": "lines",
                "x": [float(ridge.edges[0]), *centres, float(ridge.edges[-1])],
                "y": [-row, *heights.round(3).tolist(), -row],
                "fill": "toself",
                "fillcolor": f"{own}/0.25",
                "line": {"color": own, "width": 1.2},
                "hoveron": "points",
                "hoverinfo": "text",
                "hovertext": ["", *labels, ""],
            }
        )
    if not data:
        html(markup.empty(f"{shorten(name, 80)} has no finite values."))
        return
    rows = range(0, len(shown), len(shown) // 6 + 1)
    ticks = {"tickvals": [-row for row in rows], "ticktext": [f"{shown[row].step:,}" for row in rows]}
    label = {
        "xref": "paper",
        "x": 1,
        "xanchor": "right",
        "showarrow": False,
        "bgcolor": "--gw-card",
        "font": {"color": "--gw-error", "size": 10},
    }
    shares = [
        f"{ridge.nonfinite:.0%}" if ridge.nonfinite >= 0.01 else "under 1%" * bool(ridge.nonfinite)
        for ridge in shown
    ]
    layout = {
        "yaxis": {**ticks, "showline": False, "title": {"text": "step"}},
        "xaxis": {"exponentformat": "e"},
        "annotations": [
            {**label, "y": -row, "text": f"{share} NaN or infinite"}
            for row, share in enumerate(shares)
            if share and (row == 0 or share != shares[row - 1])
        ],
    }
    notes = [f"{len(shown)} of {total:,} steps"] * (total > len(shown))
    notes += ["red ones leave out values that are not finite"] * any(shares)
    figure(key, name, data, layout, note="; ".join(notes))
