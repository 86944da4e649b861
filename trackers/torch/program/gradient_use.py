"""Follows what becomes of the first gradients: which parameters get one, and whether a step uses it."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ....core.evidence import GradientsCleared
from ....core.program_evidence import GradientUse
from ..hooks.optimizers import held
from ..internals import uncoalesced
from ..measuring.arrivals import Arrivals
from ..model_tree import layers, parameters_of
from ..tensors import evenly_sampled, is_readable, local
from .graph import Graph

_MOST = 8  # tensors that are followed, of each sort


def has_gradient(tensor: Tensor) -> Tensor:
    """Like the other flags here, the answer stays on the tensor's device until `Arrivals` brings it."""
    if not tensor.is_leaf or (gradient := tensor.grad) is None:
        return _flag(False)
    return local(
        gradient.detach() if gradient.is_cpu or not gradient.is_sparse else uncoalesced(gradient)[1]
    ).any()


def same(one: Tensor, other: Tensor) -> Tensor:
    return (one == other).all() if (one.shape, one.device) == (other.shape, other.device) else _flag(False)


def _flag(value: bool) -> Tensor:
    return torch.tensor(value, device="cpu")


def _may_have_gradient(tensor: Tensor) -> bool:
    return bool(has_gradient(tensor)) if tensor.is_cpu else tensor.is_leaf and tensor.grad is not None


class Sample:
    """Some values of a tensor as they were. It does not keep the tensor alive."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = weakref.ref(tensor)
        self.was_unchanged = False  # at the last `check`
        self._values = self._read(tensor)

    def is_unchanged(self) -> Tensor:
        tensor = self.tensor()
        return _flag(False) if tensor is None else same(self._read(tensor), self._values)

    def check(self, arrivals: Arrivals) -> None:
        arrivals.then([self.is_unchanged()], lambda flag: setattr(self, "was_unchanged", bool(flag)))

    def _read(self, tensor: Tensor) -> Tensor:
        return evenly_sampled(local(tensor.detach()), 4096).clone()


class GradientFlow:
    """Counts from one model's first backward pass or step."""

    def __init__(self, arrivals: Arrivals) -> None:
        self._arrivals = arrivals
        self.passes = self.steps = 0
        self.reached: set[str] = set()
        self._empty_steps = self._discarded = self._discarded_new_batches = self._passes_at_step = 0
        self._stepped_first = False
        # A weight whose gradient no step has used yet, and whether that gradient was other than 0.
        self._fresh: tuple[str, Sample, Tensor] | None = None
        self._used = False
        self._unheld: dict[str, Sample] = {}

    def before_backward(
        self, step: int, same_batch: Tensor, by_hand: bool, report: Callable[[GradientsCleared], None]
    ) -> None:
        """With no optimizer, a change of the weights stands for a step."""
        if self._fresh is None or (tensor := self._fresh[1].tensor()) is None:
            return
        (path, sample, had_gradient), used = self._fresh, self._used

        def judge(had: Tensor, unchanged: Tensor, has: Tensor, same_batch: Tensor) -> None:
            if had and by_hand and not unchanged:
                report(GradientsCleared(step=step, cleared=not has, path=path))
            elif had and unchanged and not (by_hand or used or has):
                self._discarded += 1
                self._discarded_new_batches += not same_batch

        self._arrivals.then([had_gradient, sample.is_unchanged(), has_gradient(tensor), same_batch], judge)

    def after_backward(self, tensors: Mapping[str, Tensor], optimizers: list[Optimizer]) -> None:
        self.passes += 1
        reached = {path: t for path, t in tensors.items() if t.is_leaf and t.grad is not None}
        self.reached.update(reached)
        holds = held(optimizers)
        readable = ((path, t) for path, t in reversed(reached.items()) if is_readable(t))
        own = ((p, t) for p, t in readable if (id(t) in holds or not holds) and _may_have_gradient(t))
        self._fresh, self._used = next(((p, Sample(t), has_gradient(t)) for p, t in own), None), False
        if self.passes == 1 and holds:
            first, *_ = (t for t in tensors.values() if t.requires_grad)
            if id(first) not in holds and first.ndim > 1 and holds <= set(map(id, tensors.values())):
                return  # a head is trained on a backbone that is meant to stay fixed
            unheld = [path for path, t in reached.items() if id(t) not in holds and is_readable(t)]
            self._unheld = {path: Sample(reached[path]) for path in unheld[:_MOST]}

    def any_optimizer_steps(self) -> None:
        self._used = True

    def before_step(self, optimizer: Optimizer) -> None:
        self._stepped_first |= not (self.steps or self.passes)
        self.steps += 1
        self._used = True
        fresh = self._fresh
        expected = _flag(True) if self.passes == self._passes_at_step else fresh[2] if fresh else _flag(False)
        self._passes_at_step = self.passes
        parameters = parameters_of(optimizer)
        # On a device a few stand for all, and the one that is known to have had a gradient is among them.
        known: list[Tensor] = [tensor for tensor in parameters if fresh and tensor is fresh[1].tensor()]
        most = 1 if all(tensor.is_cpu for tensor in parameters) else _MOST
        some = islice(filter(_may_have_gradient, known + parameters), most)

        def judge(expected: Tensor, *have: Tensor) -> None:
            self._empty_steps += bool(expected) and not any(have)

        self._arrivals.then([expected, *map(has_gradient, some)], judge)

    def check(self) -> None:
        """Call this before `describe`."""
        for sample in self._unheld.values():
            sample.check(self._arrivals)

    def describe(self, step: int, cut: list[str]) -> GradientUse:
        # Several passes over one batch are how sharpness-aware and multi-task methods work.
        return GradientUse(
            step=step,
            passes=self.passes,
            steps=self.steps,
            empty_steps=self._empty_steps,
            stepped_first=self._stepped_first,
            discarded=self._discarded_new_batches if self.steps else self._discarded,
            cut=cut,
            unmoved=[
                path for path, sample in self._unheld.items() if self.steps > 2 and sample.was_unchanged
            ],
        )


