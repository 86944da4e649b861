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
from ...formats.naming import is_usual_metric, scope_in
from ..gradients import DEFAULT_EVERY
from ..run.batches import count_samples
from ..run.run import Run
from ..run.starting import start
from .following import LOSS, Follower
from .lightning_internals import (
    checkpoint_step,
    ends_step,
    logged_in_training,
    logger_step,
    trainer_asking_for_log_dir,
)

# Lightning is published under two names, each with its own classes.
if "lightning" not in sys.modules and ("pytorch_lightning" in sys.modules or not find_spec("lightning")):
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger
else:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

_BATCH_LOSS = "train/batch_loss"


class LightningLogger(Logger):  # type: ignore[misc]
    """`Trainer(logger=LightningLogger(run))` stores what the module logs, its gradients and its timing.

    With no `run`, as in a `LightningCLI` config, it starts one from the other arguments, which are those
    of `gradwatch.start`. The end of the program finishes that run.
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
        self._follower = Follower(run, every)
        self._callback = _Hooks(self._follower)
        self._log_dirs: dict[str, str] = {}

    @property
    def name(self) -> str:
        return "lightning_logs"  # with `version`, the folder of the checkpoints

    @property
    def version(self) -> str:
        return self._follower.run.id

    @property
    def save_dir(self) -> str | None:
        """Lightning takes this both for `trainer.log_dir` and for the folder above `name` and `version`.

        The first must be the run's own, since `LightningCLI` will not overwrite a config there. For the
        second, None stands for the trainer's `default_root_dir`.
        """
        if (trainer := trainer_asking_for_log_dir()) is None:
            return None
        if (root := trainer.default_root_dir) not in self._log_dirs:
            own = f"{root}/{self.name}/{self.version}"  # the root may be a URL
            folders = itertools.chain([own], (f"{own}/{number}" for number in itertools.count(1)))
            self._log_dirs[root] = next(f for f in folders if not Path(f, "config.yaml").exists())
        return self._log_dirs[root]

    @property
    def experiment(self) -> Run:
        """The run, for what Lightning has no call for: `self.logger.experiment.log_image(...)`."""
        return self._follower.run

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        with self._follower.recorder.warnings.guard("storing the hyperparameters"):
            given = params if isinstance(params, Mapping) else vars(params)
            self.experiment.config.update({key: given[key] for key in given if key != "_instantiator"})

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self._callback.trainer is None and not self._follower.recorder.watching:
            self._follower.recorder.warnings.once(
                "lightning hooks",
                "LightningLogger has not been shown a model, so it records metrics but no gradients. "
                "Leave enable_autolog_hparams on, or call run.watch(model).",
            )
        with self._follower.recorder.warnings.guard("storing the trainer's metrics"):
            self._callback.store(metrics, step)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        # The one call in which a logger meets the trainer. It comes before each fit, validation and test.
        trainer = getattr(model, "_trainer", None)
        if trainer is not None:
            self._callback.trainer, self._callback.checkpoint_step = trainer, checkpoint_step(trainer)
            self._follower.set_rank(trainer.global_rank)
            if not any(callback is self._callback for callback in trainer.callbacks):
                trainer.callbacks.append(self._callback)


class _Hooks(Callback):  # type: ignore[misc]
    def __init__(self, follower: Follower) -> None:
        self.trainer: Any = None
        self.checkpoint_step: int | None = None  # of the one that the trainer has loaded
        self._follower = follower
        self._step = 0
        self._in_batch = False  # what is logged now is a batch's, not an epoch's
        self._evaluating: str | None = None  # the scope
        self._first_scopes: dict[str, str] = {}  # of each tag that names none
        self._seen: dict[str, Any] = {}  # by tag, the latest value that was taken from a training batch
        self._values: defaultdict[str, list[Tensor]] = defaultdict(list)  # of this step's batches
        self._returned: list[Tensor] = []
        self._returned_name: str | None = None
        self._logs_other_loss: bool | None = None  # whether its `train/loss` differs from the one it returns

    def store(self, metrics: Mapping[str, Any], step: int | None) -> None:
        """Store what Lightning, or the user, hands to the logger."""
        follower, trainer = self._follower, self.trainer
        if trainer is None:
            values = {follower.name(tag): value for tag, value in metrics.items()}
            return follower.run.log(values, step)  # Fabric, whose loop is the user's own
        if self._evaluating and not follower.training and not trainer.sanity_checking:
            values = {self._name(tag): value for tag, value in metrics.items() if tag != "epoch"}
            return follower.write_evaluation(values, trainer.lightning_module, self.checkpoint_step)
        taken = self._seen if self._in_batch and not self._evaluating else ()
        values = {self._name(tag): value for tag, value in metrics.items() if tag not in taken}
        # A validation's batches, and a metric called "step", have counters of their own.
        if step is not None and step != logger_step(trainer):
            return follower.write(values, step, own_counter=True)
        return follower.write(values, logger_step(trainer) if follower.training else self._step)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # A checkpoint made in mid-epoch holds the loggers' step before its increment.
        step = trainer.global_step if module.automatic_optimization else logger_step(trainer)
        self._follower.begin(step, module, trainer.optimizers, restored=step > 0)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        self._step, self._in_batch = logger_step(trainer), True
        self._follower.batch(self._step, count_samples(batch))

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        with self._follower.recorder.warnings.guard("storing the step's metrics"), torch.no_grad():
            self._take_batch(trainer, module, outputs)
            if ends_step(trainer):
                self._store_step()
        self._follower.idle()

    def on_train_epoch_end(self, *_: Any) -> None:
        self._in_batch = False

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._follower.remember_weights(module, self._step)
        self._follower.end()

    def on_exception(self, *_: Any) -> None:
        self._evaluating = None
        self._follower.end()

    def on_validation_start(self, *_: Any) -> None:
        self._evaluating = "val"
        self._follower.pause()

    def on_test_start(self, *_: Any) -> None:
        self._evaluating = "test"

    def _idle(self, *_: Any) -> None:
        self._evaluating = None
        self._follower.idle()

    on_train_epoch_start = on_validation_end = on_test_end = _idle

    def _take_batch(self, trainer: Any, module: Any, outputs: Any) -> None:
        follower = self._follower
        if (logged := logged_in_training(trainer)) is None:
            follower.recorder.warnings.once(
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
                follower.recorder.has_logged(LOSS) and not follower.recorder.meta(LOSS).get("trainer")
            )
            self._returned_name = _BATCH_LOSS if is_taken or logged is None else LOSS
            follower.recorder.define(self._returned_name, trainer=True)
            if self._returned_name == _BATCH_LOSS:
                follower.run.define(_BATCH_LOSS, role="loss")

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
        self._follower.write(values, int(own_step[-1]) if own_step else self._step, bool(own_step))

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
                return self._follower.name(tag)
        is_loss = scope == "train" and role_of(name) == "loss" and "epoch" not in name
        if is_loss and self._returned_name == LOSS and tag not in self._seen:
            name += "_logged" if self._in_batch else "_epoch"  # `train/loss` is each step's own
        return self._follower.name(tag, name + separator + loader)


def _mean(values: list[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else torch.stack([value.float() for value in values]).mean()
