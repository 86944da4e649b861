"""Follows a PyTorch script up to its first optimizer step, and makes a trial of what it saw."""

import linecache
import re
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import has_torch_function
from torch.utils.weak import WeakIdKeyDictionary

from .....core.own_files import OwnFiles
from ....program.source import Place, running_place
from ....recording.patches import patch
from ....torch.checks.probe import ProgramProbe
from ....torch.internals import is_layer_of
from ....torch.model_tree import ModelTree, is_built, parameters_of
from ...inside.torch_models import as_watched, find_models, leaves_of
from ..trial import Facts, Parameter, Rate, Trial
from .layers import Layers, is_called_by_the_script
from .tape import Result, Tape, calls_behind, tensors_in
from .trial import Snapshot, TorchTrial, has_hard_labels

# An attack on the input clears its gradients some tens of times, and accumulation adds up hundreds.
_MOST_CLEARED, _MOST_PASSES, _MOST_EMPTY_STEPS = 64, 1100, 16
_CLEARS = re.compile(r"zero_grad|\.grad\b")


class FirstStep:
    def __init__(self, conclude: Callable[[Callable[[], Trial]], NoReturn]) -> None:
        self._conclude = conclude
        self._tape = Tape()
        self._layers = Layers()
        self._first_rates: weakref.WeakKeyDictionary[Optimizer, list[float]] = weakref.WeakKeyDictionary()
        self._losses: dict[Place | None, tuple[Result | None, float]] = {}  # the first of each line
        self._leaves: dict[int, Tensor] = {}
        self._gradients: dict[int, Tensor] = {}  # that those losses gave
        self._unscaled: Any = WeakIdKeyDictionary()
        self._places: dict[str, Place | None] = {}
        self._clip: Callable[[Sequence[Tensor]], object] = lambda _: None
        self._batch_size: int | None = None
        self._passes = self._cleared = self._empty_steps = 0
        self._in_backward = False
        self._snapshot: Snapshot | None = None
        self._modules: list[nn.Module] = []
        self._parameters: dict[str, Tensor] = {}
        self._was_cleared = self._never_clears = False
        self._undo: list[Callable[[], object]] = []

    def install(self) -> None:
        ProgramProbe.traces_first_pass = True
        self._tape.on_function = lambda name, args, *_: self._layers.note_function(name, args)
        self._tape.__enter__()  # type: ignore[no-untyped-call]
        self._undo += [
            patch(nn.Module, "__call__", self._call_module),
            patch(nn.Module, "__init__", self._layers.make),
            patch(Optimizer, "__init__", self._make_optimizer),
            patch(Optimizer, "zero_grad", self._zero_grad),
            patch(nn.Module, "zero_grad", self._zero_grad),
            patch(GradScaler, "scale", self._scale),
            patch(torch.autograd, "backward", self._backward),
            patch(torch.nn.utils, "clip_grad_norm_", self._clipping),
            patch(torch.nn.utils, "clip_grad_value_", self._clipping),
            patch(torch.utils.data.DataLoader, "__iter__", self._iterate),
            patch(torch, "save", self._save),
            register_optimizer_step_pre_hook(self._before_step).remove,
            register_optimizer_step_post_hook(self._after_step).remove,
        ]

    def at_exit(self) -> None:
        if self._passes:
            self._stop(None, has_stepped=False)

    def _call_module(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with self._layers.running(module):
            return self._tape.call_module(call, module, *args, **kwargs)

    def _make_optimizer(
        self, make: Callable[..., None], optimizer: Optimizer, /, *args: Any, **kwargs: Any
    ) -> None:
        self._layers.make(make, optimizer, *args, **kwargs)
        self._first_rates[optimizer] = [float(group.get("lr") or 0) for group in optimizer.param_groups]

    def _zero_grad(self, clear: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        self._places["cleared"] = running_place()
        clear(*args, **kwargs)

    def _scale(self, scale: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
        scaled = scale(scaler, outputs)
        if isinstance(scaled, Tensor) and scaled is not outputs:
            self._unscaled[scaled] = outputs
        return scaled

    def _clipping(self, clip: Callable[..., Any], parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._clip = lambda tensors: clip(tensors, *args, **kwargs)
        return clip(parameters, *args, **kwargs)

    def _iterate(self, start: Callable[[Any], Any], loader: Any) -> Any:
        self._batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        return start(loader)

    def _save(self, save: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        if self._passes:  # a script whose optimizer never steps has got to its first checkpoint
            self._stop(None, has_stepped=False)
        save(*args, **kwargs)

    def _backward(
        self, call: Callable[..., None], tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if self._in_backward or not self._tape.is_recording:
            return call(tensors, grad_tensors, *args, **kwargs)
        self._in_backward, self._tape.is_recording, place = True, False, running_place()
        try:
            roots = [self._unscaled.get(root, root) for root in tensors_in(tensors)]
            if self._losses and not (self._has_gradients(self._leaves.values()) and self._first_rates):
                self._losses, self._leaves, self._cleared = {}, {}, self._cleared + 1
            is_new = place not in self._losses
            if is_new:
                is_plain = len(roots) == 1 and roots[0].numel() == 1 and grad_tensors is None
                self._losses[place] = (
                    (self._tape.source_of(roots[0]), float(roots[0].detach())) if is_plain else (None, 0)
                )
                self._leaves |= {id(leaf): leaf for root in roots for leaf in leaves_of(root)}
            call(tensors, grad_tensors, *args, **kwargs)
            self._passes += 1
            self._places["backward"] = place
            self._tape.end_pass()
            if is_new:
                # Parameters inside a reentrant checkpoint are in no graph.
                self._leaves |= {id(t): t for t in list(self._layers.uses) if t.grad is not None}
                self._gradients = {id(t): t.grad.clone() for t in self._leaves.values() if t.grad is not None}
        finally:
            self._in_backward, self._tape.is_recording = False, True
        by_hand = not self._first_rates and self._passes > 1
        if by_hand or self._cleared >= _MOST_CLEARED or self._passes >= _MOST_PASSES:
            self._stop(None, has_stepped=False)
        return None

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        own = parameters_of(optimizer)
        if self._snapshot is None and (self._passes or has_closure or self._has_gradients(own)):
            self._take_snapshot(optimizer)
            # The loop may clear them after its step, which only its source can show.
            sources = ("".join(linecache.getlines(file)) for file in OwnFiles().new().values())
            is_plain = self._passes and is_called_by_the_script() and "cleared" not in self._places
            self._never_clears = bool(is_plain) and not any(map(_CLEARS.search, sources))
            reached = [tensor for tensor in own if id(tensor) in self._gradients]
            had_any = any(self._gradients[id(tensor)].to_dense().any() for tensor in reached)
            self._was_cleared = had_any and not has_closure and not self._has_gradients(reached)

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        self._empty_steps += 1
        if self._snapshot is not None or self._empty_steps >= _MOST_EMPTY_STEPS:
            self._stop(optimizer, has_stepped=True)

    @staticmethod
    def _has_gradients(tensors: Any) -> bool:
        return any(t.grad is not None and bool(t.grad.to_dense().any()) for t in tensors)

    def _take_snapshot(self, optimizer: Optimizer | None) -> None:
        self._tape.is_recording = False
        leaves: list[Tensor] = [
            t for t in self._leaves.values() if isinstance(t, nn.Parameter) or t in self._layers.uses
        ]
        wanted = [*leaves, *parameters_of(optimizer)] if optimizer else leaves or list(self._leaves.values())
        parts = [part for model in find_models([wanted], None) for part in model]
        self._modules = [layer for part in parts if isinstance(part, nn.Module) for layer in part.modules()]
        named = ModelTree(as_watched(tuple(parts))).tensors
        loose = [tensor for tensor in wanted if not any(tensor is each for each in named.values())]
        named |= {
            _name_of(tensor, self._modules) or f"parameter_{index}": tensor
            for index, tensor in enumerate(dict.fromkeys(loose))
        }
        self._parameters = {path: t for path, t in named.items() if t.requires_grad and is_built(t)}
        buffers = [buffer for layer in self._modules for buffer in layer.buffers(False)]
        self._snapshot = Snapshot([*self._parameters.values(), *buffers], optimizer)
        self._tape.is_recording = True

    def _stop(self, optimizer: Optimizer | None, *, has_stepped: bool) -> NoReturn:
        optimizer = optimizer or next(iter(self._first_rates), None)
        if self._snapshot is None:
            self._take_snapshot(optimizer)
        self._tape.is_recording, self._tape.on_function = False, lambda *_: None
        # torch takes the tape off while it runs `backward` through it.
        if has_torch_function([torch.empty(0)]):
            self._tape.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        while self._undo:
            self._undo.pop()()
        self._conclude(partial(self._make_trial, optimizer, has_stepped))

    def _make_trial(self, optimizer: Optimizer | None, has_stepped: bool) -> Trial:
        assert self._snapshot is not None
        own = set(map(id, parameters_of(optimizer))) if optimizer else set()
        others = {id(p) for each in self._first_rates if each is not optimizer for p in parameters_of(each)}
        parameters = []
        for path, tensor in self._parameters.items():
            use = self._layers.uses.get(tensor)
            known = Parameter(
                path, tensor.numel(), None, id(tensor) in self._gradients, False, id(tensor) in own
            )
            if use:
                cut_at = use.cut_at or use.looked_at
                known = known._replace(place=use.place, has_run=True, cut_at=cut_at, standing=use.standing)
            parameters.append(
                known._replace(is_left_alone=id(tensor) in others or bool(use and use.is_fixed))
            )
        now, peaks = self._rates(optimizer)
        results = [result for result, _ in self._losses.values() if result]
        called = [c.function for c in calls_behind(results) if isinstance(c.function, nn.Module)]
        facts = Facts(
            parameters,
            Rate(type(optimizer).__name__, now, max(peaks), self._layers.made_at.get(optimizer))
            if optimizer and peaks
            else None,
            self._places.get("backward"),
            has_stepped,
            self._places.get("cleared") or self._places.get("backward") if self._was_cleared else None,
            self._never_clears,
            self._batch_size,
            has_hard_labels(results),
            any(
                is_layer_of(m, "_BatchNorm") and not m.track_running_stats
                for each in called
                for m in each.modules()
            ),
        )
        gradients = {
            path: self._gradients[id(t)] for path, t in self._parameters.items() if id(t) in self._gradients
        }
        losses = list(self._losses.values())
        return TorchTrial(
            facts,
            self._parameters,
            optimizer,
            self._snapshot,
            losses,
            gradients,
            peaks,
            self._clip,
            self._layers.made_at,
        )

    def _rates(self, optimizer: Optimizer | None) -> tuple[float, list[float]]:
        """The first step's rate, and each group's peak. There are none if the optimizer chooses its own."""
        groups = optimizer.param_groups if optimizer else []
        if not optimizer or any(group.get("lr") is None for group in groups):
            return 0.0, []
        first = [*self._first_rates.get(optimizer, ()), *[0.0] * len(groups)]
        peaks = [
            max(float(group["lr"]), float(group.get("max_lr", made)))
            for group, made in zip(groups, first, strict=False)
        ]
        return max(float(group["lr"]) for group in groups), peaks


def _name_of(tensor: Tensor, modules: Sequence[nn.Module]) -> str | None:
    return next((name for module in modules for name, value in vars(module).items() if value is tensor), None)
