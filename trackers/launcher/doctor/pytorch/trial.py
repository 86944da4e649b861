"""The script's PyTorch model, optimizer and batch, for the experiments."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .....analysis.findings.finding import NotChecked
from ....program.source import Place, running_place
from ....recording.patches import patched
from ....recording.torch_transfer import as_numpy
from ..trial import Array, Facts, Operation
from .tape import Call, Constant, Result, Tape, calls_behind, replay, tensors_in

_CROSS_ENTROPIES = ("CrossEntropyLoss", "NLLLoss", "cross_entropy", "nll_loss")
_LEAST_AGREEMENT = 0.8  # the cosine between the script's gradient and the one of the repeated pass


class Snapshot:
    """The weights, buffers and optimizer's state of one moment."""

    def __init__(self, tensors: Sequence[Tensor], optimizer: Optimizer | None) -> None:
        self.saved = [(tensor, tensor.detach().clone()) for tensor in tensors]
        self._optimizer = optimizer
        self._state = (
            {key: copy.deepcopy(value) for key, value in optimizer.state.items()} if optimizer else {}
        )

    def restore(self) -> None:
        with torch.no_grad():
            for tensor, value in self.saved:
                tensor.copy_(value)
        if self._optimizer:
            self._optimizer.state.clear()
            self._optimizer.state.update({key: copy.deepcopy(value) for key, value in self._state.items()})


def has_hard_labels(losses: Sequence[Result]) -> bool:
    """Whether the loss is one plain cross-entropy, as it is or scaled."""
    call = losses[0].call if len(losses) == 1 else None
    while call and call.name in ("mean", "sum", "div", "true_divide") and len(call.sources) == 1:
        call = call.sources[0].call if isinstance(call.sources[0], Result) else None
    if call is None or call.name not in _CROSS_ENTROPIES or len(call.sources) < 2:
        return False
    smoothing = getattr(call.function, "label_smoothing", None) or call.arguments[1].get("label_smoothing")
    return (
        not smoothing
        and isinstance(labels := call.sources[1], Constant)
        and not labels.value.is_floating_point()
    )


