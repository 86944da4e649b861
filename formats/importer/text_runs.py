"""Bring a run up to date with a text log.

Text logs are rewritten as often as they are appended to, so the whole file is read each time, and compared
with the points that are stored. A file that no longer begins with them holds another run.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...db.model import Floats, Series
from ...db.store import Store
from ..points import as_seconds, make_points
from ..text.model import TextRun, TextSeries
from .destination import Destination, Target


@dataclass(frozen=True)
class TextLog:
    """One run's share of one file."""

    run: TextRun
    path: Path
    modified: float
    open_ended: bool  # the last line has no line end, so its last number may be cut short

    @property
    def member(self) -> str:
        return self.run.member or self.path.name

    def part(self, series: TextSeries) -> str:
        return f"text:{self.member}:{series.origin.scope or ''}"

    def times(self, series: TextSeries) -> Floats:
        """Without times of its own, a log is taken to have ended when its file was last written."""
        if series.times is not None:
            return series.times
        if series.elapsed is None:
            return np.full(len(series.steps), self.modified)
        return as_seconds(self.modified - series.elapsed.max() + series.elapsed)

    @property
    def started(self) -> float:
        return min(float(self.times(series).min()) for series in self.run.series)


@dataclass
class Difference:
    """For each series of the log, by position: how many of its points the run has."""

    stored: dict[int, int] = field(default_factory=dict)
    cut_short: set[int] = field(default_factory=set)  # the last of those was read from half a line

    def is_empty(self, log: TextLog) -> bool:
        sizes = (len(series.steps) for series in log.run.series)
        return not self.cut_short and all(self.stored.get(at, 0) >= size for at, size in enumerate(sizes))


def compare(store: Store, target: Target, log: TextLog) -> Difference | None:
    """What the log adds to the run. None unless it is the run's own log, longer or shorter."""
    progress = target.progress()
    difference = Difference()
    was_open = progress.files.get(log.member, {}).get("open_ended", False)
    for position, series in enumerate(log.run.series):
        name = progress.names.get(log.part(series), {}).get(series.tag)
        stored = store.series(target.run.id, name) if name else None
        if stored is None:
            continue
        difference.stored[position] = len(stored)
        mismatches = _mismatches(stored, series)
        if was_open and mismatches == [len(stored) - 1] and _ends_alone(stored, series):
            difference.cut_short.add(position)
        elif mismatches:
            return None
    return difference if difference.stored or log.member not in progress.files else None


def append(destination: Destination, log: TextLog, difference: Difference, *, beside_events: bool) -> None:
    progress = destination.progress
    # Only a new attempt can supersede a point.
    if destination.is_empty or difference.cut_short:
        destination.begin_attempt(log.started)
    attempt = len(progress.attempts) - 1
    series = list(log.run.series)
    if beside_events:  # columns that the event files hold as well go into a section named after the file
        series = [replace(each, origin=replace(each.origin, label=log.path.name)) for each in series]
    for positions in _groups(series, difference):
        first, group = series[positions[0]], [series[at] for at in positions]
        starts = [difference.stored.get(at, 0) - (at in difference.cut_short) for at in positions]
        new = [
            (each.steps[at:], log.times(each)[at:], each.values[at:])
            for each, at in zip(group, starts, strict=True)
        ]
        numbers = np.repeat(np.arange(len(new)), [len(steps) for steps, _, _ in new])
        points = make_points(
            [each.tag for each in group], numbers, *map(np.concatenate, zip(*new, strict=True))
        )
        in_epochs = {each.tag for each in group if each.in_epochs}.__contains__
        supersede = positions[0] in difference.cut_short
        destination.add_points(attempt, log.part(first), points, first.origin, in_epochs, supersede=supersede)
    destination.configure(log.run.config)
    progress.files[log.member] = {"open_ended": log.open_ended}


def _groups(series: list[TextSeries], difference: Difference) -> list[list[int]]:
    """Series of one origin are named together, since `val_accuracy` tells what `accuracy` is."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for position, each in enumerate(series):
        if position in difference.cut_short or difference.stored.get(position, 0) < len(each.steps):
            groups.setdefault((each.origin, position in difference.cut_short), []).append(position)
    return list(groups.values())


def _mismatches(stored: Series, series: TextSeries) -> list[int]:
    count = min(len(stored), len(series.steps))
    order = np.argsort(series.steps[:count], kind="stable")  # as the store returns them
    steps, values = series.steps[order], series.values[order]
    same = (stored.values[:count] == values) | (np.isnan(stored.values[:count]) & np.isnan(values))
    return list(np.flatnonzero(~same | (stored.steps[:count] != steps))[:2].tolist())


def _ends_alone(stored: Series, series: TextSeries) -> bool:
    """Whether superseding from the step of the last stored point replaces that point and no other."""
    last = stored.steps[-1]
    return bool(series.steps[len(stored) - 1] == last and (stored.steps == last).sum() == 1)
