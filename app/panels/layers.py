"""A run's Layers tab: heat maps by layer and step, and histograms over time."""

from collections.abc import Sequence

import numpy as np
import streamlit as st

from ... import Record
from ...results import LAYER_SECTIONS, is_in
from ...run_view import RunView
from ...wording import number, shorten
from .. import markup
from ..elements import chosen, figure, grid, html
from ..markup import address, tag
from ..palette import run_colour

MOST_HISTOGRAMS = 24
MOST_NAMES = 2000


def layers(run: RunView) -> None:
    layer = st.query_params.get("layer", "")
    if not any(is_in(name, LAYER_SECTIONS) for name in run.names()):
        html(
            markup.empty(
                "No layer was watched. ", tag("code", "run.watch(model, optimizer)"), " records them."
            )
        )
    else:
        grid("layers", [run], sections=LAYER_SECTIONS, layer=layer)
    _histograms(run, layer)


def layer_address(run: RunView, subject: str, step: int | None) -> str | None:
    """Where to look at `subject` around `step`: its own curves on top, and its row outlined in the maps."""
    within = [name for name in run.names() if is_in(name, LAYER_SECTIONS) and f"/{subject}/" in f"{name}/"]
    # `0/weight` is also the end of `block/0/weight`, which is another layer.
    own = [name for name in within if f"{name}/".partition("/")[2].startswith(f"{subject}/")] or within
    if not own:
        return None
    return address("run", run=run.id, tab="Layers", layer=subject, pin=own[:4], zoom=zoom_around(run, step))


def zoom_around(run: RunView, step: int | None) -> str | None:
    """A tenth of the run to each side of `step`, or enough to hold a few samples of each layer."""
    if step is None or run.last_step is None:
        return None
    reach = max(60, run.last_step // 10)
    low, high = max(min(step, 0), step - reach), min(max(step, run.last_step), step + reach)
    return f"step:{low - 1}:{high + 1}"


def _histograms(run: RunView, layer: str) -> None:
    recorded = run.record_steps("histogram")
    if not recorded:
        return
    # A parameter's weights and gradients are shown together.
    subjects: dict[str, list[str]] = {}
    for name in recorded:
        kind, _, path = name.partition("/")
        subjects.setdefault(path if kind in ("weights", "gradients") and path else name, []).append(name)
    first = layer if layer in subjects else min(subjects, key=lambda each: each.endswith("bias"))
    subject = chosen("histogram", subjects, first)
    options = {each: each for each in [*list(subjects)[:MOST_NAMES], subject]}
    html(markup.controls(markup.heading("Histograms"), markup.select("Of", "histogram", options, subject)))
    for index, (column, name) in enumerate(zip(st.columns(2), subjects[subject][::-1], strict=False)):
        steps = recorded[name]
        picked = sorted({steps[round(i)] for i in np.linspace(0, len(steps) - 1, MOST_HISTOGRAMS)})
        records = [
            record for step in picked for record in run.records("histogram", name, steps=(step, step), last=1)
        ]
        with column:
            _ridges(f"histogram-{index}", name, records, run_colour(run))


def _ridges(key: str, name: str, records: Sequence[Record], colour: str) -> None:
    """One outline a step, the earliest at the back."""
    data = []
    for row, record in enumerate(records):
        edges, counts = np.array(record.data["edges"], float), np.array(record.data["counts"], float)
        if not counts.any() or not np.isfinite(edges).all():
            continue
        widths = np.diff(edges)
        density = counts / widths if (widths > 0).all() else counts
        heights = -row + max(1.5, len(records) / 5) * density / density.max()
        centres = edges[:-1] + widths / 2
        data.append(
            {
                "type": "scatter",
                "mode": "lines",
                "x": [float(edges[0]), *centres.tolist(), float(edges[-1])],
                "y": [-row, *heights.round(3).tolist(), -row],
                "fill": "toself",
                "fillcolor": f"{colour}/0.25",
                "line": {"color": colour, "width": 1.2},
                "hoveron": "points",
                "hoverinfo": "text",
                "hovertext": [
                    "",
                    *(
                        f"step {record.step:,}: {n:,.0f} near {number(c)}"
                        for n, c in zip(counts, centres.tolist(), strict=True)
                    ),
                    "",
                ],
            }
        )
    if not data:
        html(markup.empty(f"{shorten(name, 80)} has no finite values."))
        return
    rows = range(0, len(records), len(records) // 6 + 1)
    ticks = {"tickvals": [-row for row in rows], "ticktext": [f"{records[row].step:,}" for row in rows]}
    layout = {
        "yaxis": {**ticks, "showline": False, "title": {"text": "step"}},
        "xaxis": {"exponentformat": "e"},
    }
    figure(key, name, data, layout)
