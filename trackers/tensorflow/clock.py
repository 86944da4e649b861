"""Ties what a traced step wrote to the run's steps, of which a graph knows nothing."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from .ring import Ring

_TICKS = 8192


@dataclass(frozen=True)
class Moment:
    """When something happened in a run."""

    step: int
    time: float


class Clock(Ring):
    """A graph ticks it at each step, and stamps its rows with the tick's number."""

    def __init__(self, device: str) -> None:
        super().__init__(1, _TICKS, device, device)
        self.device = device
        self._constants: set[int | None] = set()

    def tick(self, note: Any) -> Any:
        """Trace a tick that carries one number. Return the tick's own, as a float64 vector of one."""
        self._constants.add(note if isinstance(note, int) else None)
        with tf.device(self.device):
            return self.push([tf.cast(tf.reshape(note, [1]), tf.float64)])

    def notes(self, start: int, end: int) -> list[int]:
        """What these ticks carried. For those that are overwritten, later ones are repeated."""
        constants = list(self._constants)
        if len(constants) == 1 and constants[0] is not None:
            return [constants[0]] * (end - start)
        notes: list[int] = np.resize(self.read(start, end)[::-1, 0], end - start)[::-1].astype(int).tolist()
        return notes

    def latest(self) -> Any:
        """Trace a look at the number of the last tick."""
        with tf.device(self.device):
            return tf.cast(self.position() - 1, tf.float64)


class Moments:
    """One run's record of what a clock's ticks stand for."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.position = clock.count()  # the first tick that has not been accounted for
        self._known: dict[int, Moment] = {}

    def add(self, moment: Moment | None) -> None:
        """Account for the next tick. None is for one that is not this run's."""
        if moment is not None:
            self._known[self.position] = moment
        self.position += 1
        if len(self._known) > 3 * _TICKS:
            self._known = dict(islice(self._known.items(), _TICKS, None))

    def get(self, tick: int) -> Moment | None:
        return self._known.get(tick)
