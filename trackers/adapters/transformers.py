"""A callback for Hugging Face's `Trainer`."""

import inspect
from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback

from ..batches import count_samples
from ..gradients import DEFAULT_EVERY
from ..run import Run
from ..torch.tensors import is_distributed, is_replicated
from .following import Follower

_SECTIONS = {"eval_": "val/", "test_": "test/", "train_": "summary/train_"}
_NAMES = {"grad_norm": "grad_norm/unclipped", "learning_rate": "optim/lr", "total_flos": "summary/total_flos"}


class TransformersCallback(TrainerCallback):  # type: ignore[misc]
    """`Trainer(callbacks=[TransformersCallback(run)])` stores the trainer's logs, gradients and timing.

    Steps are the trainer's `global_step`, so the first is 1.
    """

    def __init__(self, run: Run, *, every: int = DEFAULT_EVERY) -> None:
        self._follower = Follower(run, every)
        self._measured: set[str] = set()  # keys of the logs that are recorded at every step anyway

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._follower.set_rank(args.process_index)
        self._follower.begin(state.global_step + 1, given["model"], given["optimizer"])
        self._measured = {"learning_rate"} if self._follower.watchers else set()
        if args.logging_strategy != "steps" or state.logging_steps != 1:
            self._follower.run._recorder.define("train/loss", running_mean=True)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        counts = [count_samples(batch) for batch in _loop_variable("batch_samples") or ()]
        self._follower.batch(state.global_step + 1, sum(filter(None, counts)))

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        norm = _loop_variable("grad_norm")
        if norm is not None and (not is_distributed(norm) or is_replicated(norm)):
            for watcher in self._follower.watchers:
                watcher.unclipped = norm
                self._measured.add("grad_norm")

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], **_: Any) -> None:
        values = {_series_name(key): value for key, value in logs.items() if key not in self._measured}
        self._follower.write(values, state.global_step)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any], **_: Any) -> None:
        self.on_log(args, state, control, metrics)
        self._follower.idle()

    def on_prediction_step(self, *_: Any, **__: Any) -> None:
        self._follower.pause()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._follower.end()

    def _between(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Keep evaluating and saving out of the step's time and its wait for input."""
        if control.should_evaluate or control.should_save:
            self._follower.pause()
        else:
            self._follower.idle()

    on_step_end = on_epoch_end = on_evaluate = on_save = _between


def _series_name(key: str) -> str:
    for prefix, section in _SECTIONS.items():
        if key.startswith(prefix):
            return section + key.removeprefix(prefix)
    return _NAMES.get(key, key if "/" in key else f"train/{key}")


def _loop_variable(name: str) -> Any:
    """A variable of the trainer's loop, or None if this version has no such.

    The trainer shows callbacks neither the batch nor the norm before clipping, except in its rare logs.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "transformers.trainer":
        frame = frame.f_back
    return None if frame is None else frame.f_locals.get(name)
