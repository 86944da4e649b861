"""A callback for Hugging Face's `Trainer`."""

import math
from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback

from ...core.names import LOSS
from ...formats.naming import scope_of
from ..gradients import DEFAULT_EVERY
from ..run.batches import count_samples
from ..run.run import Run
from .trainer_tracker import TrainerTracker
from .transformers_internals import step_batches, step_loss

_SPEEDS = ("runtime", "samples_per_second", "steps_per_second", "tokens_per_second")
_SUMMARY = ("total_flos", "train_loss", *(f"train_{speed}" for speed in _SPEEDS))
_WATCHED = {"grad_norm": "grad_norm/unclipped", "learning_rate": "optim/lr"}
_MOST_LABELS = 20  # each label of a classifier would be two settings


class TransformersCallback(TrainerCallback):  # type: ignore[misc]
    """Stores the logs, gradient norms and timing of a Hugging Face `Trainer`.

    Steps are the trainer's `global_step`, so the first is 1.

    Args:
        run: What `gradwatch.start` returned.
        every: Each parameter is recorded once in this many optimizer steps.

    Raises:
        TypeError: `run` is not a run.
        ValueError: `every` is not a whole number from 1.

    Example:
        Trainer(model, arguments, callbacks=[gradwatch.TransformersCallback(run)]).train()
    """

    def __init__(self, run: Run, *, every: int = DEFAULT_EVERY) -> None:
        self._hooks = TrainerTracker(run, every)
        self._losses: list[Any] = []  # of this step's micro-batches, each already divided by their number
        self._has_step_losses = False
        self._all_finite = True  # since the trainer's last log

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        hooks, self._losses = self._hooks, []
        hooks.set_rank(args.process_index)
        with hooks.recorder.warnings.guard("storing the trainer's settings"):
            hooks.configure(_settings(args, given["model"]))
        hooks.listen_to_loaders(lambda: given.get("train_dataloader"))
        hooks.begin(state.global_step + 1, given["model"], given["optimizer"], restored=state.global_step > 0)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if (batches := step_batches()) is None:
            self._hooks.recorder.warnings.once(
                "trainer batches", "This Trainer does not show its batches, so samples are not counted."
            )
        self._hooks.batch(state.global_step + 1, sum(filter(None, map(count_samples, batches or ()))) or None)
        self._hooks.took_batches(len(batches or ()))

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        if (loss := step_loss()) is not None:
            self._losses.append(loss)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._hooks.recorder.warnings.guard("storing the step's loss"):
            self.on_substep_end()
            losses, self._losses = self._losses, []
            if losses:
                self._store_loss(args, state, sum(losses[1:], losses[0]))
        self._between(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._hooks.remember_weights(model, state.global_step)
        self._between(args, state, control)

    def on_log(
        self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], model: Any = None, **_: Any
    ) -> None:
        hooks = self._hooks
        with hooks.recorder.warnings.guard("storing the trainer's metrics"):
            hooks.set_rank(args.process_index)
            prefix = _evaluation_prefix(logs)
            if prefix is not None and not hooks.training:
                own = {key: value for key, value in logs.items() if key.startswith(prefix)}
                hooks.write_evaluation(self._named(own, prefix), model)
                return
            rest = {key: value for key, value in logs.items() if not self._is_measured(key)}
            values = self._named(rest, prefix)
            if "loss" in logs and prefix is None:
                values |= self._logged_loss(args, state, logs)
            if hooks.training or state.global_step:
                hooks.write(values, state.global_step)
            else:
                hooks.write_evaluation(values, model)

    def on_predict(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any], **given: Any
    ) -> None:
        self.on_log(args, state, control, metrics, **given)
        self._hooks.idle()

    def on_prediction_step(self, *_: Any, **__: Any) -> None:
        self._hooks.pause()

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if args.load_best_model_at_end and (best := getattr(state, "best_global_step", None)):
            self._hooks.remember_weights(model, best)
        self._hooks.end()

    def _between(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Keep evaluating and saving out of the step's time and its wait for input."""
        if control.should_evaluate or control.should_save:
            self._hooks.pause()
        else:
            self._hooks.idle()

    on_evaluate = on_save = _between

    def _store_loss(self, args: Any, state: Any, loss: Any) -> None:
        self._has_step_losses = True
        if args.world_size > 1:
            # With its filter on, the trainer has waited for the device already.
            self._all_finite &= not args.logging_nan_inf_filter or math.isfinite(loss)
            if _logs_each_step(args, state) and self._all_finite:
                return  # the trainer's own log has the mean over the ranks
        self._hooks.write({self._hooks.name("loss"): loss}, state.global_step)

    def _logged_loss(self, args: Any, state: Any, logs: Mapping[str, Any]) -> dict[str, Any]:
        """What to keep of the trainer's mean since its last log, which leaves out NaN and infinity."""
        hooks, loss = self._hooks, logs["loss"]
        all_finite, self._all_finite = self._all_finite, True
        if self._has_step_losses and (args.world_size == 1 or not all_finite):
            return {}
        # With loss scaling, a gradient that overflows is no sign of a loss that does.
        overflowed = not math.isfinite(logs.get("grad_norm") or 0) and (not args.fp16 or loss == 0)
        if args.logging_nan_inf_filter and overflowed:
            loss = math.nan
        if not self._has_step_losses:
            hooks.recorder.warnings.once(
                "trainer loss",
                "This Trainer does not show each step's loss, so train/loss has its logs only.",
            )
        each_step = _logs_each_step(args, state)
        name = hooks.name("loss") if each_step or not self._has_step_losses else f"{LOSS}_all_ranks"
        if not each_step and not hooks.recorder.meta(name).get("running_mean"):
            hooks.recorder.define(name, running_mean=True)
        return {name: loss}

    def _is_measured(self, key: str) -> bool:
        """Whether this key of the logs is recorded at every step anyway."""
        return key == "loss" or (key in _WATCHED and self._hooks.is_measured(_WATCHED[key]))

    def _named(self, logs: Mapping[str, Any], prefix: str | None) -> dict[str, Any]:
        return {self._series_name(key, prefix, "total_flos" in logs): value for key, value in logs.items()}

    def _series_name(self, key: str, prefix: str | None, is_summary: bool) -> str:
        if prefix is not None and key.startswith(prefix):
            first, _, dataset = prefix.partition("_")
            scope = "test" if first == "predict" else scope_of(first)
            if scope is None:
                scope, dataset = prefix.removesuffix("_"), ""
            # The training set measured as a whole is not what `train/` holds: each batch as it was met.
            spelled = f"{'train_eval' if scope == 'train' else scope}/{dataset}{key.removeprefix(prefix)}"
        elif key in _SUMMARY and (is_summary or key != "train_loss"):
            return f"summary/{key}"
        elif key in _WATCHED:
            return _WATCHED[key]
        else:
            spelled = key if "/" in key or scope_of(key.partition("_")[0]) else f"train/{key}"
        return self._hooks.name(key, spelled)


def _evaluation_prefix(logs: Mapping[str, Any]) -> str | None:
    """The `metric_key_prefix` and its underscore, if these are the logs of `evaluate` or `predict`."""
    if "total_flos" in logs:
        return None
    prefixes = (key.removesuffix("steps_per_second") for key in logs if key.endswith("_steps_per_second"))
    return next((prefix for prefix in prefixes if f"{prefix}runtime" in logs), None)


def _logs_each_step(args: Any, state: Any) -> bool:
    return bool(args.logging_strategy == "steps" and state.logging_steps == 1)


def _settings(args: Any, model: Any) -> dict[str, Any]:
    settings: dict[str, Any] = args.to_dict()
    config = getattr(model, "config", None)
    if hasattr(config, "to_dict"):
        described = config.to_dict()  # type: ignore[union-attr]
        if len(described.get("id2label") or ()) > _MOST_LABELS:
            described["num_labels"] = len(described.pop("id2label"))
        described.pop("label2id", None)
        settings |= {f"model.{key}": value for key, value in described.items()}
    for adapter, own in (getattr(model, "peft_config", None) or {}).items():
        settings[f"peft.{adapter}"] = own.to_dict()
    return settings
