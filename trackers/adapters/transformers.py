"""A callback for Hugging Face's `Trainer`."""

import math
from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback

from ...formats.naming import scope_of
from ..gradients import DEFAULT_EVERY
from ..run.batches import count_samples
from ..run.run import Run
from .following import LOSS, Follower
from .transformers_internals import step_batches, step_loss

_SPEEDS = ("runtime", "samples_per_second", "steps_per_second", "tokens_per_second")
_SUMMARY = ("total_flos", "train_loss", *(f"train_{speed}" for speed in _SPEEDS))
_MOST_LABELS = 20  # each label of a classifier would be two settings


class TransformersCallback(TrainerCallback):  # type: ignore[misc]
    """`Trainer(callbacks=[TransformersCallback(run)])` stores the trainer's logs, gradients and timing.

    Steps are the trainer's `global_step`, so the first is 1.
    """

    def __init__(self, run: Run, *, every: int = DEFAULT_EVERY) -> None:
        self._follower = Follower(run, every)
        self._losses: list[Any] = []  # of this step's micro-batches, each already divided by their number
        self._has_step_losses = False
        self._all_finite = True  # since the trainer's last log

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        follower, self._losses = self._follower, []
        follower.set_rank(args.process_index)
        with follower.recorder.warnings.guard("storing the trainer's settings"):
            follower.configure(_settings(args, given["model"]))
        follower.begin(
            state.global_step + 1, given["model"], given["optimizer"], restored=state.global_step > 0
        )

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        counts = [count_samples(batch) for batch in step_batches()]
        self._follower.batch(state.global_step + 1, sum(filter(None, counts)))

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        if (loss := step_loss()) is not None:
            self._losses.append(loss)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._follower.recorder.warnings.guard("storing the step's loss"):
            self.on_substep_end()
            losses, self._losses = self._losses, []
            if losses:
                self._store_loss(args, state, sum(losses[1:], losses[0]))
        self._between(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._follower.remember_weights(model, state.global_step)
        self._between(args, state, control)

    def on_log(
        self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], model: Any = None, **_: Any
    ) -> None:
        follower = self._follower
        with follower.recorder.warnings.guard("storing the trainer's metrics"):
            follower.set_rank(args.process_index)
            prefix = _evaluation_prefix(logs)
            if prefix is not None and not follower.training:
                own = {key: value for key, value in logs.items() if key.startswith(prefix)}
                follower.write_evaluation(self._named(own, prefix), model)
                return
            rest = {key: value for key, value in logs.items() if not self._is_measured(key)}
            values = self._named(rest, prefix)
            if "loss" in logs and prefix is None:
                values |= self._logged_loss(args, state, logs)
            if follower.training or state.global_step:
                follower.write(values, state.global_step)
            else:
                follower.write_evaluation(values, model)

    def on_predict(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any], **given: Any
    ) -> None:
        self.on_log(args, state, control, metrics, **given)
        self._follower.idle()

    def on_prediction_step(self, *_: Any, **__: Any) -> None:
        self._follower.pause()

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if args.load_best_model_at_end and (best := getattr(state, "best_global_step", None)):
            self._follower.remember_weights(model, best)
        self._follower.end()

    def _between(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Keep evaluating and saving out of the step's time and its wait for input."""
        if control.should_evaluate or control.should_save:
            self._follower.pause()
        else:
            self._follower.idle()

    on_evaluate = on_save = _between

    def _store_loss(self, args: Any, state: Any, loss: Any) -> None:
        self._has_step_losses = True
        if args.world_size > 1:
            # With its filter on, the trainer has waited for the device already.
            self._all_finite &= not args.logging_nan_inf_filter or math.isfinite(loss)
            if _logs_each_step(args, state) and self._all_finite:
                return  # the trainer's own log has the mean over the ranks
        self._follower.write({self._follower.name("loss"): loss}, state.global_step)

    def _logged_loss(self, args: Any, state: Any, logs: Mapping[str, Any]) -> dict[str, Any]:
        """What to keep of the trainer's mean since its last log, which leaves out NaN and infinity."""
        follower, loss = self._follower, logs["loss"]
        all_finite, self._all_finite = self._all_finite, True
        if self._has_step_losses and (args.world_size == 1 or not all_finite):
            return {}
        # With loss scaling, a gradient that overflows is no sign of a loss that does.
        overflowed = not math.isfinite(logs.get("grad_norm") or 0) and (not args.fp16 or loss == 0)
        if args.logging_nan_inf_filter and overflowed:
            loss = math.nan
        if not self._has_step_losses:
            follower.recorder.warnings.once(
                "trainer loss",
                "This Trainer does not show each step's loss, so train/loss has its logs only.",
            )
        each_step = _logs_each_step(args, state)
        name = follower.name("loss") if each_step or not self._has_step_losses else f"{LOSS}_all_ranks"
        if not each_step and not follower.recorder.meta(name).get("running_mean"):
            follower.recorder.define(name, running_mean=True)
        return {name: loss}

    def _is_measured(self, key: str) -> bool:
        """Whether this key of the logs is recorded at every step anyway."""
        watchers = self._follower.watchers
        if key == "grad_norm":
            return any(watcher.gives_norms() for watcher in watchers)
        return key == "loss" or (key == "learning_rate" and bool(watchers))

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
        elif key in ("grad_norm", "learning_rate"):
            return "grad_norm/unclipped" if key == "grad_norm" else "optim/lr"
        else:
            spelled = key if "/" in key or scope_of(key.partition("_")[0]) else f"train/{key}"
        return self._follower.name(key, spelled)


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
