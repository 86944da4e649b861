"""Ties what a traced step wrote to the run's steps, of which a graph knows nothing."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from .ring_buffer import Placement, RingBuffer

_TICKS = 8192


@dataclass(frozen=True)
class StepTime:
    """The step and the time at which something happened in a run."""

    step: int
    time: float


class GraphCounter(RingBuffer):
    """Counts a graph's steps. Each count is a tick, and the rows of a step start with its tick's number."""

    def __init__(self, device: str) -> None:
        super().__init__(1, _TICKS, device, device)
        self.device = device
        self._constants: set[int | None] = set()

    def tick(self, note: Any) -> Any:
        """Trace a tick that stores the number `note`. Return the tick's number, as a float64 vector."""
        self._constants.add(note if isinstance(note, int) else None)
        with tf.device(self.device):
            return self.push([tf.cast(tf.reshape(note, [1]), tf.float64)])

    def notes(self, start: int, end: int) -> list[int]:
        """The notes of these ticks. Where a tick has been overwritten, a later one's note stands in."""
        constants = list(self._constants)
        if len(constants) == 1 and constants[0] is not None:
            return [constants[0]] * (end - start)
        notes: list[int] = np.resize(self.read(start, end)[::-1, 0], end - start)[::-1].astype(int).tolist()
        return notes

    def latest(self) -> Any:
        """Trace a read of the number of the last tick."""
        with tf.device(self.device):
            return tf.cast(self.position() - 1, tf.float64)


class TickTimes:
    """The step and the time in one run of each of a counter's ticks."""

    def __init__(self, counter: GraphCounter) -> None:
        self.counter = counter
        self.position = counter.count()  # the first tick that has not been accounted for
        self._known: dict[int, StepTime] = {}

    def add(self, when: StepTime | None) -> None:
        """Account for the next tick. None is for one that is not this run's."""
        if when is not None:
            self._known[self.position] = when
        self.position += 1
        if len(self._known) > 3 * _TICKS:
            self._known = dict(islice(self._known.items(), _TICKS, None))

    def get(self, tick: int) -> StepTime | None:
        return self._known.get(tick)


class StepSource(Protocol):
    """Gives optimizer steps their steps in the run. `number` identifies the optimizer."""

    times: dict[GraphCounter, TickTimes]

    def next_step(self) -> int:
        """Roughly where the run is, so that samples can fall on round steps."""

    def count_eager(self, number: int) -> StepTime: ...

    def count_traced(self, number: int, place: Placement) -> tuple[GraphCounter, Any]:
        """Trace the counting of a step. Return the counter, and the tick's number as a tensor."""
