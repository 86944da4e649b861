"""Many series of one run on a common grid of steps, for a layer-by-step heat map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ...db.model import Floats, Series
from ..runs.run_view import RunView

_STATES_READ = 200

Spans = Mapping[str, Sequence[tuple[float, float]]]


class Cell(IntEnum):
    EMPTY = 0
    VALUE = 1
    NO_GRADIENT = 2
    SUPERSEDED = 3


@dataclass(frozen=True)
class LayerMap:
    """A row for each series. A cell holds a real point: a non-finite one, else the largest in size."""

    edges: Floats  # of the columns, in steps
    values: Floats
    steps: Floats
    present: NDArray[np.int8]  # what each `Cell` holds


def layer_map(rows: Sequence[Series], columns: int, without_gradient: Spans) -> LayerMap:
    """Use a column for each step that was sampled, or `columns` of them where there are more.

    Where a cell has superseded points, it shows those.
    """
    sampled = np.unique(np.concatenate([np.empty(0), *(row.steps for row in rows)]))
    if len(sampled) > columns:
        # Narrower than the usual gap between samples, columns would be striped with empty ones.
        # Values that are not finite are sampled at every step, so they do not count.
        gaps = (np.diff(np.unique(row.steps[np.isfinite(row.values)])).astype(float) for row in rows)
        own_gap = max((float(np.median(own)) for own in gaps if len(own)), default=1)
        count = int(np.clip((sampled[-1] - sampled[0]) // max(own_gap, 1), 1, columns))
        edges = np.linspace(sampled[0] - 0.5, sampled[-1] + 0.5, count + 1)
    elif len(sampled):
        between = (sampled[1:] + sampled[:-1]) / 2
        edges = np.concatenate([[sampled[0] - 0.5], between, [sampled[-1] + 0.5]])
    else:
        edges = np.array([0.0, 1.0])
    shape = (len(rows), len(edges) - 1)
    found = LayerMap(edges, np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int8))
    centres = (edges[1:] + edges[:-1]) / 2
    for index, row in enumerate(rows):
        for start, end in without_gradient.get(row.name, ()):
            found.present[index, (edges[1:] > start) & (centres < end)] = Cell.NO_GRADIENT
        column = np.searchsorted(edges, row.steps) - 1
        size = np.where(np.isfinite(row.values), np.abs(row.values), np.inf)
        order = np.lexsort((-size, ~row.superseded, column))
        chosen = order[np.unique(column[order], return_index=True)[1]]
        found.values[index, column[chosen]] = row.values[chosen]
        found.steps[index, column[chosen]] = row.steps[chosen]
        found.present[index, column[chosen]] = np.where(row.superseded[chosen], Cell.SUPERSEDED, Cell.VALUE)
    return found


def series_of_layer(names: Sequence[str], layer: str) -> list[str]:
    """The series of a parameter, or of a module's parameters, among per-layer series."""
    within = [name for name in names if layer and f"/{layer}/" in f"{name}/"]
    # `0/weight` is also the end of `block/0/weight`, which is another layer.
    return [name for name in within if f"{name}/".partition("/")[2].startswith(f"{layer}/")] or within


def gradient_gaps(run: RunView) -> Spans:
    """The ranges of steps in which each trainable parameter had no gradient, by the name of its norm."""
    gaps: dict[str, list[tuple[float, float]]] = {}
    for model in run.record_steps("gradient_state"):
        states = run.records("gradient_state", model, last=_STATES_READ)
        ends = [*(state.step for state in states[1:]), np.inf]
        for state, end in zip(states, ends, strict=False):
            for path in state.data["missing"]:
                gaps.setdefault(_norm_name(state.data.get("scope"), path), []).append((state.step, end))
    return gaps


def with_absent_rows(run: RunView, names: Sequence[str], absent: Sequence[str]) -> list[str]:
    """Add the gradient norms that were never logged, each after the parameter before it in the model."""
    inserted_after: dict[str | None, list[str]] = {}
    present, unplaced = set(names), dict.fromkeys(absent)
    for model in run.record_steps("parameters") if absent else ():
        for table in run.records("parameters", model, last=1):
            before = None
            for parameter in table.data["parameters"]:
                name = _norm_name(table.data.get("scope"), parameter["path"])
                if name in present:
                    before = name
                elif name in unplaced:
                    inserted_after.setdefault(before, []).append(name)
                    del unplaced[name]
    placed = (each for name in names for each in (name, *inserted_after.get(name, ())))
    return [*inserted_after.get(None, ()), *placed, *unplaced]


def _norm_name(model_name: str | None, path: str) -> str:
    return "/".join(filter(None, ("grad_norm", model_name, path)))
