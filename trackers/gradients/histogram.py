"""Histograms of weights and gradients, from a bounded and repeatable sample of their values."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

BINS = 32
HISTOGRAM_VALUES = 8192
_SHARES = np.linspace(0.0, 1.0, BINS + 1)


def stride(count: int, limit: int = HISTOGRAM_VALUES) -> int:
    """The step between flat indices that keeps at most `limit` of `count` values.

    It shares no factor with `count`, so the sample visits every column of a matrix, not the same few.
    """
    step = max(1, -(-count // limit))
    while step > 1 and math.gcd(step, count) != 1:
        step += 1
    return step


def histogram(values: ArrayLike, count: int | None = None) -> dict[str, Any]:
    """Bin `values`, which were drawn from a tensor of `count` elements, as a record's data."""
    flat = np.asarray(values).ravel()
    finite = np.sort(flat[np.isfinite(flat)]).astype(np.float64)
    low, high = (float(finite[0]), float(finite[-1])) if finite.size else (0.0, 0.0)
    # Weighing the ends, where subtracting them could overflow.
    edges = low * _SHARES[::-1] + high * _SHARES
    if (edges[1:] <= edges[:-1]).any():
        margin = abs(high) * 1e-3 or 1e-3
        edges = np.array([low - margin, high + margin])
    below = finite.searchsorted(edges)
    below[-1] = finite.size  # the last bin includes its upper edge
    return {
        "edges": edges.tolist(),
        "counts": (below[1:] - below[:-1]).tolist(),
        "nonfinite": flat.size - finite.size,
        "elements": flat.size if count is None else count,
    }
