"""The callback for `model.fit` and `model.evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import keras

from ..gradients import DEFAULT_EVERY
from ..gradients.evidence import note_training_mode
from ..recording.recorder import Recorder
from ..run.run import Run, Task, tracking_of
from . import following, settings, versions
from .collector import Collector
from .fit_optimizers import find_optimizers
from .logs import EpochLogs, write_running_means
from .pass_results import PassResults, Unfinished
from .passes import Choices, Pass
from .tasks import Outputs

if TYPE_CHECKING:
    from .evaluation import Evaluation
    from .training import Training

Logs = Mapping[str, Any] | None


class KerasCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Records each batch's loss, gradients and weights, and validates over the whole set.

    `task` and `outputs` are read from the compiled loss unless given; they and the next four arguments are
    those of `Run.validation`. `scope` is "val" within `fit` and "test" in an `evaluate` of its own, unless
    given. `name` and `every` are those of `Run.watch`.
    """

    def __init__(
        self,
        run: Run,
        *,
        task: Task | Literal["auto"] | None = "auto",
        outputs: Outputs | None = None,
        classes: Sequence[Any] | None = None,
        ignore_index: int | None = None,
        metrics: Mapping[str, Callable[..., Any]] | None = None,
        confusion_metrics: Mapping[str, Callable[..., Any]] | None = None,
        scope: str | None = None,
        name: str | None = None,
        every: int = DEFAULT_EVERY,
    ) -> None:
        super().__init__()
        if not isinstance(run, Run):
            raise TypeError(f"`run` must be what gradwatch.start() returned, but got {type(run).__name__}.")
        self._choices = Choices(task, outputs, classes, ignore_index, metrics, confusion_metrics)
        # A wrong argument fails here, not after the first epoch.
        self._choices.validation(run, "val" if scope is None else scope, "multiclass", "logits", None)
        tracking_of(run).reporters.get(name, every)
        self._run = run
        self._scope, self._name, self._every = scope, name, every
        self._training: Training | None = None
        self._evaluation: Evaluation | None = None
        self._pass: Pass | None = None
        self._pause = ExitStack()
        self._fitting = False
        self._epoch = 0
        self._step: int | None = None  # the next one, on other back ends
        self._batch = 0
        self._averaged: set[str] = set()  # the keys of the logs that `_record_logs` stores
        self._results: PassResults | None = None  # of this epoch's validation
        self._validated: set[str] = set()  # its keys in the epoch's logs
        self._optimizers: dict[Any, dict[str, Any]] | None = None  # their settings, until those are stored
        self._traceable = True
        self._why_untraced: str | None = None
        self._supports_tf_logs = True  # or Keras 2 would wait for each batch's logs

    def set_model(self, model: Any) -> None:
        """Keras calls this before anything else."""
        super().set_model(model)
        self._why_untraced = _why_untraced(model)
        self._traceable = self._why_untraced is None
        if not self._traceable:
            # Only where it is needed: Keras may hand logs over in the background if no callback has it.
            self.on_train_batch_end = self._record_logs

    def _implements_train_batch_hooks(self) -> bool:
        """Keras 2 asks this, and the next two."""
        return versions.allows_batch_hooks(self.model)

    _implements_test_batch_hooks = _implements_train_batch_hooks

    def _implements_predict_batch_hooks(self) -> bool:
        return False

    def on_train_begin(self, logs: Logs = None) -> None:
        self._detach()  # Ctrl-C skips `on_train_end`
        self._fitting = True
        if self._active:
            with self._recorder.warnings.guard(
                "reading the optimizer's settings"
            ):  # before a schedule changes them
                self._optimizers = {each: settings.of_optimizer(each) for each in find_optimizers(self.model)}

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch
        self._finish_epoch()
        self._pause.close()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batch = batch
        training = self._training
        if self._optimizers is not None and (training is not None or self._step is not None):
            self._add_settings()
        if training is not None and training.function.is_current and not self._recorder.life.finished:
            training.function.arm()
        elif self._active and self._traceable:
            # Not before the first batch: another callback may yet restore or compile the model.
            with self._recorder.warnings.guard("attaching to the model"):
                self._attach()
        elif self._active and self._step is None:
            with self._recorder.warnings.guard("reading the optimizer's step"):
                self._step = self._first_step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if not self._active:
            return
        self._pause.enter_context(self._recorder.steps.paused())  # checkpoints are no step time
        self._add_settings()
        with self._recorder.warnings.guard("recording an epoch's metrics"):
            stored = self._training.end_epoch() if self._training else self._averaged
            epoch_logs = EpochLogs(
                self._recorder, self.model, logs or {}, self._scope or "val", stored | self._validated
            )
            taken = epoch_logs.write()
            self._unfinished.add(self, partial(_store_rest, epoch_logs, self._results, taken))
            self._results, self._validated = None, set()

    def on_train_end(self, logs: Logs = None) -> None:
        self._detach()

    def on_test_begin(self, logs: Logs = None) -> None:
        self._end_pass()
        if not self._active:
            return
        self._finish_epoch()
        self._pause.enter_context(self._recorder.steps.paused())
        scope = self._scope or ("val" if self._in_fit else "test")
        self._pass = Pass(self._run, self.model, scope, self._choices)
        if self._traceable:
            from .attached import attached

            with self._recorder.warnings.guard("attaching to the model"):
                self._evaluation = attached(self._recorder).evaluation(self.model, self._detach)
                self._evaluation.current = self._pass

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._evaluation is not None:
            self._evaluation.function.arm()

    def on_test_end(self, logs: Logs = None) -> None:
        if self._pass is not None and self._active:
            with self._recorder.warnings.guard("recording a validation pass"):
                results = self._pass.finish(
                    logs, None if self._in_fit else self._place_evaluation(self._pass.scope)
                )
                if self._in_fit:
                    self._results, self._validated = results, {f"val_{key}" for key in logs or {}}
                    self._unfinished.add(self, results.release)
                else:
                    results.release()
                if self._evaluation is not None and (modes := self._evaluation.modes).observed:
                    note_training_mode(
                        self._recorder, self._pass.scope, self._recorder.steps.step, modes.in_training
                    )
        self._end_pass()
        self._pause.close()

    @property
    def _recorder(self) -> Recorder:
        # Not an attribute: tuners copy their callbacks, and a run knows how to be copied.
        return tracking_of(self._run).recorder

    @property
    def _active(self) -> bool:
        return self._recorder.enabled and not self._recorder.life.finished

    @property
    def _in_fit(self) -> bool:
        return self._fitting and versions.is_validating_in_fit(self.model)

    @property
    def _unfinished(self) -> Unfinished:
        return Collector.of(self._recorder).part(Unfinished)

    def _finish_epoch(self) -> None:
        if self._active:
            self._unfinished.finish()

    def _add_settings(self) -> None:
        """Only once a batch has run is it known which optimizers the step uses."""
        optimizers, self._optimizers = self._optimizers, None
        if optimizers is None or not self._active:
            return
        with self._recorder.warnings.guard("adding Keras's settings to the config"):
            model, training = self.model, self._training
            scopes = (training and training.scopes) or {model.optimizer: self._name}
            for optimizer, scope in scopes.items():
                settings.add(self._run, scope, optimizers.get(optimizer, {}))
            batch_size = training.batch_size if training else None
            settings.add(
                self._run,
                self._name,
                {"loss": settings.of_loss(model.loss) or None, "batch_size": batch_size},
            )

    def _place_evaluation(self, scope: str) -> int | None:
        """Keep a checkpoint's results from passing for the last step's, and give its step if known."""
        recorder = self._recorder
        if not recorder.steps.begun:
            restored = following.steps_restored(self.model) if recorder.steps.evaluations.earlier_steps else 0
            return restored - 1 if 0 < restored <= recorder.steps.step else None
        if self._traceable and scope != "test" and not self._fitting:
            from .attached import attached

            if attached(recorder).is_checkpoint(self.model):
                recorder.steps.evaluations.scopes.add(scope)
        return None

    def _first_step(self) -> int:
        return following.first_step(self._recorder, self.model, self._epoch, (self.params or {}).get("steps"))

    def _attach(self) -> None:
        from .attached import attached

        earlier, self._training = self._training, None
        training = attached(self._recorder).training(
            tracking_of(self._run).reporters, self.model, self._name, self._every, self._detach
        )
        if earlier is not None:
            earlier.end()
        training.begin(self._first_step())
        training.function.arm()
        self._training = training

    def _record_logs(self, batch: int, logs: Logs = None) -> None:
        if self._step is None or not self._active:
            return
        with self._recorder.warnings.guard("recording a batch's logs"):
            self._recorder.warnings.once("keras/untraced", self._why_untraced or "")
            # The last call of an epoch may hold fewer batches than its number says.
            last = min(batch, ((self.params or {}).get("steps") or batch + 1) - 1)
            self._step += max(1, last - self._batch + 1)
            following.reach(self._recorder, self._step - 1)
            # Across workers Keras 2 adds up a batch's logs, which are means already. An epoch's are right.
            if versions.backend(self.model) != "tensorflow":
                write_running_means(self._recorder, logs or {})
                self._averaged.update(logs or {})

    def _end_pass(self) -> None:
        if self._evaluation is not None:
            self._evaluation.current = None
            self._evaluation.function.uninstall()
        if self._pass is not None:
            self._pass.abandon()
        self._pass = self._evaluation = None

    def _detach(self) -> None:
        self._finish_epoch()
        self._end_pass()
        self._pause.close()
        training, self._training, self._step, self._fitting = self._training, None, None, False
        if training is not None:
            with self._recorder.warnings.guard("detaching from the model"):
                training.end()


def _why_untraced(model: Any) -> str | None:
    """Say why the model's own train and test functions must be left alone, if they must."""
    if (backend := versions.backend(model)) != "tensorflow":
        return (
            f"On the {backend} back end, KerasCallback records only Keras's own logs, marked as running "
            "means. Gradients, each batch's own loss and whole-set validation need the TensorFlow back end."
        )
    from . import replicas

    # The other workers trace no second function, so the collectives of one here would not match theirs.
    return None if replicas.is_supported(model.distribute_strategy) else replicas.UNSUPPORTED


def _store_rest(logs: EpochLogs, results: PassResults | None, taken: set[str]) -> None:
    """Store what later callbacks have added to an epoch's logs, and the built-in metrics beside it."""
    taken = taken | logs.write()
    if results is not None:
        results.release(taken)
