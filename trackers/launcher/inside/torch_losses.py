"""Logs as a step's loss what was back-propagated for it: the sum, where gradients accumulate."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor

from ....core.names import LOSS
from ...recording.recorder import Recorder
from ...torch.tensors import capturing

_MOST_WITHOUT_A_STEP = 512  # backward passes; after so many, each is taken for an iteration

Value = float | Tensor


class Losses:
    """Models are known by their names in the series, and a sole model's is None."""

    def __init__(self, recorder: Recorder, models: Callable[[], set[str | None]]) -> None:
        self._recorder = recorder
        self._models = models
        self._pending: list[Value] = []  # of the backward passes whose gradients wait for a step
        self._before_any_step: list[Value] | None = []
        self._logs_each_pass = False
        self._series: dict[str | None, str] = {None: LOSS}
        self._unnamed: dict[str | None, Value] = {}
        self._sharing: set[str | None] = set()  # models that step on another's loss
        recorder.life.on_finish(self._close)

    def before_backward(self, parameters: Iterable[Tensor]) -> None:
        self._log_unnamed()
        if self._pending and all(parameter.grad is None for parameter in parameters):
            self._pending = []  # those gradients were thrown away, as after an attack on the input

    def value_of(self, tensors: Sequence[Any], weights: Sequence[Any]) -> Value | None:
        """Read it before the backward pass, since the script may change the tensor in place afterwards."""
        if not all(isinstance(tensor, Tensor) and tensor.numel() == 1 for tensor in tensors):
            self._recorder.warnings.once(
                "launcher loss",
                "The loss cannot be told, since backward() is called on more than one number. All else is "
                "tracked. To chart it, call gradwatch.start() and run.log() in the script.",
            )
            return None
        if capturing():
            return None
        values = list(map(_read, tensors))
        for index, weight in enumerate(weights):
            values[index] = values[index] * (1 if weight is None else _read(weight))
        return _sum(values)

    def after_backward(self, value: Value, *, has_optimizer: bool, in_closure: bool) -> None:
        if self._logs_each_pass or not has_optimizer:
            return self._recorder.log({LOSS: value})
        # A line search tries other weights, and its first pass is at those that the step begins with.
        if not (in_closure and self._pending):
            self._pending.append(value)
        if self._before_any_step is not None:
            self._before_any_step.append(value)
            if len(self._before_any_step) >= _MOST_WITHOUT_A_STEP:
                self._close()
        return None

    def stepped(self, model: str | None) -> None:
        pending, self._pending = self._pending, []
        self._before_any_step, self._logs_each_pass = None, False
        if not pending:
            self._sharing.add(model)
        elif model in self._series:
            self._recorder.log({self._series[model]: _sum(pending)})
        else:
            self._unnamed[model] = _sum(pending)

    def _log_unnamed(self) -> None:
        """By the next backward pass it is clear whether the other optimizers have losses of their own."""
        while self._unnamed:
            model, value = self._unnamed.popitem()
            is_alone = not self._models() - self._sharing - {model}
            self._series[model] = LOSS if is_alone else f"{LOSS}_{str(model).replace('/', '_')}"
            self._recorder.log({self._series[model]: value})

    def _close(self) -> None:
        """An optimizer that never steps is a fault, which the loss must show."""
        self._log_unnamed()
        held, self._before_any_step = self._before_any_step, None
        for value in held or ():
            self._logs_each_pass, self._pending = True, []
            self._recorder.log({LOSS: value})


def _read(tensor: Tensor) -> Value:
    plain = tensor.detach()
    return float(plain) if plain.is_cpu and type(plain) is Tensor else plain.reshape(()).clone()


def _sum(values: Sequence[Value]) -> Value:
    if len({getattr(value, "device", None) for value in values} - {None}) > 1:
        values = [float(value) for value in values]
    return sum(values[1:], values[0])
