"""Gradients that the user hands over, as from `torch.autograd.grad` or `torch.func.grad`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..gradients.names import parameter_path
from .tensors import is_distributed


@dataclass(frozen=True)
class Given:
    """What one call of `log_gradients` holds, by parameter path."""

    gradients: dict[str, Tensor]
    missing: list[str]
    weights: dict[str, Tensor]


def variable_of(key: Any) -> Any:
    """The tensor in the second half of a pair, which may be an item of `named_parameters()`."""
    return key[1] if isinstance(key, tuple) and len(key) == 2 else key


def resolve(pairs: Sequence[tuple[Any, Any]], known: Mapping[str, Tensor]) -> Given:
    """Name each gradient, from its pair or from the `known` parameters of a watched model."""
    paths = {id(tensor): path for path, tensor in known.items()}
    given = Given({}, [], {})
    seen: set[int] = set()
    for index, (gradient, key) in enumerate(pairs):
        variable = variable_of(key)
        if isinstance(key, str):
            path = parameter_path(key)
            variable = known.get(path)
        elif isinstance(variable, Tensor):
            path = paths.get(id(variable)) or (
                f"parameter_{index}" if variable is key else parameter_path(str(key[0]))
            )
        else:
            raise TypeError(
                f"log_gradients() needs a parameter or a name in the second place of pair {index}, "
                f"but got {type(key).__name__}. Pairs go in the order (gradient, variable)."
            )
        if variable is not None:
            if id(variable) in seen:
                continue  # tied
            seen.add(id(variable))
            given.weights[path] = variable
        if gradient is None:
            if variable is None or variable.requires_grad:
                given.missing.append(path)
        else:
            given.gradients[path] = _checked(path, gradient)
    return given


def _checked(path: str, gradient: Any) -> Tensor:
    if not isinstance(gradient, Tensor) or not (gradient.is_floating_point() or gradient.is_complex()):
        got = f"a tensor of {gradient.dtype}" if isinstance(gradient, Tensor) else type(gradient).__name__
        raise TypeError(
            f"log_gradients() needs a floating-point tensor or None as the gradient of {path!r}, "
            f"but got {got}. Pairs go in the order (gradient, variable)."
        )
    if is_distributed(gradient):
        raise TypeError(
            f"The gradient of {path!r} is a DTensor, of which log_gradients() would see one shard. "
            "Use run.watch(model, optimizer) on every rank."
        )
    return gradient
