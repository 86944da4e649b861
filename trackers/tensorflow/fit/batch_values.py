"""Each batch's own loss and metrics. Keras gives callbacks means over the epoch, which hide spikes."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ...recording.recorder import Recorder
from ..graph import replicas
from ..graph.ring_buffer import Placement, RingBuffer
from ..graph.step_counter import StepTime
from .logs import metric_names
from .observing import COMPUTED_LOSS, Observed, WeightedSum, weighted_sum
from .steps import FitSteps

_ROWS = 4096


class BatchValues:
    """A step emits sums and weights, and `drain` writes their ratios once the step's number is known."""

    def __init__(self, recorder: Recorder, model: Any, steps: FitSteps) -> None:
        self.names: set[str] = set()  # the keys of Keras's logs that are recorded for each batch
        self._recorder, self._model, self._steps = recorder, model, steps
        self._rings: dict[tuple[tuple[str, ...], Placement], RingBuffer] = {}
        self._taken: dict[RingBuffer, int] = defaultdict(int)
        self._eager: deque[tuple[StepTime, tuple[str, ...], Any]] = deque()
        self._totals: dict[int, dict[str, Any]] = {}  # by tick
        self._nested: set[str] = set()

    def emit_nested(self, sums: Mapping[str, WeightedSum]) -> None:
        """Keep values from a function or branch inside the step, where replicas cannot be summed."""
        if replicas.count() == 1:
            self._nested.update(sums)
            self._emit(sums)

    def emit_step(self, observed: Observed, logs: Any) -> None:
        """Keep a value for each of the step's logs, where that can be the batch's own."""
        logs = logs if isinstance(logs, Mapping) else {}
        sums = observed.sums_of(logs)
        if observed.loss is not None and ("loss" not in sums or replicas.count() > 1):
            sums["loss"] = weighted_sum(
                observed.loss, tf.maximum(observed.samples, int(replicas.count() == 1))
            )
        covered = {*sums, *(name or "loss" for name in self._nested)}
        cumulative = metric_names(self._model) - {"loss"}
        returned = {
            name: weighted_sum(value, 1)
            for name, value in logs.items()
            if name not in covered and name not in cumulative and _is_number(value)
        }
        if returned and not observed.computed_loss:
            self._mark_as_running_means(list(returned))
        self.names |= covered | set(returned)
        sums |= returned
        totals = replicas.summed([part for pair in sums.values() for part in pair])
        if sums and replicas.is_first():
            self._emit(dict(zip(sums, zip(totals[::2], totals[1::2], strict=True), strict=True)))

    def drain(self) -> None:
        for _ in range(len(self._eager)):
            when, names, row = self._eager.popleft()
            self._write(dict(zip(names, row.numpy().reshape(-1, 2), strict=True)), when)
        if (times := self._steps.traced) is None:
            return
        complete = times.position  # This is read first, since a step that is running has more to write.
        for (names, _), ring in list(self._rings.items()):
            start, self._taken[ring] = self._taken[ring], ring.count()
            for row in ring.read(start, self._taken[ring]) if start < self._taken[ring] else ():
                totals = self._totals.setdefault(int(row[0]), {})
                for name, pair in zip(names, row[1:].reshape(-1, 2), strict=True):
                    totals[name] = totals[name] + pair if name in totals else pair
        for tick in sorted(tick for tick in self._totals if tick < complete):
            totals = self._totals.pop(tick)
            if known := times.get(tick):
                self._write(totals, known)

    def _emit(self, sums: Mapping[str, WeightedSum]) -> None:
        names, parts = tuple(sums), [part for pair in sums.values() for part in pair]
        if tf.executing_eagerly():
            self._eager.append((self._steps.count_eager(), names, tf.stack(parts)))
            return
        place = self._steps.place()
        if (names, place) not in self._rings:
            self._rings[names, place] = RingBuffer(1 + len(parts), _ROWS, place.device, place.counters)
        self._rings[names, place].push([self._steps.current_tick(), tf.stack(parts)])

    def _write(self, totals: dict[str, Any], when: StepTime) -> None:
        if (computed := totals.pop(COMPUTED_LOSS, None)) is not None:
            totals.setdefault("loss", computed)
        values = {
            f"train/{name}": float(total / weight) for name, (total, weight) in totals.items() if weight
        }
        self._recorder.write(values, when.step, time=when.time)

    def _mark_as_running_means(self, names: list[str]) -> None:
        for name in names:
            if name not in self.names:
                self._recorder.define(f"train/{name}", running_mean=True)
        self._recorder.warnings.once(
            "keras/running means",
            f"train_step does not call compute_loss, so the batch's own {', '.join(names)} is not known. "
            "What it returns is recorded, marked as a running mean. For exact values, report them through "
            "a keras.metrics.Mean.",
        )


def _is_number(value: Any) -> bool:
    if isinstance(value, tf.Tensor):
        return bool(value.shape.rank == 0 and (value.dtype.is_floating or value.dtype.is_integer))
    return isinstance(value, int | float | np.number)
