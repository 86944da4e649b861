"""A model's parameters and layers by path, and a cheap way to tell that they have changed."""

import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..gradients.names import parameter_path
from .internals import WRAPPED_CHILD, children, is_flattened, own_parameters, version
from .tensors import is_distributed

# Layers whose weight has one output unit in each row.
_UNIT_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def wrapped_child(module: Any) -> str | None:
    """The name of the child that is the real model, if `module` is only a wrapper around it."""
    return next(filter(None, (WRAPPED_CHILD.get(kind.__name__) for kind in type(module).__mro__)), None)


def unwrapped(model: Any) -> Any:
    """The model inside any wrappers."""
    while (child := wrapped_child(model)) is not None:
        model = getattr(model, child)
    return model


def layers(model: Any, prefix: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Each layer once, in the order of definition, with a prefix for its parameters' names."""
    seen = set() if seen is None else seen
    if id(model) in seen or not isinstance(model, nn.Module | Mapping):
        return
    seen.add(id(model))
    yield prefix, model
    wrapped = wrapped_child(model)
    for name, child in (children(model) if isinstance(model, nn.Module) else model).items():
        yield from layers(child, prefix if name == wrapped else f"{prefix}{name}/", seen)


def contents(model: Any) -> Mapping[str, Any]:
    """A live view of what a model holds, which can stand in for the model after it is collected."""
    return ChainMap[str, Any](children(model), own_parameters(model)) if isinstance(model, nn.Module) else {}


class ModelTree:
    """The parameters that a model had at one moment. A tied one appears once, under its first name.

    It holds the model's parts but not the model, so that the model's end can be noticed.
    """

    def __init__(self, model: Any) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.unit_weights: set[str] = set()
        self._views: list[Any] = []
        self._empty: list[Any] = []  # tables that are rarely added to
        seen: set[int] = set()
        self.flattened = False
        for prefix, layer in layers(model):
            self.flattened |= type(layer).__name__ == "FullyShardedDataParallel"
            own = layer
            if isinstance(layer, nn.Module):
                own = own_parameters(layer)
                if children(layer) or not _is_stock_layer(layer):
                    self._views.append(children(layer).values())
                else:
                    self._empty.append(children(layer))
            if own or not _is_stock_layer(layer):
                self._views.append(own.values())
            else:
                self._empty.append(own)
            for name, tensor in own.items():
                if isinstance(tensor, Tensor) and id(tensor) not in seen and _differentiable(tensor):
                    seen.add(id(tensor))
                    path = parameter_path(f"{prefix}{name}")
                    while path in self.tensors:
                        path += "_"
                    self.tensors[path] = tensor
                    if name == "weight" and isinstance(layer, _UNIT_LAYERS):
                        self.unit_weights.add(path)
        self.flattened |= any(map(is_flattened, self.tensors.values()))
        self.sharded = self.flattened or any(map(is_distributed, self.tensors.values()))
        self._views.append([object()])  # marks the end, so that a longer or shorter list differs too
        self._members = list(chain.from_iterable(self._views))
        self._trainable = [tensor.requires_grad for tensor in self.tensors.values()]

    def is_rebuilt(self) -> bool:
        """Whether a layer or parameter was added, removed or replaced since."""
        return not all(map(operator.is_, chain.from_iterable(self._views), self._members))

    def is_stale(self) -> bool:
        """Whether it was rebuilt, or a parameter was frozen or unfrozen."""
        return self.is_rebuilt() or [t.requires_grad for t in self.tensors.values()] != self._trainable

    def outline(self) -> object:
        """Equal at two moments only if a new walk would find the same parameters, of the same kind."""
        if self.is_stale() or any(self._empty):
            return object()
        return [(t.dtype, t.device, t.shape if is_built(t) else None) for t in self.tensors.values()]

    def ids(self) -> set[int]:
        """The identities of the parameters."""
        return set(map(id, self.tensors.values()))


def weights_version(tree: ModelTree) -> int | None:
    """A number that changes when weights are loaded or the model is another. None if that cannot be told."""
    built = [tensor for tensor in tree.tensors.values() if is_built(tensor) and not tensor.is_inference()]
    versions = {id(tensor): version(tensor) for tensor in built}
    return None if None in versions.values() else hash(tuple(versions.items()))


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def is_built(tensor: Tensor) -> bool:
    """False for the parameter of a lazy layer that has not run yet."""
    return type(tensor) is nn.Parameter or not isinstance(tensor, nn.UninitializedParameter)


def _is_stock_layer(layer: Any) -> bool:
    """Whether it is one of torch's own that are not made to be added to, and so need less checking."""
    home = type(layer).__module__
    return home.startswith("torch.nn.modules.") and not home.endswith((".container", ".module"))


def _differentiable(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex
