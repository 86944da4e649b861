"""What happens at each of Keras's calls to a callback."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import keras

from ...gradients.evidence import note_training_mode
from ...recording.recorder import Recorder
from .. import internals, versions
from .config import add_settings, loss_name, optimizer_settings
from .evaluation.passes import Pass, ScoringOptions
from .evaluation.results import PassResults
from .first_step import first_step, mark_batch_done, steps_restored
from .logs import EpochLogs, write_running_means
from .optimizers import find_optimizers
from .state import FitState

if TYPE_CHECKING:
    from .evaluation.batches import Evaluation
    from .training import Training

Logs = Mapping[str, Any] | None


class FitCallback(internals.Keras2CallbackFlags, keras.callbacks.Callback):  # type: ignore[misc]
    """The base of `KerasCallback`, which connects it to a run through the three properties below."""

    @property
    @abstractmethod
    def _recorder(self) -> Recorder: ...

    @property
    @abstractmethod
    def _state(self) -> FitState: ...

    @property
    @abstractmethod
    def _config(self) -> dict[str, Any]: ...

    def __init__(self, scoring: ScoringOptions, scope: str | None, name: str | None, every: int) -> None:
        super().__init__()
        self._scoring = scoring
        self._scope, self._name, self._every = scope, name, every
        self._training: Training | None = None
        self._evaluation: Evaluation | None = None
        self._pass: Pass | None = None
        self._pause = ExitStack()
        self._fitting = False
        self._epoch = 0
        self._step: int | None = None  # the next step, counted here only if the model is not traced
        self._batch = 0  # the first of the call in progress
        self._averaged: set[str] = set()  # the keys of the logs that `_record_logs` stores
        self._results: PassResults | None = None  # of this epoch's validation
        self._validated: set[str] = set()  # that validation's keys in the epoch's logs
        self._optimizers: dict[Any, dict[str, Any]] | None = None  # their settings, until those are stored
        self._why_untraced: str | None = None

    def set_model(self, model: Any) -> None:
        """Keras calls this before anything else."""
        super().set_model(model)
        self._why_untraced = _why_untraced(model)
        if self._why_untraced:
            # This is set only where needed. If no callback has it, Keras may skip waiting for the logs.
            self.on_train_batch_end = self._record_logs

    def on_train_begin(self, logs: Logs = None) -> None:
        self._detach()  # Ctrl-C skips `on_train_end`
        self._fitting = True
        if self._recorder.is_recording:
            # They are read now, before a schedule changes them.
            with self._recorder.warnings.guard("reading the optimizer's settings"):
                self._optimizers = {each: optimizer_settings(each) for each in find_optimizers(self.model)}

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
            training.function.use_for_next_call()
        elif self._recorder.is_recording and not self._why_untraced:
            # This waits for the first batch, since another callback may yet restore or compile the model.
            with self._recorder.warnings.guard("attaching to the model"):
                self._attach()
        elif self._recorder.is_recording and self._step is None:
            with self._recorder.warnings.guard("reading the optimizer's step"):
                self._step = self._first_step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if not self._recorder.is_recording:
            return
        self._pause.enter_context(self._recorder.steps.paused())  # Saving a checkpoint is no step time.
        self._add_settings()
        with self._recorder.warnings.guard("recording an epoch's metrics"):
            stored = self._training.end_epoch(logs or {}) if self._training else self._averaged
            epoch_logs = EpochLogs(
                self._recorder, self.model, logs or {}, self._scope or "val", stored | self._validated
            )
            taken = epoch_logs.write()
            self._state.unstored[self] = partial(_store_rest, epoch_logs, self._results, taken)
            self._results, self._validated = None, set()

    def on_train_end(self, logs: Logs = None) -> None:
        self._detach()

    def on_test_begin(self, logs: Logs = None) -> None:
        self._end_pass()
        if not self._recorder.is_recording:
            return
        self._finish_epoch()
        self._pause.enter_context(self._recorder.steps.paused())
        scope = self._scope or ("val" if self._in_fit else "test")
        self._pass = Pass(self._recorder, self.model, scope, self._scoring)
        if not self._why_untraced:
            from .evaluation.batches import Evaluation

            with self._recorder.warnings.guard("attaching to the model"):
                make = partial(Evaluation, self._recorder, self.model)
                self._evaluation = self._state.reuse(id(self.model), make, self._detach)
                self._evaluation.current = self._pass
                self._evaluation.probe = self._training.probe if self._training and self._in_fit else None

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._evaluation is not None:
            self._evaluation.function.use_for_next_call()

    def on_test_end(self, logs: Logs = None) -> None:
        if self._pass is not None and self._recorder.is_recording:
            with self._recorder.warnings.guard("recording a validation pass"):
                results = self._pass.finish(
                    logs, None if self._in_fit else self._place_evaluation(self._pass.scope)
                )
                if self._in_fit:
                    self._results, self._validated = results, {f"val_{key}" for key in logs or {}}
                    self._state.unstored[self] = results.release
                else:
                    results.release()
                if self._evaluation is not None and (modes := self._evaluation.modes).observed:
                    note_training_mode(
                        self._recorder, self._pass.scope, self._recorder.steps.step, modes.in_training
                    )
        self._end_pass()
        self._pause.close()

    @property
    def _in_fit(self) -> bool:
        return self._fitting and internals.is_validating_in_fit(self.model)

    def _finish_epoch(self) -> None:
        if self._recorder.is_recording:
            self._state.finish_epoch()

    def _add_settings(self) -> None:
        """Add to the config. This waits for the first batch, which shows the optimizers that are used."""
        optimizers, self._optimizers = self._optimizers, None
        if optimizers is None or not self._recorder.is_recording:
            return
        with self._recorder.warnings.guard("adding Keras's settings to the config"):
            model, training = self.model, self._training
            names = (training and training.model_names) or {model.optimizer: self._name}
            for optimizer, name in names.items():
                add_settings(self._config, name, optimizers.get(optimizer, {}))
            batch_size = training.batch_size if training else None
            add_settings(
                self._config, self._name, {"loss": loss_name(model.loss) or None, "batch_size": batch_size}
            )

    def _place_evaluation(self, scope: str) -> int | None:
        """Keep a checkpoint's results from passing for the last step's, and give its step if known."""
        recorder = self._recorder
        if not recorder.steps.begun:
            restored = steps_restored(self.model) if recorder.steps.evaluations.earlier_steps else 0
            return restored - 1 if 0 < restored <= recorder.steps.step else None
        if scope != "test" and not self._fitting and self._state.is_checkpoint(self.model):
            recorder.steps.evaluations.scopes.add(scope)
        return None

    def _first_step(self) -> int:
        return first_step(self._recorder, self.model, self._epoch, (self.params or {}).get("steps"))

    def _attach(self) -> None:
        from .training import Training

        earlier, self._training = self._training, None
        make = partial(Training, self._state, self.model, self._name, self._every)
        training = self._state.reuse((id(self.model), self._name, self._every), make, self._detach)
        self._state.is_checkpoint = training.has_other_weights
        if earlier is not None:
            earlier.end()
        training.begin(self._first_step(), (self.params or {}).get("steps"))
        training.function.use_for_next_call()
        self._training = training

    def _record_logs(self, batch: int, logs: Logs = None) -> None:
        if self._step is None or not self._recorder.is_recording:
            return
        with self._recorder.warnings.guard("recording a batch's logs"):
            self._recorder.warnings.once("keras/untraced", self._why_untraced or "")
            # The last call of an epoch may hold fewer batches than its number says.
            last = min(batch, ((self.params or {}).get("steps") or batch + 1) - 1)
            self._step += max(1, last - self._batch + 1)
            mark_batch_done(self._recorder, self._step - 1)
            # Across workers Keras 2 adds up a batch's logs, which are means already. An epoch's are right.
            if self._why_untraced != versions.UNSUPPORTED_STRATEGY:
                write_running_means(self._recorder, logs or {})
                self._averaged.update(logs or {})

    def _end_pass(self) -> None:
        if self._evaluation is not None:
            self._evaluation.current = self._evaluation.probe = None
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
    if not versions.is_supported_strategy(model.distribute_strategy):
        # The other workers trace no second function, so the collectives of one here would not match theirs.
        return versions.UNSUPPORTED_STRATEGY
    return internals.why_unusable(model, getattr(model, "optimizer", None))


def _store_rest(logs: EpochLogs, results: PassResults | None, taken: set[str]) -> None:
    """Store what later callbacks have added to an epoch's logs, and the built-in metrics beside it."""
    taken = taken | logs.write()
    if results is not None:
        results.release(taken)
