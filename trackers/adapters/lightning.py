"""A logger for Lightning's `Trainer`."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...analysis.findings.roles import role_of
from ...core.names import LOSS
from ...formats.naming import is_usual_metric, scope_in
from ..gradients import DEFAULT_EVERY
from ..run.batches import count_samples
from ..run.run import Run
from ..run.starting import start
from . import lightning_internals as internals
from .trainer_tracker import TrainerTracker

# Lightning is published under two names, each with its own classes.
if "lightning" not in sys.modules and ("pytorch_lightning" in sys.modules or not find_spec("lightning")):
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger
else:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

_BATCH_LOSS = "train/batch_loss"


class LightningLogger(Logger):  # type: ignore[misc]
    """Stores what a `LightningModule` logs, its hyperparameters, its gradient norms and its timing.

    Args:
        run: What `gradwatch.start` returned. With none, as in a `LightningCLI` config, the logger starts a
            run, which the end of the program finishes.
        every: Each parameter is recorded once in this many optimizer steps.
        project, name, group, db, resume: Passed to `gradwatch.start`, if there is no `run`.

    Raises:
        TypeError: `run` is not a run, or comes with the arguments to start one.
        ValueError: `every` is not a whole number from 1.

    Example:
        Trainer(logger=gradwatch.LightningLogger(run)).fit(module, loader)
    """

    def __init__(
        self,
        run: Run | None = None,
        *,
        every: int = DEFAULT_EVERY,
        project: str = "default",
        name: str | None = None,
        group: str | None = None,
        db: str | None = None,
        resume: bool = False,
    ) -> None:
        super().__init__()
        if run is None:
            run = start(project, name=name, group=group, db=db, resume=resume)
        elif (project, name, group, db, resume) != ("default", None, None, None, False):
            raise TypeError("LightningLogger takes a run or the arguments to start one, but got both.")
        self._hooks = TrainerTracker(run, every)
        self._callback = _Callback(self._hooks)
        self._log_dirs: dict[str, str] = {}

    @property
    def name(self) -> str:
        return "lightning_logs"  # with `version`, the folder of the checkpoints

    @property
    def version(self) -> str:
        return self._hooks.run.id

    @property
    def save_dir(self) -> str | None:
        """Lightning takes this both for `trainer.log_dir` and for the folder above `name` and `version`.

        The first must be the run's own, since `LightningCLI` will not overwrite a config there. For the
        second, None stands for the trainer's `default_root_dir`.
        """
        if (trainer := internals.trainer_asking_for_log_dir()) is None:
            return None
        if (root := trainer.default_root_dir) not in self._log_dirs:
            own = f"{root}/{self.name}/{self.version}"  # the root may be a URL
            folders = itertools.chain([own], (f"{own}/{number}" for number in itertools.count(1)))
            self._log_dirs[root] = next(f for f in folders if not Path(f, "config.yaml").exists())
        return self._log_dirs[root]

    @property
    def experiment(self) -> Run:
        """The run, for what Lightning has no call for: `self.logger.experiment.log_image(...)`."""
        return self._hooks.run

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        with self._hooks.recorder.warnings.guard("storing the hyperparameters"):
            given = params if isinstance(params, Mapping) else vars(params)
            self.experiment.config.update({key: given[key] for key in given if key != "_instantiator"})

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self._callback.trainer is None and not self._hooks.recorder.watching:
            self._hooks.recorder.warnings.once(
                "lightning hooks",
                "LightningLogger has not been shown a model, so it records metrics but no gradients. "
                "Leave enable_autolog_hparams on, or call run.watch(model).",
            )
        with self._hooks.recorder.warnings.guard("storing the trainer's metrics"):
            self._callback.store(metrics, step)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        # The one call in which a logger can reach the trainer. It comes before each fit, validation and test.
        if (trainer := internals.trainer_of(model)) is not None:
            for warning in internals.missing(trainer):
                self._hooks.recorder.warnings.once(warning, warning)
            self._callback.trainer = trainer
            self._callback.checkpoint_step = internals.checkpoint_step(trainer)
            self._hooks.set_rank(trainer.global_rank)
            if trainer.state.fn == "fit":
                self._hooks.listen_to_loaders(lambda: trainer.train_dataloader)
            if not any(callback is self._callback for callback in trainer.callbacks):
                trainer.callbacks.append(self._callback)


class _Callback(Callback):  # type: ignore[misc]
    def __init__(self, hooks: TrainerTracker) -> None:
        self.trainer: Any = None
        self.checkpoint_step: int | None = None  # of the checkpoint that the trainer has loaded
        self._hooks = hooks
        self._step = 0
        self._updates_before = 0  # the trainer's `global_step` as the batch began
        self._in_batch = False  # what is logged now is a batch's, not an epoch's
        self._evaluating: str | None = None  # "val" or "test" while that loop runs
        self._first_scopes: dict[str, str] = {}  # for a tag with no scope, the first loop that logged it
        self._seen: dict[str, Any] = {}  # by tag, the latest value that was taken from a training batch
        self._values: defaultdict[str, list[Tensor]] = defaultdict(list)  # of this step's batches
        self._returned: list[Tensor] = []
        self._returned_name: str | None = None
        self._logs_other_loss: bool | None = None  # whether its `train/loss` differs from the one it returns

    def store(self, metrics: Mapping[str, Any], step: int | None) -> None:
        """Store what Lightning, or the user, hands to the logger."""
        hooks, trainer = self._hooks, self.trainer
        if trainer is None:
            values = {hooks.name(tag): value for tag, value in metrics.items()}
            return hooks.run.log(values, step)  # Fabric, whose loop is the user's own
        if self._evaluating and not hooks.training and not trainer.sanity_checking:
            values = {self._name(tag): value for tag, value in metrics.items() if tag != "epoch"}
            return hooks.write_evaluation(values, trainer.lightning_module, self.checkpoint_step)
        taken = self._seen if self._in_batch and not self._evaluating else ()
        values = {self._name(tag): value for tag, value in metrics.items() if tag not in taken}
        # A validation's batches, and a metric called "step", have counters of their own.
        if step is not None and step != internals.logger_step(trainer):
            return hooks.write(values, step, own_counter=True)
        return hooks.write(values, internals.logger_step(trainer) if hooks.training else self._step)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # A checkpoint made in mid-epoch holds the loggers' step before its increment.
        step = trainer.global_step if module.automatic_optimization else internals.logger_step(trainer)
        self._hooks.begin(step, module, trainer.optimizers, restored=step > 0)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        self._step, self._in_batch = internals.logger_step(trainer), True
        self._updates_before = trainer.global_step
        self._hooks.batch(self._step, count_samples(batch))
        self._hooks.took_batches(1)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        with self._hooks.recorder.warnings.guard("storing the step's metrics"), torch.no_grad():
            self._take_batch(trainer, module, outputs)
            # While gradients accumulate, `global_step` stays as it was.
            if trainer.global_step > self._updates_before or not module.automatic_optimization:
                self._store_step()
        self._hooks.idle()

    def on_train_epoch_end(self, *_: Any) -> None:
        self._in_batch = False

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._hooks.remember_weights(module, self._step)
        self._hooks.end()

    def on_exception(self, *_: Any) -> None:
        self._evaluating = None
        self._hooks.end()

    def on_validation_start(self, *_: Any) -> None:
        self._evaluating = "val"
        self._hooks.pause()

    def on_test_start(self, *_: Any) -> None:
        self._evaluating = "test"

    def _idle(self, *_: Any) -> None:
        self._evaluating = None
        self._hooks.idle()

    on_train_epoch_start = on_validation_end = on_test_end = _idle

    def _take_batch(self, trainer: Any, module: Any, outputs: Any) -> None:
        hooks = self._hooks
        if (logged := internals.logged_in_training(trainer)) is None:
            hooks.recorder.warnings.once(
                "lightning logs",
                "This version of Lightning passes on what the module logs only once in log_every_n_steps.",
            )
        for each in logged or ():
            if isinstance(each.value, Tensor) and each.value is not self._seen.get(each.tag):
                self._seen[each.tag] = each.value
                self._values[each.tag].append(each.value.detach())
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else None
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            return
        # Lightning has divided it by the number of batches that accumulate.
        self._returned.append(
            loss * trainer.accumulate_grad_batches if module.automatic_optimization else loss
        )
        if self._returned_name is None:
            # The module keeps the name if it uses it for its epoch's mean, or logs it past Lightning.
            is_taken = any(each.tag == LOSS and each.value is None for each in logged or ()) or (
                hooks.recorder.has_logged(LOSS) and not hooks.recorder.meta(LOSS).get("trainer")
            )
            self._returned_name = _BATCH_LOSS if is_taken or logged is None else LOSS
            hooks.recorder.define(self._returned_name, trainer=True)
            if self._returned_name == _BATCH_LOSS:
                hooks.run.define(_BATCH_LOSS, role="loss")

    def _store_step(self) -> None:
        logged, self._values = self._values, defaultdict(list)
        returned, self._returned = self._returned, []
        own_step = logged.pop("step", None)
        values = {}
        for tag, batches in logged.items():
            series = self._name(tag)
            # A spike in any batch of the step must show. Other values, such as counters, have no mean.
            values[series] = _mean(batches) if role_of(series) in ("loss", "part") else batches[-1]
        if returned and (name := self._returned_name):
            if name in values and self._logs_other_loss is None:
                ends = (values[name], _mean(returned), returned[-1])
                logged_loss, *others = (value.float().cpu() for value in ends)
                self._logs_other_loss = not any(logged_loss.isclose(x, 1e-2, 0, True).all() for x in others)
            if not self._logs_other_loss:
                values.setdefault(name, _mean(returned))
        self._hooks.write(values, int(own_step[-1]) if own_step else self._step, bool(own_step))

    def _name(self, tag: str) -> str:
        """Lightning adds `_step` and `_epoch` to a name that is logged both ways."""
        scope = self._evaluating or "train"
        name, separator, loader = tag.partition("/dataloader_idx_")
        name = name.removesuffix("_epoch" if self._evaluating else "_step" if tag in self._seen else "")
        if scope_in(name) is None and tag != "epoch":
            stem = name.removesuffix("_step").removesuffix("_epoch")
            if is_usual_metric(stem) or self._first_scopes.setdefault(name, scope) != scope:
                name = f"{scope}/{name}"
            else:
                return self._hooks.name(tag)
        is_loss = scope == "train" and role_of(name) == "loss" and "epoch" not in name
        if is_loss and self._returned_name == LOSS and tag not in self._seen:
            name += "_logged" if self._in_batch else "_epoch"  # `train/loss` is each step's own
        return self._hooks.name(tag, name + separator + loader)


def _mean(values: list[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else torch.stack([value.float() for value in values]).mean()
