"""Decides which steps are samples, and holds their rows until Python takes them."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from ...db.model import Floats
from ..gradients.schedule import Due, Schedule
from .clock import Clock, Moment
from .layout import KINDS, Kind, Layout
from .ring import Place, Ring, eagerly, state_variable

# For each kind of row: the numbers that its ring may hold, and the fewest and most rows.
_RING_SIZES = {"step": (2**19, 512, 4096), "sample": (2**17, 64, 4096), "histogram": (2**19, 2, 32)}


@dataclass(frozen=True)
class Reading:
    """One row. A traced step does not know its moment, and gives the number of a clock's tick."""

    layout: Layout
    kind: Kind
    row: Floats
    when: Moment | tuple[Clock, int]


class Probe(Protocol):
    """Conditions are Python bools in an eager step and tensors in a traced one. None stands for always."""

    branchless: bool

    def wants_sample(self, possible: Any) -> Any:
        """Whether a sample is owed, and this step can give one."""

    def decide(self, wanted: Any, applied: Any) -> tuple[Any, Any]:
        """Whether this step is a sample, and has histograms. One that is not `applied` leaves them owed."""

    def emit(self, kind: Kind, row: Callable[[], Any], condition: Any = None) -> None:
        """Compute a row and keep it, if `condition` holds."""


class EagerProbe:
    """For steps that run in Python. Rows stay tensors, so the step does not wait for their values."""

    branchless = False

    def __init__(self, every: int) -> None:
        self._schedule = Schedule(every)
        self._owed = Due()
        self._rows: deque[tuple[Layout, Kind, Any, Moment]] = deque()
        self._current: tuple[Layout, Moment]

    def begin(self, layout: Layout, moment: Moment, every: int) -> None:
        self._current, self._schedule.every = (layout, moment), every
        due = self._schedule.advance(moment.step)
        self._owed = Due(due.sample or self._owed.sample, due.histograms or self._owed.histograms)

    def wants_sample(self, possible: Any) -> bool:
        return self._owed.sample and (possible is None or bool(possible))

    def decide(self, wanted: bool, applied: Any) -> tuple[bool, bool]:
        if not wanted or not (applied is None or bool(applied)):
            return False, False
        owed, self._owed = self._owed, Due()
        return True, owed.histograms

    def emit(self, kind: Kind, row: Callable[[], Any], condition: bool | None = None) -> None:
        if condition is not False:
            layout, moment = self._current
            self._rows.append((layout, kind, row(), moment))

    def take(self) -> Iterator[Reading]:
        for _ in range(len(self._rows)):
            layout, kind, row, moment = self._rows.popleft()
            yield Reading(layout, kind, row.numpy(), moment)


class GraphProbe:
    """For traced steps of one layout. It follows `Schedule` in the graph, where Python has no say."""

    def __init__(self, layout: Layout, place: Place, clock: Clock) -> None:
        self.layout = layout
        self.lost = 0  # steps whose rows were overwritten before they were taken
        # Compiled for an accelerator, a branch stalls the device until the host has read its condition.
        self.branchless = place.compiled and place.accelerated
        self.clock = clock
        self._place = place
        self._stamp: Any = None
        self._state: Any = None
        # Every how many steps, the step, the step from which a sample is owed, and the samples so far.
        self._counters = state_variable(np.array([1, 0, 0, 0], np.int64), place.counters)
        self._rings = {kind: self._ring(kind) for kind in KINDS}
        self._taken = dict.fromkeys(KINDS, 0)

    def restart(self, every: int, step: int) -> None:
        """Forget the rows so far, and make the next step a sample. Later ones are multiples of `every`."""
        with eagerly(), tf.device(self._place.counters):
            self._counters.assign([every, step, 0, 0])
        self._taken = {kind: ring.count() for kind, ring in self._rings.items()}

    def begin(self, stamp: Any) -> None:
        self._stamp = tf.cast(tf.reshape(stamp, [1]), tf.float64)

    def wants_sample(self, possible: Any) -> Any:
        with tf.device(self._place.counters):
            self._state = _, step, owed_from, _ = tf.unstack(self._counters.read_value())
            return step >= owed_from if possible is None else (step >= owed_from) & possible

    def decide(self, wanted: Any, applied: Any) -> tuple[Any, Any]:
        every, step, owed_from, samples = self._state
        with tf.device(self._place.counters):
            sample = wanted if applied is None else wanted & applied
            owed_from = tf.where(sample, step - step % every + every, owed_from)
            after = tf.stack([every, step + 1, owed_from, samples + tf.cast(sample, tf.int64)])
            self._counters.assign(after, read_value=False)
            # Samples 0, 4, 12, 24 and so on are those for which 2n + 1 is a square.
            root = tf.sqrt(tf.cast(2 * samples + 1, tf.float64))
            return sample, sample & tf.equal(root, tf.floor(root))

    def emit(self, kind: Kind, row: Callable[[], Any], condition: Any = None) -> None:
        def write(counts: Any = None) -> Any:
            self._rings[kind].push(tf.concat([self._stamp, row()], 0), counts)
            return tf.constant(True)

        if condition is None or self.branchless:
            write(condition)
        else:
            tf.cond(condition, write, lambda: tf.constant(False))

    def take(self) -> Iterator[Reading]:
        for kind, ring in self._rings.items():
            start, end = self._taken[kind], ring.count()
            if end == start:
                continue
            rows, self._taken[kind] = ring.read(start, end), end
            if kind == "step":
                self.lost += end - start - len(rows)
            for row in rows:
                yield Reading(self.layout, kind, row[1:], (self.clock, int(row[0])))

    def _ring(self, kind: Kind) -> Ring:
        width = 1 + sum(self.layout.sizes[kind])
        budget, fewest, most = _RING_SIZES[kind]
        return Ring(width, min(most, max(fewest, budget // width)), self._place.device, self._place.counters)
