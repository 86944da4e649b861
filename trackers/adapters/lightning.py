"""A logger for Lightning's `Trainer`."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from ..batches import count_samples
from ..gradients import DEFAULT_EVERY
from ..run import Run
from .following import Follower

# Lightning is published under two names, each with its own classes.
if "lightning" not in sys.modules and ("pytorch_lightning" in sys.modules or not find_spec("lightning")):
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger
else:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger


class LightningLogger(Logger):  # type: ignore[misc]
    """`Trainer(logger=LightningLogger(run))` stores what the module logs, its gradients and its timing."""

    def __init__(self, run: Run, *, every: int = DEFAULT_EVERY) -> None:
        super().__init__()
        self._follower = Follower(run, every)
        self._callback = _Hooks(self._follower)

    @property
    def name(self) -> str:
        return "lightning_logs"  # with `version`, the folder of the checkpoints

    @property
    def version(self) -> str:
        return self._follower.run.id

    @property
    def experiment(self) -> Run:
        """The run, for what Lightning has no call for: `self.logger.experiment.log_image(...)`."""
        return self._follower.run

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        with self.experiment._recorder.guard("storing the hyperparameters"):
            self.experiment.config.update(params if isinstance(params, Mapping) else vars(params))

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        trainer = self._callback.trainer
        if trainer is None:
            self.experiment._recorder.warn_once(
                "lightning hooks",
                "LightningLogger has not been shown a model, so it records metrics but no gradients. "
                "Leave enable_autolog_hparams on, or call run.watch(model).",
            )
        if step is None:
            self._follower.write(metrics, self.experiment.step)
        else:
            # A validation's batches, and a metric called "step", have counters of their own.
            self._follower.write(metrics, step, own_counter=trainer is None or step != _logger_step(trainer))

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        # The one call in which a logger meets the trainer. It comes before each fit, validation and test.
        trainer = getattr(model, "_trainer", None)
        if trainer is not None:
            self._callback.trainer = trainer
            self._follower.set_rank(trainer.global_rank)
            if not any(callback is self._callback for callback in trainer.callbacks):
                trainer.callbacks.append(self._callback)


def _logger_step(trainer: Any) -> int:
    """The step that Lightning gives its loggers: with two optimizers, `global_step` runs twice as fast."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


class _Hooks(Callback):  # type: ignore[misc]
    def __init__(self, follower: Follower) -> None:
        self.trainer: Any = None
        self._follower = follower
        self._may_clip = True

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # A checkpoint made in mid-epoch holds the loggers' step before its increment.
        step = trainer.global_step if module.automatic_optimization else _logger_step(trainer)
        self._follower.begin(step, module, trainer.optimizers)
        hooks = (module.configure_gradient_clipping, module.on_before_optimizer_step)
        overridden = any(
            getattr(hook, "__qualname__", "").split(".")[0] not in ("LightningModule", "ModelHooks")
            for hook in hooks
        )
        self._may_clip = bool(trainer.gradient_clip_val) or overridden or not module.automatic_optimization
        for watcher in self._follower.watchers:
            watcher.never_clipped = not self._may_clip

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        self._follower.batch(_logger_step(trainer), count_samples(batch))

    def on_after_backward(self, trainer: Any, module: Any) -> None:
        # In manual optimization the module has clipped by the time it steps.
        if not module.automatic_optimization and getattr(trainer.precision_plugin, "scaler", None) is None:
            for watcher in self._follower.watchers:
                watcher.measure_unclipped()

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        still_scaled = scaler is not None and getattr(optimizer, "_step_supports_amp_scaling", False)
        if module.automatic_optimization and self._may_clip and not still_scaled:
            for watcher in self._follower.watchers:
                watcher.measure_unclipped()

    def on_validation_start(self, *_: Any) -> None:
        self._follower.pause()

    def _end(self, *_: Any) -> None:
        self._follower.end()

    def _idle(self, *_: Any) -> None:
        self._follower.idle()

    on_train_epoch_start = on_train_batch_end = on_validation_end = _idle
    on_train_end = on_exception = _end
