"""The steps of `fit`: one for each batch, however many of them one call of the traced function runs."""

from typing import Any

import tensorflow as tf

from ..recording.clock import now
from .clock import Clock, Moment, Moments
from .feed import Feed
from .ring import Place


class FitSteps:
    def __init__(self, model: Any) -> None:
        self.moments: dict[Clock, Moments] = {}
        self.traced: Moments | None = None
        self._model = model
        self._step = 0  # of the first batch that is not settled
        self._eager_sizes: list[int] = []

    def begin(self, step: int) -> None:
        self._step, self._eager_sizes = step, []
        if self.traced:
            self.traced.position = self.traced.clock.count()  # an interrupted step may have ticked

    def next_step(self) -> int:
        return self._step

    def place(self) -> Place:
        return Place.of(next(iter(self._model.weights), None))

    def open_batch(self, samples: Any) -> None:
        """Count a batch, at the top of its step."""
        if tf.executing_eagerly():
            self._eager_sizes.append(int(samples))
            return
        if self.traced is None:
            clock = Clock(self.place().counters)
            self.traced = self.moments[clock] = Moments(clock)
        self.traced.clock.tick(samples)

    def running(self) -> Moment:
        """The moment of the eager step in progress."""
        return Moment(self._step + len(self._eager_sizes) - 1, now())

    def stamp(self) -> Any:
        """The tick of the traced step in progress, read afresh: a nested function outlives one trace."""
        if self.traced is None:
            raise RuntimeError("a tf.function inside a step that runs eagerly cannot be followed")
        return self.traced.clock.latest()

    def settle(self, began: float, size: int | None) -> list[int]:
        """Give one call's batches their steps, and return their sizes. `size` is that of a sole batch."""
        sizes, self._eager_sizes = self._eager_sizes, []
        if not sizes and (moments := self.traced):
            clock = moments.clock
            sizes = clock.notes(moments.position, clock.count()) if size is None else [size]
            seconds = now() - began
            for index in range(len(sizes)):
                moments.add(Moment(self._step + index, began + seconds * (index + 1) / len(sizes)))
        self._step += len(sizes)
        return sizes

    def skip(self, batches: int) -> None:
        """Count batches of which nothing was seen."""
        self._step += batches

    def count_eager(self, feed: Feed) -> Moment:
        return self.running()

    def count_traced(self, feed: Feed, place: Place) -> tuple[Clock, Any]:
        stamp = self.stamp()
        return next(iter(self.moments)), stamp
