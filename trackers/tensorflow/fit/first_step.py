"""Finds the step at which a `fit` begins, from Keras's own counters, on any back end."""

from typing import Any

from ...recording.recorder import Recorder
from .. import internals
from .optimizers import find_optimizers

_BATCH = ["keras batch"]  # The step rules treat a batch as if it had logged this name.


def first_step(recorder: Recorder, model: Any, epoch: int, steps_per_epoch: int | None) -> int:
    """The step of the batch about to run. If the model was restored, a resumed run is rewound to it."""
    restored = steps_restored(model)
    # The count falls short of the batches where loss scaling skipped some, or the optimizer is a later one.
    by_epoch = epoch * (steps_per_epoch or 0)
    if restored < by_epoch and (not restored or by_epoch <= recorder.steps.step):
        restored = by_epoch
    if restored and not recorder.steps.begun:
        recorder.steps.step = restored
    return max(restored, recorder.steps.claim(_BATCH[0]))


def mark_batch_done(recorder: Recorder, step: int) -> None:
    """Move the run to `step`, whose batch has run."""
    recorder.steps.place(_BATCH, step)


def steps_restored(model: Any) -> int:
    """The batches that the model's optimizers have seen, in this process or before a checkpoint."""
    counters = (internals.steps_taken(each) for each in find_optimizers(model))
    counts = [int(each.numpy() if hasattr(each, "numpy") else each) for each in counters]
    # One optimizer may be unused, and another may step twice for each batch.
    return min(filter(None, counts), default=0)
