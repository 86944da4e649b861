"""Build and cut `Points`."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..db.model import Floats, Ints, Points, Stepping

_LATEST_TIME = 1e11  # the year 5138


def make_points(
    names: Sequence[str], series: ArrayLike, steps: ArrayLike, times: ArrayLike, values: ArrayLike
) -> Points:
    """Build `Points` with automatic steps, so that a rewind supersedes them."""
    steps = np.asarray(steps, np.int64)
    return Points(
        names=names,
        series=np.asarray(series, np.int64),
        steps=steps,
        times=np.asarray(times, np.float64),
        values=np.asarray(values, np.float64),
        stepping=np.full(len(steps), Stepping.AUTOMATIC, np.uint8),
    )


def select(points: Points, which: NDArray[np.bool_] | NDArray[np.int64] | slice) -> Points:
    """Some of the points, naming only the series that are left."""
    series = points.series[which]
    present = np.bincount(series, minlength=len(points.names)) > 0
    return Points(
        names=[name for name, kept in zip(points.names, present, strict=True) if kept],
        series=(np.cumsum(present) - 1)[series],
        steps=points.steps[which],
        times=points.times[which],
        values=points.values[which],
        stepping=points.stepping[which],
    )


def positions_by_key(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, with its positions in order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def as_seconds(times: ArrayLike) -> Floats:
    """Wall times as seconds since the epoch. Some writers count milliseconds; nonsense becomes 0."""
    with np.errstate(invalid="ignore"):
        given = np.asarray(times, np.float64)
        seconds = np.where(given > _LATEST_TIME, given / 1000, given)
        return np.where((seconds >= 0) & (seconds <= _LATEST_TIME), seconds, 0.0)
