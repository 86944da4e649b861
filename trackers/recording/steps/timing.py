"""Makes the `time/` series from the moments at which the step changes."""

import struct
from typing import Protocol

from ....core.names import DATA_WAIT, SAMPLES_SEEN, STEP_TIME, THROUGHPUT

# Steps faster than this share a point, their mean, so that timing stays cheap in the tightest loop.
_WINDOW = 0.01
_HELD_FOR = 0.5  # seconds; writing points together takes less from a training step
_VOTES = 3
_FLOAT32 = struct.Struct("f")


class Emit(Protocol):
    def __call__(self, values: dict[str, float], step: int, *, time: float) -> None: ...


class StepTimer:
    """Times *windows* of one or more steps. A window ends at a *boundary*: a count of steps done."""

    def __init__(self, emit: Emit) -> None:
        self._due = 0.0  # until then, a step only sets `_latest`
        self._latest: tuple[int, int, float] | None = None  # arguments of a `_mark` that was skipped
        self.samples_seen = 0
        self.pauses = 0
        self._emit = emit
        self._held: list[tuple[dict[str, float], int, float]] = []
        self._emitted_at = 0.0
        self._from: tuple[int, float] | None = None  # the open window's boundary and time
        self._paused = self._wait = 0.0
        self._timed_input = False
        self._reported_samples = 0
        self._window_samples = 0
        self._last_load = (0.0, 0.0, 0)  # its end, its length and its samples
        self._assigned_at = 0.0
        self._loads_first = 0
        self._first = False
        self._seen_when_assigned: tuple[object, int] = (None, 0)  # a `_latest`, and the samples up to it

    def loaded(self, seconds: float | None, samples: int | None, now: float) -> None:
        if self.pauses:
            return  # a validation set's batches are no training samples
        if seconds is not None:
            self._timed_input = True
            self._wait += seconds
        self.samples_seen += samples or 0
        self._window_samples += samples or 0
        self._last_load = (now, seconds or 0.0, samples or 0)

    def paused(self, began: float, ended: float) -> None:
        self._mark_latest()  # the steps before the pause
        if self._from:
            self._paused += ended - max(began, self._from[1])

    def restore(self, samples_seen: int) -> None:
        self.samples_seen = samples_seen + self._window_samples * (self._from is None)
        self._reported_samples = samples_seen

    def begin(self, step: int, now: float) -> None:
        """Call this at the attempt's first value. That step is not timed, since it is mostly start-up."""
        self._assigned_at, self._first = now, True
        self._mark(step, step + 1, now)

    def advanced(self, step: int, now: float) -> None:
        """The first value of a new step has come, so that step's input and most of its work are done."""
        self._first = False
        if now >= self._due:
            self._mark(step, step + 1, now)
        else:
            self._latest = (step, step + 1, now)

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
            self._open(new, now)
        elif now >= self._due:
            self._mark(old, new, now, early)
        else:
            self._latest = (old, new, now)
            self._seen_when_assigned = (self._latest, self.samples_seen - early)

    def renumbered(self, step: int, now: float) -> None:
        """The step that has just been done turns out to have another number."""
        self._mark_latest()
        self._open(step + 1, now)

    def _mark(self, step: int, boundary: int, now: float, early_samples: int = 0) -> None:
        """Close the window, with its points at `step`, and open the next."""
        if self._from is not None:
            steps, seconds = boundary - self._from[0], now - self._from[1] - self._paused
            if steps == 0 or self.pauses:
                return
            if steps > 0 and seconds > 0:
                values = {STEP_TIME: _rounded(seconds / steps)}
                if self._timed_input:
                    values[DATA_WAIT] = _rounded(self._wait / steps)
                if self._window_samples:
                    values[THROUGHPUT] = _rounded(self._window_samples / seconds)
                self._held.append((values | self._samples(early_samples), step, now))
        elif first := self._samples(0):
            self._held.append((first, step, now))
        if now - self._emitted_at > _HELD_FOR:
            self._release(now)
        self._open(boundary, now)

    def _mark_latest(self) -> None:
        if latest := self._latest:
            assigned, seen = self._seen_when_assigned
            self._mark(*latest, self.samples_seen - seen if assigned is latest else 0)

    def _open(self, boundary: int, now: float) -> None:
        self._from, self._due, self._latest = (boundary, now), now + _WINDOW, None
        self._paused = self._wait = 0.0
        self._window_samples = 0

    def flush(self, step: int, now: float) -> None:
        """Report the steps and samples that no point covers yet."""
        self._mark_latest()
        if remaining := self._samples(0):
            self._held.append((remaining, step, now))
        self._release(now)

    def _release(self, now: float) -> None:
        held, self._held, self._emitted_at = self._held, [], now
        for values, step, time in held:
            self._emit(values, step, time=time)

    def _samples(self, early: int) -> dict[str, float]:
        seen = self.samples_seen - early
        if seen == self._reported_samples:
            return {}
        self._reported_samples = seen
        return {SAMPLES_SEEN: seen}


def _rounded(value: float) -> float:
    """float32 is finer than any clock, and takes half the space."""
    return float(_FLOAT32.unpack(_FLOAT32.pack(min(value, 1e38)))[0])