class TorchTrial:
    def __init__(
        self,
        facts: Facts,
        parameters: Mapping[str, Tensor],
        optimizer: Optimizer | None,
        snapshot: Snapshot,
        losses: Sequence[tuple[Result | None, float]],
        gradients: Mapping[str, Tensor],
        rates: Sequence[float],
        clip: Callable[[Sequence[Tensor]], object],
        made_at: Mapping[Any, Place],
    ) -> None:
        """`losses` are those that the script back-propagated, and `gradients` what they gave.

        `rates` has the peak rate of each of the optimizer's groups.
        """
        self.facts = facts
        self._parameters, self._optimizer, self._snapshot = parameters, optimizer, snapshot
        self._losses, self._gradients, self._rates, self._clip, self._made_at = (
            losses,
            gradients,
            rates,
            clip,
            made_at,
        )
        self._results = [result for result, _ in losses if result]
        self._calls = calls_behind(self._results)
        own = [each for each in facts.parameters if each.is_held and each.has_gradient]
        self._trained = [parameters[each.path] for each in own or facts.parameters]
        self._adam: Optimizer | None = None

    def inputs(self) -> list[Array]:
        return [_array(constant.value) for constant in self._inputs]

    def targets(self) -> list[Array]:
        constants = (each for call in self._calls for each in call.sources if isinstance(each, Constant))
        others = (
            each.value for each in constants if each not in self._inputs and not each.value.requires_grad
        )
        return [_array(tensor) for tensor in others if tensor.layout is torch.strided]

    def restore(self) -> None:
        self._snapshot.restore()
        self._adam = None
        torch.manual_seed(0)

    def step(self, rate: float, *, own_optimizer: bool) -> float:
        if not self._is_faithful:
            raise NotChecked(
                "The way from the batch to the loss cannot be repeated outside the script's own loop."
            )
        if own_optimizer and self._optimizer:
            optimizer = self._optimizer
            for group, peak in zip(optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate * peak / (max(self._rates) or 1)
        else:
            optimizer = self._adam = self._adam or torch.optim.Adam(self._trained, rate)

        def backward() -> Tensor:
            loss = self._backward()
            if own_optimizer:
                self._clip(self._trained)
            return loss

        if (
            inspect.signature(type(optimizer).step).parameters.get("closure", _OPTIONAL).default
            is _OPTIONAL.empty
        ):
            return float(optimizer.step(backward))  # type: ignore[arg-type]
        loss = backward()
        optimizer.step()
        return float(loss)

    def loss(self, inputs: Sequence[Array]) -> float:
        with torch.no_grad():
            return float(self._loss(replay(self._calls, self._instead(inputs))))

    def moved(self) -> set[str]:
        changed = {id(tensor) for tensor, value in self._snapshot.saved if not torch.equal(tensor, value)}
        return {path for path, tensor in self._parameters.items() if id(tensor) in changed}

    def with_gradient(self) -> set[str]:
        return {
            path for path, p in self._parameters.items() if p.grad is not None and p.grad.to_dense().any()
        }

    def outputs(self, inputs: Sequence[Array]) -> Array:
        last = self._model_calls[-1]
        with self._evaluating():
            results = replay(calls_behind([Result(last, 0)]), self._instead(inputs))[last]
        if (found := _first_numbers(results)) is None:
            raise NotChecked("The model gives only its loss, and no outputs.")
        return found

    def trace(self, inputs: Sequence[Array]) -> list[Operation]:
        operations: list[Operation] = []
        running: list[nn.Module] = []

        def call_module(call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            running.append(module)
            try:
                return call(module, *args, **kwargs)
            finally:
                running.pop()

        def note(name: str, args: Any, kwargs: Any, result: Any) -> None:
            if running and (numbers := _first_numbers(list(tensors_in(result)))) is not None:
                stock = [m for m in running if type(m).__module__.startswith("torch.") and m in self._made_at]
                layer = (
                    self._made_at[stock[-1]]
                    if stock and type(running[-1]).__module__.startswith("torch.")
                    else None
                )
                operations.append(Operation(name, running_place(), numbers, layer))

        tape = Tape()
        tape.is_recording, tape.on_function = False, note
        with patched(nn.Module, "__call__", call_module), tape:
            self.outputs(inputs)
        return operations

    @cached_property
    def _model_calls(self) -> list[Call]:
        """From the one that takes the batch to the one that gives the outputs."""
        calls = [
            c
            for c in self._calls
            if isinstance(c.function, nn.Module) and any(True for _ in c.function.parameters())
        ]
        if not calls:
            raise NotChecked("The loss was not seen to come from a call of a module.")
        is_reused = any(call.function is calls[0].function for call in calls[1:])
        return (
            calls[:1]
            if is_reused
            else [call for call in calls if calls[0] in calls_behind([Result(call, 0)])]
        )

    @cached_property
    def _inputs(self) -> list[Constant]:
        first = self._model_calls[0]
        # Transformers' models take their arguments by name, in any order.
        main = first.arguments[1].get(getattr(first.function, "main_input_name", ""))
        found = [each for each in first.sources if isinstance(each, Constant) and each.value.ndim]
        if not found or any(each.value.layout is not torch.strided for each in found):
            raise NotChecked("The model is not given its batch as plain tensors.")
        return sorted(found, key=lambda each: each is not main)

    @cached_property
    def _is_faithful(self) -> bool:
        """Whether going the recorded way again gives the script's own loss and gradients."""
        if not self._losses or len(self._results) < len(self._losses) or not self._gradients:
            return False
        self.restore()
        loss, own = float(self._backward(same_draws=True)), sum(value for _, value in self._losses)
        again = {path: p.grad for path, p in self._parameters.items() if p.grad is not None}
        if again.keys() != self._gradients.keys() or abs(loss - own) > 0.05 * abs(own) + 1e-6:
            return False
        ours, its = (
            torch.cat([each[path].to_dense().flatten().cpu().double() for path in again])
            for each in (again, self._gradients)
        )
        self.restore()
        return not bool(ours @ its < _LEAST_AGREEMENT * ours.norm() * its.norm())

    def _backward(self, *, same_draws: bool = False) -> Tensor:
        for parameter in self._parameters.values():
            parameter.grad = None
        with torch.enable_grad():
            loss = self._loss(replay(self._calls, same_draws=same_draws))
            loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def _loss(self, results: Mapping[Call, list[Tensor]]) -> Tensor:
        return torch.stack([results[each.call][each.position].reshape(()) for each in self._results]).sum()

    def _instead(self, inputs: Sequence[Array]) -> dict[Constant, Tensor]:
        pairs = zip(self._inputs, inputs, strict=True)
        return {
            each: torch.as_tensor(array.copy()).to(each.value.device, each.value.dtype)
            for each, array in pairs
        }

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        models = [call.function for call in self._calls if isinstance(call.function, nn.Module)]
        modes = [(layer, layer.training) for model in models for layer in model.modules()]
        # Where the script calls `forward` itself, the model's own code was recorded in training mode.
        if any("dropout" in call.name for call in self._calls if call.number < self._model_calls[-1].number):
            raise NotChecked("Dropout is applied outside any call of a module, so it cannot be switched off.")
        try:
            for model in models:
                model.eval()
            with torch.no_grad():
                yield
        finally:
            for layer, mode in modes:
                layer.training = mode


_OPTIONAL = inspect.Parameter("closure", inspect.Parameter.KEYWORD_ONLY, default=None)


def _array(tensor: Tensor) -> Array:
    return as_numpy(tensor.detach().cpu()).copy()


def _first_numbers(tensors: Sequence[Tensor]) -> Array | None:
    plain = (
        t
        for t in tensors
        if t.is_floating_point() and t.ndim and t.layout is torch.strided and not t.is_nested
    )
    return next(map(_array, plain), None)
