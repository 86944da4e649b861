"""Series that grow without end, held in a fixed amount of memory."""

from collections.abc import Callable

import numpy as np

from ...analysis.findings.curve import Curve, Floats, Ints
from ...analysis.findings.roles import role_of
from ...db.model import Series
from ...db.series import reducing

_HEAD, _MIDDLE, _TAIL = 256, 768, 1024  # points
_SLACK = 1024
_LAYER_POINTS = 40_000
_FIRST_SAMPLES, _LAST_SAMPLES = 2, 8


class BoundedSeries:
    """One series: its beginning and its end whole, and between them the extremes with their means."""

    def __init__(self, name: str, earlier: Callable[[str], Series | None] | None, started: float) -> None:
        self._curve = Curve.of(name, (), (), ())
        self._new: list[Curve] = []
        # What a resumed run's new points are compared with.
        compared = role_of(name) in ("loss", "held-out loss", "part", "stand-in") or name.endswith("/total")
        self._earlier = earlier if compared else None
        self._started = started
        self._waiting = 0

    def add(self, steps: Ints, values: Floats, times: Floats) -> None:
        self._new.append(Curve.of(self._curve.name, steps, values, times))
        self._waiting += len(steps)
        if self._waiting > 8 * _SLACK or len(self._new) > 64:
            self.curve()

    def curve(self) -> Curve:
        if not self._new:
            return self._curve
        read, self._earlier = self._earlier, None
        if read is not None and (old := read(self._curve.name)) is not None:
            before = Curve.of(old.name, old.steps, old.values, old.times, old.means, old.counts)
            self._curve = before[(before.times < self._started) & (before.steps < self._new[0].steps[0])]
        curve = self._curve.followed_by(*self._new)
        self._new, self._waiting = [], 0
        if (curve.steps[1:] < curve.steps[:-1]).any():
            curve = curve[np.argsort(curve.steps, kind="stable")]
        if len(curve) > _HEAD + _MIDDLE + _TAIL + _SLACK + 4 * _SLACK * (curve.total == len(curve)):
            curve = curve[:_HEAD].followed_by(_reduced(curve[_HEAD:-_TAIL]), curve[-_TAIL:])
        self._curve = curve
        return curve


class LayerSamples:
    """The series of every parameter in three shared columns, so that thousands cost no Python loop."""

    def __init__(self) -> None:
        self._parts: list[tuple[Ints, Ints, Floats]] = []
        self._points = 0
        self._limit = _LAYER_POINTS

    def add(self, numbers: Ints, steps: Ints, values: Floats) -> None:
        self._parts.append((numbers, steps, values))
        self._points += len(numbers)
        if self._points > self._limit:
            self._thin()

    def curve(self, name: str, number: int) -> Curve:
        numbers, steps, values = self._joined()
        own = np.flatnonzero(numbers == number)
        return Curve.of(name, steps[own], values[own], np.zeros(len(own)))

    def _joined(self) -> tuple[Ints, Ints, Floats]:
        if len(self._parts) != 1:
            none = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
            numbers, steps, values = map(np.concatenate, zip(none, *self._parts, strict=True))
            self._parts = [(numbers, steps, values)]
        return self._parts[0]

    def _thin(self) -> None:
        """Keep each series' first and last samples, and every second one between them."""
        numbers, steps, values = self._joined()
        order, counts = np.argsort(numbers.astype(np.uint16), kind="stable"), np.bincount(numbers)
        rank = np.empty(len(numbers), np.int64)
        rank[order] = np.arange(len(numbers)) - np.repeat(counts.cumsum() - counts, counts)
        keep = (rank < _FIRST_SAMPLES) | (rank >= counts[numbers] - _LAST_SAMPLES) | (rank % 2 == 1)
        self._parts, self._points = [(numbers[keep], steps[keep], values[keep])], int(keep.sum())
        self._limit = max(_LAYER_POINTS, 3 * (_FIRST_SAMPLES + _LAST_SAMPLES) * int(np.count_nonzero(counts)))


def _reduced(curve: Curve) -> Curve:
    points = np.empty(len(curve), reducing.WEIGHTED)
    points["step"], points["time"], points["value"] = curve.steps, curve.times, curve.values
    points["mean"], points["count"] = curve.means, curve.counts * np.isfinite(curve.means)
    kept = reducing.reduce(points, _MIDDLE)[1]
    return Curve.of(curve.name, kept["step"], kept["value"], kept["time"], kept["mean"], kept["count"])
