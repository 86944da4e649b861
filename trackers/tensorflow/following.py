"""Puts a run on Keras's own step, on any back end."""

from typing import Any

from ..recording.recorder import Recorder
from . import versions
from .fit_optimizers import find_optimizers

_BATCH = ["keras batch"]  # counts as a name under the step rules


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


def reach(recorder: Recorder, step: int) -> None:
    """The batch of `step` has run."""
    recorder.steps.place(_BATCH, step)


def steps_restored(model: Any) -> int:
    """The batches that the model's optimizers have seen, in this process or before a checkpoint."""
    counters = (versions.steps_taken(each) for each in find_optimizers(model))
    counts = [int(each.numpy() if hasattr(each, "numpy") else each) for each in counters]
    return min(filter(None, counts), default=0)  # one may be unused, and another step twice a batch
