"""The mean curve of several runs, made of real points or true means, and where a run drops out of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...db.model import Floats, Ints, Series


@dataclass(frozen=True)
class Member:
    """One run's series, which may be reduced, and where each of its points lies on the x axis."""

    series: Series
    x: Floats


@dataclass(frozen=True)
class GroupCurve:
    """Parallel columns. At each x they are over the `n` members that have a finite value there."""

    x: Floats
    steps: Floats
    mean: Floats
    low: Floats
    high: Floats
    error: Floats  # the standard error of the mean; 0 for one member
    n: Floats
    averaged: bool  # each x stands for a stretch, over which each member was averaged


@dataclass(frozen=True)
class Departure:
    """A place from which a member is missing from the mean."""

    member: int
    x: float
    step: int
    broke: bool  # it is not finite from there; otherwise it ended there


def group_curve(
    members: Sequence[Member], most: int, span: tuple[float, float] = (-np.inf, np.inf), *, log: bool = False
) -> GroupCurve:
    """Use every x within `span` at which a member has a point, or about `most` stretches if there are more.

    Between two of its points a member is interpolated. Before its first and after its last it does not count.
    """
    tables = [_table(member, span) for member in members]
    pooled = np.concatenate([np.empty(0), *(table[0] for table in tables)])
    places = np.unique(pooled)
    averaged = len(places) > most or any((table[3] > 1).any() for table in tables)
    if averaged:
        positive = places[places > 0]
        low, high = max(places[0], span[0]), min(places[-1], span[1])
        edges = (
            np.geomspace(max(positive[0], low), high, most // 2)
            if log and len(positive) and high > 0
            else np.linspace(low, high, most // 2)
        )
        # The points beyond the span, which only carry the line to the edge, each keep a stretch of their own.
        places = np.unique([places[0], *places[places < low], *edges, *places[places > high]])
    stretches = [np.searchsorted(places, table[0], side="right") - 1 for table in tables]
    if averaged:
        filled, centres = _means(
            np.concatenate(stretches), pooled, np.concatenate([t[3] for t in tables]) + 1e-9
        )
    else:
        filled, centres = np.arange(len(places)), places
    values, steps = (np.full((len(tables), len(filled)), np.nan) for _ in range(2))
    for row, (own, (_, own_steps, means, counts)) in enumerate(zip(stretches, tables, strict=True)):
        if len(own):
            used, level = _means(own, means, counts)
            at = centres[np.searchsorted(filled, used)]
            values[row] = np.interp(centres, at, level, left=np.nan, right=np.nan)
            steps[row] = np.interp(centres, at, _means(own, own_steps, counts + 1e-9)[1])
    return _summarise(centres, steps, values, averaged)


def departures(members: Sequence[Member], most: int = 50) -> list[Departure]:
    """Where up to `most` of each member's non-finite stretches begin, and where it ends early."""
    end = max((np.nanmax(each.x) for each in members if not np.isnan(each.x).all()), default=np.nan)
    found = []
    for index, member in enumerate(members):
        placed = ~np.isnan(member.x)
        x, steps, bad = (
            member.x[placed],
            member.series.steps[placed],
            ~np.isfinite(member.series.values[placed]),
        )
        starts = np.flatnonzero(bad & ~np.concatenate([[False], bad[:-1]]))
        spread = np.linspace(0, len(starts) - 1, min(len(starts), most)).round().astype(int)
        found += [Departure(index, float(x[i]), int(steps[i]), True) for i in starts[spread]]
        if len(x) and not bad[-1] and x.max() < end:
            found.append(Departure(index, float(x.max()), int(steps[x.argmax()]), False))
    return found


def _table(member: Member, span: tuple[float, float]) -> Floats:
    """Rows of x, step, mean and count, by x: the points within `span`, and the nearest on each side."""
    series = member.series
    means = series.values if series.means is None else series.means
    counts = np.isfinite(series.values) if series.counts is None else series.counts
    table = np.array([member.x, series.steps, means, counts], float)[:, np.isfinite(member.x)]
    table = table[:, np.argsort(table[0], kind="stable")]
    first, last = np.searchsorted(table[0], span[0]), np.searchsorted(table[0], span[1], side="right")
    table = table[:, max(first - 1, 0) : last + 1]
    reaches = table.shape[1] and table[0, 0] <= span[1] and table[0, -1] >= span[0]
    return table if reaches else table[:, :0]


def _means(labels: Ints, values: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """The labels in use, and the weighted mean for each. NaN where it has no weight."""
    used, inverse = np.unique(labels, return_inverse=True)
    with np.errstate(all="ignore"):
        totals = np.bincount(inverse, np.where(weights > 0, values * weights, 0.0))
        return used, totals / np.bincount(inverse, weights)


def _summarise(x: Floats, steps: Floats, values: Floats, averaged: bool) -> GroupCurve:
    known = np.isfinite(values)
    n = known.sum(axis=0)
    with np.errstate(all="ignore"):
        mean = np.where(known, values, 0).sum(axis=0) / n
        squares = np.where(known, (values - mean) ** 2, 0).sum(axis=0)
        error = np.sqrt(squares / np.maximum(n - 1, 1) / n)
    finite = np.where(known, values, np.nan)
    low, high = (choose.reduce(finite, axis=0, initial=np.nan) for choose in (np.fmin, np.fmax))
    latest = np.fmax.reduce(steps, axis=0, initial=np.nan)
    return GroupCurve(x, latest, mean, low, high, error, n.astype(float), averaged)