class Unregistered:
    """Tensors that a model's layers keep as plain attributes, and that the loss depends on."""

    def __init__(self, model: Any, registered: set[int], graph: Graph) -> None:
        self._found: list[tuple[type, str, str, Sample]] = []
        for prefix, layer in layers(model):
            for name, value in vars(layer).items() if isinstance(layer, nn.Module) else ():
                if type(layer).__module__.startswith("torch.") or name in ("_parameters", "_modules"):
                    continue
                used = (t for t in _tensors_in(value) if id(t) in graph.leaves or t.grad_fn in graph.users)
                tensor = next((tensor for tensor in used if id(tensor) not in registered), None)
                if tensor is not None and len(self._found) < _MOST:
                    self._found.append((type(layer), name, prefix + name, Sample(tensor)))

    def check(self, arrivals: Arrivals) -> None:
        """Call this before `never_trained`."""
        for *_, sample in self._found:
            sample.check(arrivals)

    def never_trained(self, optimizers: list[Optimizer]) -> list[tuple[type, str, str]]:
        """The class, attribute and path of each that is still the same tensor, with the same values."""
        holds = held(optimizers)
        return [
            (kind, name, path)
            for kind, name, path, sample in self._found
            if sample.was_unchanged and id(sample.tensor()) not in holds
        ]


def _tensors_in(value: Any, depth: int = 2) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield from [value] if value.requires_grad else ()
    elif isinstance(value, nn.Module):
        yield from (tensor for tensor in value.parameters() if tensor.requires_grad)
    elif depth and type(value) in (list, tuple, dict) and len(value) <= 256:
        items: Iterable[Any] = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from _tensors_in(item, depth - 1)
