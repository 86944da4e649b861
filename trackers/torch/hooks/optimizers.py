"""Hooks on an optimizer's step, however it is wrapped, subclassed or given a closure."""

import gc
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from ..internals import is_inside_steps, takes_step_hooks

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
# Marks a hook, so that torch.compile runs it as it is, between graphs.
uncompiled: Callable[[Callable[..., Any]], Callable[..., Any]] = torch.compiler.disable


def held(optimizers: Iterable[Optimizer]) -> set[int]:
    """The identities of the parameters that these optimizers update."""
    return {id(p) for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]}


def with_inner(optimizer: Any) -> list[Optimizer]:
    """An optimizer and those that it wraps, as far as they can take hooks; any of them may be stepped."""
    found, queue = [], [optimizer]
    for candidate in queue:
        attributes = getattr(candidate, "__dict__", {})
        if takes_step_hooks(candidate):
            found.append(candidate)
        if "param_groups" in attributes or hasattr(type(candidate), "step") or not found:
            queue += [v for v in attributes.values() if _is_optimizer(v) and not any(v is q for q in queue)]
    return found


def discover(parameters: Iterable[Tensor]) -> list[list[Optimizer]]:
    """Search the process for optimizers that hold some of `parameters`. Those that overlap form a group.

    Groups come in the order of their parameters, since the collector's order differs from run to run.
    """
    places = {id(parameter): place for place, parameter in enumerate(parameters)}

    def covered(*optimizers: Optimizer) -> set[int]:
        return {places[identity] for identity in held(optimizers) & places.keys()}

    everywhere = filter(_is_optimizer, gc.get_objects())
    found = [o for o in everywhere if takes_step_hooks(o) and covered(o)]
    groups: list[list[Optimizer]] = []
    # The widest first, so that it gathers all those that it overlaps.
    for candidate in sorted(found, key=lambda o: (-len(covered(o)), min(covered(o)), type(o).__name__)):
        if group := next((group for group in groups if covered(*group) & covered(candidate)), None):
            group.append(candidate)
        else:
            groups.append([candidate])
    return sorted(groups, key=lambda group: min(covered(*group)))


def _is_optimizer(value: Any) -> bool:
    return issubclass(type(value), Optimizer)  # isinstance would wake lazy proxies


class StepHooks:
    """Calls `before` once a step, when the gradients exist and the weights are unchanged, then `after`.

    `before` gets the optimizer, and the `grad_scaler` that its step was given, if any.
    The optimizers are held weakly, and `on_gone` is called as each one is collected.
    """

    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        before: Callable[[Optimizer, Any], None],
        after: Callable[[], None],
        on_gone: Callable[[Any], None],
    ) -> None:
        self._references = [weakref.ref(optimizer, on_gone) for optimizer in optimizers]
        self._before = before
        self._before_uncompiled = uncompiled(before)
        self._after = after
        self._depth = 0
        self._handles: list[RemovableHandle] = []
        for optimizer in optimizers:
            self._handles += [
                optimizer.register_step_pre_hook(uncompiled(self._enter)),
                optimizer.register_step_post_hook(uncompiled(self._leave)),
            ]
        self._closure_pending = False

    def optimizers(self) -> list[Optimizer]:
        """Those that are still alive."""
        return [optimizer for reference in self._references if (optimizer := reference()) is not None]

    def repeating_closure(self) -> bool:
        """Whether a step that has been read is still running, as in a line search."""
        return self._depth > 0 and not self._closure_pending and is_inside_steps(1)

    def remove(self) -> None:
        """Take the hooks off."""
        for handle in self._handles:
            handle.remove()
        self._references = []

    def _enter(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments | None:
        # A step that raised never reached `_leave`, so the depth alone cannot be trusted.
        if self._depth and is_inside_steps(2):
            self._depth += 1
            return None
        self._depth = 1
        positional = len(args) > 1 and callable(args[1])
        closure = args[1] if positional else kwargs.get("closure")
        self._closure_pending = callable(closure)
        if not callable(closure):
            self._before(optimizer, kwargs.get("grad_scaler"))
            return None

        def read_after_closure(*given: Any, **named: Any) -> Any:
            loss = closure(*given, **named)
            # Later evaluations are at trial weights; the first is at those that the step starts from.
            if self._closure_pending:
                self._closure_pending = False
                self._before_uncompiled(optimizer, None)
            return loss

        if positional:
            return (args[0], read_after_closure, *args[2:]), kwargs
        return args, {**kwargs, "closure": read_after_closure}

    def _leave(self, *_: Any) -> None:
        self._depth = max(0, self._depth - 1)
        if not self._depth:
            self._after()
