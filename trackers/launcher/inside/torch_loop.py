"""Follows a plain PyTorch loop: watches its models, and tells the losses and the loaders what happens."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ...recording.patches import patch
from ...run.run import tracking_of
from ...torch.framework import TorchFramework
from ...torch.hooks.optimizers import uncompiled
from ...torch.model_tree import parameters_of, unwrapped
from ...torch.watcher import Watcher
from .loaders import Loaders
from .script_run import ScriptRun
from .torch_losses import Losses
from .torch_models import as_watched, find_models, leaves_of, names_of

_MOST_SEARCHES = 32  # each walks all the objects of the process


class TorchLoop:
    """It is made when the script first makes an optimizer or a loader, or runs a backward pass."""

    def __init__(self, script: ScriptRun) -> None:
        self.loaders = Loaders(script)
        self._script = script
        self._optimizers: list[weakref.ref[Optimizer]] = []
        self._names: dict[tuple[type, ...], str | None] = {}  # by the classes of a model's parts
        self._searches = 0
        self._is_due = True  # some optimizer's model has not been looked for
        self._has_watched = self._in_backward = self._in_closure = self._has_stepped = False
        self._scaled: list[tuple[weakref.ref[Tensor], Tensor]] = []  # what a gradient scaler made of losses
        self._losses: Losses | None = None
        self._stop_waiting: Callable[[], None] | None = None
        script.has_loop = True
        self.backward = uncompiled(self._backward)
        register_optimizer_step_pre_hook(uncompiled(self._before_step))
        register_optimizer_step_post_hook(uncompiled(self._after_step))
        patch(GradScaler, "scale", self._scale)
        patch(GradScaler, "step", self._scaler_step)
        script.on_start.append(self._begin_again)

    def add_optimizer(self, optimizer: Optimizer) -> None:
        """Its model is looked for at the next forward pass, by when it has its wrappers and its partners."""
        if self._script.follows_loop:
            self._optimizers = [*map(weakref.ref, self._alive()), weakref.ref(optimizer)]
            self._wait_for_forward()

    def _wait_for_forward(self) -> None:
        self._is_due = self._searches < _MOST_SEARCHES
        # Not torch's hook for all modules, at which a compiled model prints a warning.
        if self._is_due and self._stop_waiting is None:
            self._stop_waiting = patch(nn.Module, "__call__", self._first_forward)

    def _begin_again(self) -> None:
        self._names, self._has_watched, self._losses, self._searches = {}, False, None, 0
        self._is_due = True
        self.loaders.resume()
        if self._alive():
            self._wait_for_forward()

    def _first_forward(
        self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any
    ) -> Any:
        if not torch.compiler.is_compiling():
            self._watch(module, None)
        return call(module, *args, **kwargs)

    def _backward(
        self, call: Callable[..., Any], tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if self._in_backward or not self._script.follows_loop:  # a checkpoint runs a pass inside the pass
            return call(tensors, grad_tensors, *args, **kwargs)
        roots, value, guard = _listed(tensors), None, self._script.warnings.guard("following the loss")
        if self._is_due:
            self._watch(None, roots)
        with guard:
            if self._script.is_automatic:
                recorder = self._script.recorder()
                self._losses = self._losses or Losses(recorder, self._model_names)
                self._losses.before_backward(self._parameters())
                self.loaders.backward_follows(recorder.steps)
                unscaled = [next((loss for s, loss in self._scaled if s() is root), root) for root in roots]
                value = self._losses.value_of(unscaled, () if grad_tensors is None else _listed(grad_tensors))
        self._in_backward = True
        try:
            result = call(tensors, grad_tensors, *args, **kwargs)
        finally:
            self._in_backward = False
        with guard:
            if self._losses and value is not None:
                self._losses.after_backward(
                    value, has_optimizer=bool(self._alive()), in_closure=self._in_closure
                )
        return result

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        self._in_closure = True
        if self._script.follows_loop and not any(each() is optimizer for each in self._optimizers):
            self.add_optimizer(optimizer)  # a copy, or one that was loaded whole

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        self._in_closure = False
        if self._losses and self._script.follows_loop:
            with self._script.warnings.guard("following the loss"):
                watchers = (w for w in self._watchers() if any(each is optimizer for each in w.optimizers()))
                self._losses.stepped(next((watcher.reporter.model_name for watcher in watchers), None))
                self._has_stepped = True

    def _scale(self, scale: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
        scaled = scale(scaler, outputs)
        if not torch.compiler.is_compiling() and isinstance(scaled, Tensor) and scaled is not outputs:
            self._scaled = [
                *(pair for pair in self._scaled if pair[0]() is not None),
                (weakref.ref(scaled), outputs.detach()),
            ]
        return scaled

    def _scaler_step(
        self, step: Callable[..., Any], scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        self._has_stepped = False
        result = step(scaler, optimizer, *args, **kwargs)
        if not self._has_stepped:  # it skips a step that overflows, whose loss may be the first NaN
            self._after_step(optimizer)
        return result

    def _watch(self, called: nn.Module | None, losses: Sequence[Any] | None) -> None:
        if self._stop_waiting:
            self._stop_waiting()
        self._stop_waiting = None
        if not self._script.follows_loop:
            return
        self._is_due = False
        self._searches += 1
        with self._script.warnings.guard("finding the model"):
            run = self._script.run()
            if self._script.is_scripts_own and self._script.recorder().watching and not self._has_watched:
                return
            new = [o for o in self._alive() if not any(o in w.optimizers() for w in self._watchers())]
            trained = list(map(parameters_of, new))
            if losses and not (self._has_watched or new):
                trained = [[leaf for loss in losses if isinstance(loss, Tensor) for leaf in leaves_of(loss)]]
            if not self._has_watched:
                self._script.pass_earlier_steps()
            models = find_models(trained, called)
            for parts, name in zip(models, self._name(models), strict=True):
                run.watch(as_watched(parts), name=name)
                self._has_watched = True
            if not self._has_watched and losses:
                self._script.warnings.once(
                    "launcher model",
                    "The model cannot be told, so no gradient norms are recorded. All else is tracked. "
                    "To have them, call gradwatch.start() and run.watch() in the script.",
                )

    def _name(self, models: list[tuple[Any, ...]]) -> list[str | None]:
        """A sole model needs no name. A later one, as for the next fold, takes that of its kind."""
        kinds = [tuple(type(unwrapped(part)) for part in parts) for parts in models]
        if len(models) == 1 and (not self._names or kinds[0] in self._names):
            return [self._names.setdefault(kinds[0], None)]
        names: list[str | None] = [*names_of([parts[0] for parts in models])]
        self._names |= dict(zip(kinds, names, strict=True))
        return names

    def _alive(self) -> list[Optimizer]:
        return [optimizer for each in self._optimizers if (optimizer := each()) is not None]

    def _parameters(self) -> Iterator[Tensor]:
        return (p for optimizer in self._alive() for p in parameters_of(optimizer))

    def _watchers(self) -> list[Watcher]:
        return tracking_of(self._script.run()).framework(TorchFramework).active()

    def _model_names(self) -> set[str | None]:
        return {watcher.reporter.model_name for watcher in self._watchers() if watcher.optimizers()}


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
