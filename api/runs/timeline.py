"""A run against the clock: elapsed time, time to a target, and where a step's time goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.names import DATA_WAIT, STEP_TIME
from ...db.model import Attempt, Floats, Ints, Series
from .run_view import RunView

_WINDOW_POINTS = 100_000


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


def windows(run: RunView, name: str, *, superseded: bool = False) -> Iterator[Series]:
    """Every point of a series, a range of steps at a time, so that a long one is never in memory whole."""
    outline = run.series(name, max_points=1000)
    ends: list[int] = []
    if outline.counts is not None:
        full = np.diff(np.cumsum(outline.counts) // _WINDOW_POINTS, prepend=0) > 0
        ends = np.unique(outline.steps[full]).tolist()
    for start, end in zip([None, *(end + 1 for end in ends)], [*ends, None], strict=True):
        if len(window := run.series(name, superseded=superseded, steps=(start, end))):
            yield window


def values_at(run: RunView, name: str, steps: Ints) -> Floats:
    """A series at other steps, for use as an x axis: interpolated between its points, NaN outside them."""
    found = np.full(len(steps), np.nan)
    known = np.empty((2, 0))
    for window in windows(run, name):
        finite = np.isfinite(window.values)
        known = np.hstack([known[:, -1:], [window.steps[finite], window.values[finite]]])
        if known.size:
            within = (steps >= known[0, 0]) & (steps <= known[0, -1])
            found[within] = np.interp(steps[within], known[0], known[1])
    return found


def time_to_reach(run: RunView, name: str, target: float, goal: str) -> Arrival | None:
    """The first finite point that is at least as good as `target`, or None."""
    for window in windows(run, name):
        good = window.values >= target if goal == "max" else window.values <= target
        if len(hits := np.flatnonzero(good & np.isfinite(window.values))[:1]):
            return Arrival(int(window.steps[hits[0]]), float(elapsed(run.attempts(), window.times[hits])[0]))
    return None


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
    if STEP_TIME not in names:
        return None
    starts = [each.started for each in run.attempts()[1:]]
    before = np.array([[0], [-1]])  # the step and the attempt of the point before a window
    steps = seconds = timed_steps = timed_seconds = waited = 0.0
    for window in windows(run, STEP_TIME):
        # Quick steps share a point and a slow one has its own, so each point counts for the steps it covers.
        # An attempt may start at any step, so its first point counts once.
        places = np.hstack([before, [window.steps, np.searchsorted(starts, window.times, side="right")]])
        before, (gaps, restarts) = places[:, -1:], np.diff(places)
        finite = np.isfinite(window.values)
        covered, values = np.maximum(gaps * (restarts == 0), 1) * finite, np.where(finite, window.values, 0)
        steps, seconds = steps + covered.sum(), seconds + covered @ values
        span = (window.steps[0], window.steps[-1])
        if DATA_WAIT in names and len(waits := run.series(DATA_WAIT, steps=span)):
            own = np.minimum(np.searchsorted(waits.steps, window.steps), len(waits) - 1)
            timed = (waits.steps[own] == window.steps) & np.isfinite(waits.values[own])
            timed_steps += covered[timed].sum()
            timed_seconds += covered[timed] @ values[timed]
            waited += covered[timed] @ waits.values[own][timed]
    if timed_seconds:
        means = float(timed_seconds / timed_steps), float(waited / timed_steps)
        return TimeSplit(*means, int(timed_steps), int(steps))
    return TimeSplit(float(seconds / steps), None, int(steps), int(steps)) if seconds else None
