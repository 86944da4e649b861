"""Puts a run on Keras's own step, on any back end."""

from collections.abc import Mapping
from typing import Any

import keras

from ..recorder import Recorder

_BATCH = ["keras batch"]  # counts as a name under the step rules


def first_step(recorder: Recorder, model: Any, epoch: int, steps_per_epoch: int | None) -> int:
    """The step of the batch about to run. If the model was restored, a resumed run is rewound to it."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    counter = getattr(optimizer, "_iterations", 0)  # unlike `iterations`, it counts each micro-batch
    restored = int(keras.ops.convert_to_numpy(counter))
    # The count falls short of the batches where loss scaling skipped some, or the optimizer is a later one.
    by_epoch = epoch * (steps_per_epoch or 0)
    if restored < by_epoch and (not restored or by_epoch <= recorder.step):
        restored = by_epoch
    if restored and not recorder.begun:
        recorder.step = restored
    return max(restored, recorder.claim(_BATCH[0]))


def reach(recorder: Recorder, step: int) -> None:
    """The batch of `step` has run."""
    recorder.place(_BATCH, step)


def write_running_means(recorder: Recorder, logs: Mapping[str, Any]) -> None:
    """Record training logs as Keras gives them: means over the epoch so far."""
    values = {f"train/{name}": value for name, value in numbers(logs).items() if not name.startswith("val_")}
    for name in values:
        if not recorder.has_logged(name):
            recorder.define(name, running_mean=True)
    recorder.write(values, recorder.step)


def numbers(logs: Mapping[str, Any] | None) -> dict[str, float]:
    """The logs that are one number each."""
    return {
        name: float(value)
        for name, value in (logs or {}).items()
        if isinstance(value, int | float) or getattr(value, "shape", None) == ()
    }
