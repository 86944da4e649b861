"""A run against the clock: elapsed time, time to a target, and where a step's time goes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .db.model import Attempt, Floats, Ints

if TYPE_CHECKING:
    from .run_view import RunView


@dataclass(frozen=True)
class Arrival:
    """When a metric first reached a target."""

    step: int
    seconds: float


@dataclass(frozen=True)
class TimeSplit:
    """Mean seconds a step."""

    step: float
    input_wait: float | None  # None unless the loop uses `run.batches` or `run.loading`
    steps: int  # that these are the means of: where any wait was timed, only those whose wait was
    all_steps: int


def elapsed(attempts: Sequence[Attempt], times: Floats) -> Floats:
    """Seconds of running at each of `times`. The wait between one attempt and the next does not count."""
    starts = np.array([attempt.started for attempt in attempts])
    ends = np.array([np.inf if attempt.ended is None else attempt.ended for attempt in attempts[:-1]])
    idle = np.concatenate([[0], np.cumsum(np.maximum(starts[1:] - ends, 0))])
    seconds: Floats = times - starts[0] - idle[np.searchsorted(starts[1:], times, side="right")]
    return seconds


def values_at(run: RunView, name: str, steps: Ints) -> Floats:
    """A series at other steps, for use as an x axis: interpolated between its points, NaN outside them."""
    series = run.series(name)
    finite = np.isfinite(series.values)
    if not finite.any():
        return np.full(len(steps), np.nan)
    return np.interp(steps, series.steps[finite], series.values[finite], left=np.nan, right=np.nan)


def time_to_reach(run: RunView, name: str, target: float, goal: str) -> Arrival | None:
    """The first finite point that is at least as good as `target`, or None."""
    series = run.series(name)
    good = series.values >= target if goal == "max" else series.values <= target
    hits = np.flatnonzero(good & np.isfinite(series.values))[:1]
    if not len(hits):
        return None
    return Arrival(int(series.steps[hits[0]]), float(elapsed(run.attempts(), series.times[hits])[0]))


def mean(run: RunView, name: str) -> float | None:
    """The mean of a series' finite values, exact at any length. None if it has none."""
    if name not in run.names():
        return None
    series = run.series(name, max_points=100)
    values = series.values if series.means is None else series.means
    weights = np.isfinite(values) * (1 if series.counts is None else series.counts)
    return float(np.average(values[weights > 0], weights=weights[weights > 0])) if weights.any() else None


def time_split(run: RunView) -> TimeSplit | None:
    """None if no step was timed."""
    names = run.names()
    if "time/step" not in names:
        return None
    series = run.series("time/step")
    # Quick steps share a point and a slow one has its own, so each point counts for the steps it covers.
    # An attempt may start at any step, so its first point counts once.
    attempt = np.searchsorted([each.started for each in run.attempts()], series.times, side="right")
    gaps = np.diff(series.steps, prepend=series.steps[:1]) * (np.diff(attempt, prepend=attempt[:1]) == 0)
    covered = np.maximum(gaps, 1) * np.isfinite(series.values)
    waits = np.full(len(series), np.nan)
    if "time/data_wait" in names and len(waited := run.series("time/data_wait")):
        nearest = np.minimum(np.searchsorted(waited.steps, series.steps), len(waited) - 1)
        waits = np.where(waited.steps[nearest] == series.steps, waited.values[nearest], np.nan)
    timed = np.isfinite(waits) & (covered > 0)
    used = timed if timed.any() else covered > 0
    if not used.any() or not (step := float(np.average(series.values[used], weights=covered[used]))):
        return None
    wait = float(np.average(waits[used], weights=covered[used])) if timed.any() else None
    return TimeSplit(step, wait, int(covered[used].sum()), int(covered.sum()))
