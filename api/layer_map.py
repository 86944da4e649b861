"""Many series of one run on a common grid of steps, for a layer-by-step heat map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .db.model import Floats

if TYPE_CHECKING:
    from .run_view import RunView


@dataclass(frozen=True)
class LayerMap:
    """A row for each series. A cell holds a real point: a non-finite one, else the largest in size."""

    edges: Floats  # of the columns, in steps
    values: Floats
    steps: Floats
    present: NDArray[np.bool_]


def layer_map(
    run: RunView, names: Sequence[str], steps: tuple[float | None, float | None], columns: int
) -> LayerMap:
    """Use a column for each step that was sampled, or `columns` of them where there are more."""
    rows = [run.series(name, max_points=4 * columns, steps=steps) for name in names]
    sampled = np.unique(np.concatenate([np.empty(0), *(row.steps for row in rows)]))
    if len(sampled) > columns:
        # Narrower than the usual gap between samples, columns would be striped with empty ones.
        own_gap = max((float(np.median(np.diff(row.steps))) for row in rows if len(row) > 1), default=1)
        count = int(np.clip((sampled[-1] - sampled[0]) // max(own_gap, 1), 1, columns))
        edges = np.linspace(sampled[0] - 0.5, sampled[-1] + 0.5, count + 1)
    elif len(sampled):
        between = (sampled[1:] + sampled[:-1]) / 2
        edges = np.concatenate([[sampled[0] - 0.5], between, [sampled[-1] + 0.5]])
    else:
        edges = np.array([0.0, 1.0])
    shape = (len(rows), len(edges) - 1)
    found = LayerMap(edges, np.zeros(shape), np.zeros(shape), np.zeros(shape, bool))
    for index, row in enumerate(rows):
        column = np.searchsorted(edges, row.steps) - 1
        size = np.where(np.isfinite(row.values), np.abs(row.values), np.inf)
        order = np.lexsort((-size, column))
        chosen = order[np.unique(column[order], return_index=True)[1]]
        found.values[index, column[chosen]] = row.values[chosen]
        found.steps[index, column[chosen]] = row.steps[chosen]
        found.present[index, column[chosen]] = True
    return found
