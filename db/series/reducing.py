"""Reduces a series to a few real points, so that spikes and non-finite values stay visible."""

import numpy as np
from numpy.typing import NDArray

from ..model import Floats, Ints
from .codec import Columns

MIN_POINTS = 7  # the two ends, the two extremes, NaN and both infinities
OUTLINE_STRETCH = 512

# A point that also stands for those dropped before it: `count` finite values with that `mean`.
WEIGHTED = np.dtype([("step", "<i8"), ("time", "<f8"), ("value", "<f8"), ("mean", "<f8"), ("count", "<i8")])
Weighted = NDArray[np.void]


def weigh(columns: Columns) -> Weighted:
    """Have every point stand for itself."""
    points = np.empty(len(columns), WEIGHTED)
    points["step"], points["time"] = columns.steps, columns.times
    points["value"] = points["mean"] = columns.values
    points["count"] = np.isfinite(columns.values)
    return points


def outline(columns: Columns) -> Weighted:
    """A chunk's ends, and the extremes of each stretch. This is `reduce`, made cheap for the usual chunk."""
    values = columns.values
    starts = range(0, len(values), OUTLINE_STRETCH)
    if not np.isfinite(values).all():
        return reduce(weigh(columns), MIN_POINTS + 2 * len(starts))[1]
    kept = {0, len(values) - 1}
    for start in starts:
        stretch = values[start : start + OUTLINE_STRETCH]
        kept.update((start + int(stretch.argmin()), start + int(stretch.argmax())))
    keep = np.array([-1, *sorted(kept)])
    points, spans = weigh(columns[keep[1:]]), keep[:-1] + 1
    points["count"] = counts = keep[1:] - keep[:-1]
    with np.errstate(all="ignore"):
        points["mean"] = np.add.reduceat(values, spans) / counts
    return points


def reduce(points: Weighted, max_points: int) -> tuple[Ints, Weighted]:
    """Keep the ends, the non-finite values, and the lowest and highest point of equal buckets.

    Returns the indices of the points kept, and those points with their new weights.
    """
    if len(points) <= max_points:
        return np.arange(len(points)), points
    values, counts = np.ascontiguousarray(points["value"]), np.ascontiguousarray(points["count"])
    finite = np.isfinite(values)
    marks = _non_finite_marks(values, finite, max(3, max_points // 2 - 2))
    buckets = (max_points - 2 - len(marks)) // 2
    # Buckets hold equal numbers of original points, also where the input is itself partly reduced.
    covered = np.cumsum(np.maximum(counts, 1))
    starts = np.unique(np.searchsorted(covered, np.arange(buckets) * covered[-1] / buckets, side="right"))
    comparable = np.where(finite, values, np.nan) if len(marks) else values
    extremes = [_extreme_indices(comparable, starts, choose) for choose in (np.fmin, np.fmax)]
    keep = np.unique(np.concatenate([[0, len(points) - 1], marks, *extremes]))

    kept = points[keep]
    spans = np.concatenate([[0], keep[:-1] + 1])
    kept["count"] = np.add.reduceat(counts, spans)
    with np.errstate(all="ignore"):
        totals = np.add.reduceat(np.where(counts > 0, points["mean"] * counts, 0.0), spans)
        kept["mean"] = totals / kept["count"]
    return keep, kept


def _extreme_indices(values: Floats, starts: Ints, choose: np.ufunc) -> Ints:
    """The first index at which each bucket takes its extreme. A bucket of NaNs has none."""
    lengths = np.diff(starts, append=len(values))
    hits = np.flatnonzero(values == np.repeat(choose.reduceat(values, starts), lengths))
    first = np.searchsorted(hits, starts)
    return hits[first[first < len(hits)]]


def _non_finite_marks(values: Floats, finite: NDArray[np.bool_], budget: int) -> Ints:
    """All non-finite points if they fit. Else where each stretch begins, the first of each kind for sure."""
    where = np.flatnonzero(~finite)
    if len(where) <= budget:
        return where
    kinds = np.nan_to_num(np.sign(values[where]))
    firsts = where[np.unique(kinds, return_index=True)[1]]
    beginnings = where[(np.diff(where, prepend=-2) > 1) | (np.diff(kinds, prepend=2) != 0)]
    for candidates in (beginnings, where):
        spread = np.linspace(0, len(candidates) - 1, min(len(candidates), budget - len(firsts)))
        firsts = np.union1d(firsts, candidates[spread.astype(np.int64)])
    return firsts
