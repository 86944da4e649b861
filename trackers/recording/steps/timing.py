"""Makes the `time/` series from the moments at which the step changes."""

import struct
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Protocol

from ....core.names import DATA_WAIT, SAMPLES_SEEN, STEP_TIME, THROUGHPUT
from ..devices.awaited import JaxValues
from ..devices.device_time import DeviceTime, Moment

# Steps faster than this share a point, their mean, so that timing stays cheap in the tightest loop.
_WINDOW = 0.01
_HELD_FOR = 0.5  # seconds; writing points together takes less from a training step
_VOTES = 3
_MOST_SPANS = 256  # that a window keeps before it adds up those that the device has passed
_DEVICE_WAIT = 1.0  # seconds, at a flush
_FLOAT32 = struct.Struct("f")


class Emit(Protocol):
    def __call__(self, values: dict[str, float], step: int, *, time: float) -> None: ...


@dataclass(slots=True)
class _Total:
    """A sum of times, some of which are known only once the device has passed them."""

    seconds: float = 0.0
    spans: list[tuple[Moment, Moment]] = field(default_factory=list)

    def is_known(self, device: DeviceTime) -> bool:
        while self.spans and (seconds := device.between(*self.spans[0])) is not None:
            self.seconds += seconds
            del self.spans[0]
        return not self.spans


@dataclass(slots=True)
class _Window:
    """One that is closed. With no `steps`, it reports only the samples seen."""

    step: int
    time: float
    seen: dict[str, float]
    steps: int = 0
    samples: int = 0
    length: _Total = field(default_factory=_Total)
    paused: _Total = field(default_factory=_Total)
    wait: _Total | None = None

    def values(self, device: DeviceTime) -> dict[str, float] | None:
        """Its points, or None while the device is still working on it."""
        if not all(total.is_known(device) for total in (self.length, self.paused, self.wait) if total):
            return None
        values = {}
        if self.steps and (seconds := self.length.seconds - self.paused.seconds) > 0:
            values[STEP_TIME] = _rounded(seconds / self.steps)
            if self.wait:
                values[DATA_WAIT] = _rounded(self.wait.seconds / self.steps)
            if self.samples:
                values[THROUGHPUT] = _rounded(self.samples / seconds)
        return values | self.seen


