"""Records the script's way from a batch to its loss, so that it can be gone again with other weights.

A call of a module is one entry, whatever happens inside it. So is each of torch's functions that the script
applies to a result. Every other tensor is kept as a constant.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ....torch.model_tree import unwrapped

_UNRECORDED = frozenset(
    {"backward", "grad", "register_hook", "retain_grad", "item", "size", "dim", "__set__"}
)
_numbers = itertools.count()


@dataclass(eq=False)
class Constant:
    value: Tensor


@dataclass(eq=False)
class Call:
    function: Any
    arguments: tuple[Sequence[Any], Mapping[str, Any]]  # with a `Result` or a `Constant` for each tensor
    sources: list["Result | Constant"]
    with_gradients: bool = field(default_factory=torch.is_grad_enabled)
    random_state: tuple[Tensor, Tensor | None] = field(default_factory=lambda: _random_state())
    number: int = field(default_factory=_numbers.__next__)

    @property
    def name(self) -> str:
        return name_of(self.function)


class Result(NamedTuple):
    call: Call
    position: int  # among the tensors that the call gave


class Tape(TorchFunctionMode):
    """It keeps a call only as long as the script keeps a tensor that came from it."""

    def __init__(self) -> None:
        super().__init__()
        self.is_recording = True
        self.on_function: Callable[[str, Sequence[Any], Mapping[str, Any], Any], None] = lambda *_: None
        self._results: Any = WeakIdKeyDictionary()
        self._depth = self._pass_began = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._depth or not self.is_recording or name_of(func) in _UNRECORDED:
            result = func(*args, **kwargs)
        else:
            result = self._record(func, func, args, kwargs)
        with suppress(Exception):
            self.on_function(name_of(func), args, kwargs, result)
        return result

    def call_module(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._depth or not self.is_recording:
            return call(module, *args, **kwargs)
        return self._record(unwrapped(module), lambda *a, **k: call(module, *a, **k), args, kwargs)

    def end_pass(self) -> None:
        """What is detached from the calls so far, such as a recurrent state, is a constant from now on."""
        self._pass_began = next(_numbers)

    def source_of(self, tensor: Tensor) -> Result | None:
        return self._results.get(tensor)  # type: ignore[no-any-return]

    def _record(self, function: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """What cannot be recorded is left out, and the repeat is then found to differ from the real pass."""
        self._depth += 1
        try:
            call, follows_another = None, False
            with suppress(Exception):
                given = list(tensors_in((args, kwargs)))
                earlier = [source for source in map(self.source_of, given) if source]
                follows_another = any(source.call.number > self._pass_began for source in earlier)
                weights = function.parameters() if isinstance(function, nn.Module) else ()
                wants_gradient = any(each.requires_grad for each in itertools.chain(given, weights))
                if follows_another or (wants_gradient and torch.is_grad_enabled()):
                    sources: list[Result | Constant] = []
                    arguments = mapped((args, kwargs), Tensor, lambda each: self._note(each, sources))
                    call = Call(function, arguments, sources)
            result = run(*args, **kwargs)
            with suppress(Exception):
                for position, tensor in enumerate(tensors_in(_outcome(call, args, result)) if call else ()):
                    if call and (tensor.grad_fn or (follows_another and not tensor.requires_grad)):
                        self._results[tensor] = Result(call, position)
            return result
        finally:
            self._depth -= 1

    def _note(self, tensor: Tensor, sources: list[Result | Constant]) -> Any:
        if isinstance(tensor, nn.Parameter):
            return tensor
        if tensor.is_leaf and tensor.requires_grad:
            # A weight of the script's own, or an input that wants a gradient.
            sources.append(Constant(tensor))
        else:
            sources.append(self.source_of(tensor) or Constant(tensor.detach().clone()))
        return sources[-1]


def calls_behind(results: Sequence[Result]) -> list[Call]:
    """In the order in which they were made."""
    found = list(dict.fromkeys(result.call for result in results))
    seen = set(found)
    for call in found:
        earlier = {source.call for source in call.sources if isinstance(source, Result)} - seen
        seen |= earlier
        found += earlier
    return sorted(found, key=lambda call: call.number)


def replay(
    calls: Sequence[Call], instead: Mapping[Constant, Tensor] | None = None, *, same_draws: bool = False
) -> dict[Call, list[Tensor]]:
    """Make the calls again, and return the tensors that each gives."""
    results: dict[Call, list[Tensor]] = {}
    allows_gradients = torch.is_grad_enabled()

    def value_of(source: Result | Constant) -> Tensor:
        if isinstance(source, Result):
            return results[source.call][source.position]
        value = (instead or {}).get(source, source.value)
        return value if value.requires_grad else value.clone()  # the call may change it in place

    for call in calls:
        args, kwargs = mapped(call.arguments, (Result, Constant), value_of)
        if same_draws:
            torch.set_rng_state(call.random_state[0])
            if call.random_state[1] is not None:
                torch.cuda.set_rng_state(call.random_state[1])
        with torch.set_grad_enabled(allows_gradients and call.with_gradients):
            results[call] = list(tensors_in(_outcome(call, args, call.function(*args, **kwargs))))
    return results


def name_of(function: Any) -> str:
    name = str(getattr(function, "__name__", type(function).__name__))
    return str(getattr(function.__self__, "__name__", name)) if name == "__get__" else name


def tensors_in(value: Any, depth: int = 0) -> Iterator[Tensor]:
    """Also those in a model's own kind of result, such as a dataclass or a distribution."""
    if isinstance(value, Tensor):
        yield value
    elif depth < 5 and not isinstance(value, str | int | float | nn.Module | type(None)):
        parts = (
            value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        )
        for part in parts or (() if callable(value) else getattr(value, "__dict__", {}).values()):
            yield from tensors_in(part, depth + 1)


def mapped(value: Any, kinds: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples and dictionaries, with each item of these kinds changed."""
    if isinstance(value, kinds):
        return change(value)
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = mapped(item, kinds, change)
        return changed
    if type(value) in (list, tuple):
        return type(value)(mapped(item, kinds, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(mapped(item, kinds, change) for item in value)
    return value


def _outcome(call: Call, args: Sequence[Any], result: Any) -> Any:
    return args[0] if call.name == "__setitem__" else result


def _random_state() -> tuple[Tensor, Tensor | None]:
    return torch.get_rng_state(), torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]
