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
from .ring import Place, Ring, branch, eagerly, state_variable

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

    def never(self) -> Any:
        """The condition that does not hold."""

    def emit(self, kind: Kind, row: Callable[[], list[Any]], condition: Any = None) -> None:
        """Compute a row, as a list of float64 vectors, and keep it if `condition` holds."""


class EagerProbe:
    """For steps that run in Python. Rows stay tensors, so the step does not wait for their values."""

    branchless = False

    def __init__(self, every: int) -> None:
        self._schedule = Schedule(every)
        self._owed = Due()
        self._rows: deque[tuple[Layout, Kind, list[Any], Moment]] = deque()
        self._current: tuple[Layout, Moment]

    def begin(self, moment: Moment, every: int, layout: Callable[[bool], Layout]) -> Layout:
        """`layout` is told whether a sample is owed."""
        self._schedule.every = every
        due = self._schedule.advance(moment.step)
        self._owed = Due(due.sample or self._owed.sample, due.histograms or self._owed.histograms)
        self._current = layout(self._owed.sample), moment
        return self._current[0]

    def wants_sample(self, possible: Any) -> bool:
        return self._owed.sample and (possible is None or bool(possible))

    def decide(self, wanted: bool, applied: Any) -> tuple[bool, bool]:
        if not wanted or not (applied is None or bool(applied)):
            return False, False
        owed, self._owed = self._owed, Due()
        return True, owed.histograms

    def never(self) -> bool:
        return False

    def emit(self, kind: Kind, row: Callable[[], list[Any]], condition: bool | None = None) -> None:
        if condition is not False:
            layout, moment = self._current
            self._rows.append((layout, kind, row(), moment))

    def take(self) -> Iterator[Reading]:
        for _ in range(len(self._rows)):
            layout, kind, row, moment = self._rows.popleft()
            yield Reading(layout, kind, np.concatenate(row), moment)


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
        # The step ring's position from which a sample is owed. The rest is touched only at samples: `every`,
        # the run's step less that position, and the samples so far.
        self._owed_from = state_variable(np.zeros(1, np.int64), place.counters)
        self._pace = state_variable(np.array([1, 0, 0], np.int64), place.counters)
        self._rings = {kind: self._ring(kind) for kind in KINDS}
        self._taken = dict.fromkeys(KINDS, 0)

    def restart(self, every: int, step: int) -> None:
        """Forget the rows so far, and make the next step a sample. Later ones are multiples of `every`."""
        self._taken = {kind: ring.count() for kind, ring in self._rings.items()}
        with eagerly(), tf.device(self._place.counters):
            self._owed_from.assign([0])
            self._pace.assign([every, step - self._taken["step"], 0])

    def begin(self, stamp: Any) -> None:
        self._stamp = stamp

    def wants_sample(self, possible: Any) -> Any:
        with tf.device(self._place.counters):
            owed = tf.reshape(self._rings["step"].position() >= self._owed_from, [])
            return owed if possible is None else owed & possible

    def decide(self, wanted: Any, applied: Any) -> tuple[Any, Any]:
        with tf.device(self._place.counters):
            (every, offset, samples), position = tf.unstack(self._pace), self._rings["step"].position()
            sample = wanted if applied is None else wanted & applied
            following = position - (position + offset) % every + every
            self._owed_from.assign(tf.where(sample, following, self._owed_from), read_value=False)
            self._pace.assign(
                tf.stack([every, offset, samples + tf.cast(sample, tf.int64)]), read_value=False
            )
            # Samples 0, 4, 12, 24 and so on are those for which 2n + 1 is a square.
            root = tf.sqrt(tf.cast(2 * samples + 1, tf.float64))
            return sample, sample & tf.equal(root, tf.floor(root))

    def never(self) -> Any:
        return tf.constant(False)

    def emit(self, kind: Kind, row: Callable[[], list[Any]], condition: Any = None) -> None:
        def write(counts: Any = None) -> list[Any]:
            self._rings[kind].push([self._stamp, *row()], counts)
            return [tf.constant(True)]

        if condition is None or self.branchless:
            write(condition)
        else:
            branch(condition, write, lambda: [self.never()])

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
