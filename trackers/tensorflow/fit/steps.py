"""The steps of `fit`: one for each batch, however many of them one call of the traced function runs."""

from typing import Any

import tensorflow as tf

from ...recording.clock import now
from ..graph.ring_buffer import Placement
from ..graph.step_counter import GraphCounter, StepTime, TickTimes


class FitSteps:
    def __init__(self, model: Any) -> None:
        self.times: dict[GraphCounter, TickTimes] = {}
        self.traced: TickTimes | None = None
        self._model = model
        self._step = 0  # of the first batch that is not yet counted
        self._eager_sizes: list[int] = []

    def begin(self, step: int) -> None:
        self._step, self._eager_sizes = step, []
        if self.traced:
            self.traced.position = self.traced.counter.count()  # an interrupted step may have ticked

    def next_step(self) -> int:
        return self._step

    def place(self) -> Placement:
        return Placement.of(next(iter(self._model.weights), None))

    def open_batch(self, samples: Any) -> None:
        """Count a batch, at the top of its step."""
        if tf.executing_eagerly():
            self._eager_sizes.append(int(samples))
            return
        if self.traced is None:
            counter = GraphCounter(self.place().counters)
            self.traced = self.times[counter] = TickTimes(counter)
        self.traced.counter.tick(samples)

    def count_eager(self, number: int = 0) -> StepTime:
        """The eager batch in progress. All optimizers share it, so their `number` does not matter."""
        return StepTime(self._step + len(self._eager_sizes) - 1, now())

    def current_tick(self) -> Any:
        """The tick of the traced step in progress. It is read anew, as a nested function outlives a trace."""
        if self.traced is None:
            raise RuntimeError("a tf.function inside a step that runs eagerly cannot be followed")
        return self.traced.counter.latest()

    def assign_steps(self, began: float, size: int | None) -> list[int]:
        """Give one call's batches their steps, and return their sizes. `size` is that of a sole batch."""
        sizes, self._eager_sizes = self._eager_sizes, []
        if not sizes and (times := self.traced):
            counter = times.counter
            sizes = counter.notes(times.position, counter.count()) if size is None else [size]
            seconds = now() - began
            for index in range(len(sizes)):
                times.add(StepTime(self._step + index, began + seconds * (index + 1) / len(sizes)))
        self._step += len(sizes)
        return sizes

    def skip(self, batches: int) -> None:
        """Count batches of which nothing was seen."""
        self._step += batches

    def count_traced(self, number: int, place: Placement) -> tuple[GraphCounter, Any]:
        tick = self.current_tick()
        return next(iter(self.times)), tick