class StepTimer:
    """Times *windows* of one or more steps. A window ends at a *boundary*: a count of steps done."""

    def __init__(self, emit: Emit) -> None:
        self.device = DeviceTime()
        self.samples_seen = 0
        self.pauses = 0
        self._due = 0.0  # until then, a step only sets `_latest`
        self._latest: tuple[int, int, float, JaxValues | None] | None = None  # a `_mark` that was skipped
        self._emit = emit
        self._held: deque[_Window] = deque()
        self._emitted_at = 0.0
        self._from: tuple[int, Moment] | None = None  # the open window's boundary and start
        self._paused, self._wait = _Total(), _Total()
        self._load_began: Moment | None = None
        self._timed_input = False
        self._reported_samples = 0
        self._window_samples = 0
        self._last_load = (0.0, 0.0, 0)  # its end, its length and its samples
        self._assigned_at = 0.0
        self._loads_first = 0
        self._first = False
        self._seen_when_assigned: tuple[object, int] = (None, 0)  # a `_latest`, and the samples up to it

    def load_begins(self, now: float) -> None:
        self._load_began = self.device.moment(now) if self.device.is_ahead and not self.pauses else None

    def loaded(self, seconds: float | None, samples: int | None, now: float) -> None:
        if self.pauses:
            return  # a validation set's batches are no training samples
        if seconds is not None:
            self._timed_input = True
            began, self._load_began = self._load_began, None
            if began is None:
                self._wait.seconds += seconds
            else:
                self._add_span(self._wait, began, self.device.moment(now))
        self.samples_seen += samples or 0
        self._window_samples += samples or 0
        self._last_load = (now, seconds or 0.0, samples or 0)

    def paused(self, began: Moment, ended: float) -> None:
        self._mark_latest()  # the steps before the pause
        if self._from:
            start = began if began.host >= self._from[1].host else self._from[1]
            self._add_span(self._paused, start, self.device.moment(ended))

    def restore(self, samples_seen: int) -> None:
        self.samples_seen = samples_seen + self._window_samples * (self._from is None)
        self._reported_samples = samples_seen

    def begin(self, step: int, now: float) -> None:
        """Call this at the attempt's first value. That step is not timed, since it is mostly start-up."""
        self._assigned_at, self._first = now, True
        self._mark(step, step + 1, self.device.moment(now))

    def advanced(self, step: int, now: float) -> None:
        """The first value of a new step has come, so that step's input and most of its work are done."""
        self._first = False
        if now >= self._due:
            self._mark(step, step + 1, self.device.moment(now))
        else:
            self._latest = (step, step + 1, now, self.device.latest_values)

    def assigned(self, old: int, new: int, now: float) -> None:
        """The loop has set the step at the top of an iteration."""
        end, seconds, samples = self._last_load
        # In `for batch in batches: run.step = ...` the batch just fetched belongs to the step that begins.
        # Such a loop shows by a shorter gap after the fetch than before it. The last few steps vote on that.
        vote = 1 if now - end < end - seconds - self._assigned_at else -1
        self._loads_first = max(-_VOTES, min(self._loads_first + vote, _VOTES))
        early = samples if self._loads_first > 0 and end > self._assigned_at else 0
        self._assigned_at = now
        if self._first or new < old:
            self._first = False
            self._open(new, self.device.moment(now))
        elif now >= self._due:
            self._mark(old, new, self.device.moment(now), early)
        else:
            self._latest = (old, new, now, self.device.latest_values)
            self._seen_when_assigned = (self._latest, self.samples_seen - early)

    def renumbered(self, step: int, now: float) -> None:
        """The step that has just been done turns out to have another number."""
        self._mark_latest()
        self._open(step + 1, self.device.moment(now))

    def flush(self, step: int, now: float) -> None:
        """Report the steps and samples that no point covers yet."""
        self._mark_latest()
        if remaining := self._samples(0):
            self._held.append(_Window(step, now, remaining))
        deadline = time.monotonic() + _DEVICE_WAIT
        while not self._release(now) and time.monotonic() < deadline:
            time.sleep(0.001)
        for window in self._held:  # their times may still come, and must not hold back the count
            if window.seen:
                self._emit(window.seen, window.step, time=window.time)
            window.seen = {}

    def _mark(self, step: int, boundary: int, end: Moment, early_samples: int = 0) -> None:
        """Close the window, with its points at `step`, and open the next."""
        if self._from is not None:
            steps = boundary - self._from[0]
            if steps == 0 or self.pauses:
                return
            if steps > 0:
                seen, length = self._samples(early_samples), _Total(0.0, [(self._from[1], end)])
                wait = self._wait if self._timed_input else None
                self._held.append(
                    _Window(step, end.host, seen, steps, self._window_samples, length, self._paused, wait)
                )
        elif first := self._samples(0):
            self._held.append(_Window(step, end.host, first))
        if end.host - self._emitted_at > _HELD_FOR:
            self._release(end.host)
        self._open(boundary, end)

    def _mark_latest(self) -> None:
        if (latest := self._latest) and (end := self.device.past(*latest[2:])):
            assigned, seen = self._seen_when_assigned
            self._mark(*latest[:2], end, self.samples_seen - seen if assigned is latest else 0)

    def _open(self, boundary: int, start: Moment) -> None:
        self._from, self._due, self._latest = (boundary, start), start.host + _WINDOW, None
        self._paused, self._wait = _Total(), _Total()
        self._window_samples = 0

    def _add_span(self, total: _Total, start: Moment, end: Moment) -> None:
        total.spans.append((start, end))
        if len(total.spans) > _MOST_SPANS:
            total.is_known(self.device)

    def _release(self, now: float) -> bool:
        """Write the windows that the device has passed, and return whether that was all."""
        self._emitted_at = now
        while self._held and (values := self._held[0].values(self.device)) is not None:
            window = self._held.popleft()
            if values:
                self._emit(values, window.step, time=window.time)
        return not self._held

    def _samples(self, early: int) -> dict[str, float]:
        seen = self.samples_seen - early
        if seen == self._reported_samples:
            return {}
        self._reported_samples = seen
        return {SAMPLES_SEEN: seen}


def _rounded(value: float) -> float:
    """float32 is finer than any clock, and takes half the space."""
    return float(_FLOAT32.unpack(_FLOAT32.pack(min(value, 1e38)))[0])
