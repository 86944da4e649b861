"""A model's parameters and layers by path, and a quick way to tell that they have changed."""

import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from torch import Tensor, nn

from ..gradients.names import parameter_path
from .flat_shards import is_flattened
from .tensors import is_distributed

# By class name, so that none of them has to be imported: the child under which each keeps the model.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "AveragedModel": "module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "_FabricModule": "_forward_module",
}
# Layers whose weight has one output unit in each row.
_UNIT_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def wrapped_child(module: Any) -> str | None:
    """The name of the child that is the real model, if `module` is only a wrapper around it."""
    return next((_WRAPPERS[k.__name__] for k in type(module).__mro__ if k.__name__ in _WRAPPERS), None)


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
    for name, child in (model._modules if isinstance(model, nn.Module) else model).items():
        yield from layers(child, prefix if name == wrapped else f"{prefix}{name}/", seen)


def contents(model: Any) -> Mapping[str, Any]:
    """A live view of what a model holds, which can stand in for the model after it is collected."""
    return ChainMap[str, Any](model._modules, model._parameters) if isinstance(model, nn.Module) else {}


class Tree:
    """The parameters that a model had at one moment. A tied one appears once, under its first name.

    It holds the model's parts but not the model, so that the model's end can be noticed.
    """

    def __init__(self, model: Any) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.unit_weights: set[str] = set()
        self._views: list[Any] = []
        seen: set[int] = set()
        for prefix, layer in layers(model):
            own = layer
            if isinstance(layer, nn.Module):
                own = layer._parameters
                if layer._modules or not _is_stock_layer(layer):
                    self._views.append(layer._modules.values())
            if own or not _is_stock_layer(layer):
                self._views.append(own.values())
            for name, tensor in own.items():
                if isinstance(tensor, Tensor) and id(tensor) not in seen and _differentiable(tensor):
                    seen.add(id(tensor))
                    path = parameter_path(f"{prefix}{name}")
                    while path in self.tensors:
                        path += "_"
                    self.tensors[path] = tensor
                    if name == "weight" and isinstance(layer, _UNIT_LAYERS):
                        self.unit_weights.add(path)
        self.flattened = any(map(is_flattened, self.tensors.values()))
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

    def ids(self) -> set[int]:
        """The identities of the parameters."""
        return set(map(id, self.tensors.values()))


def weights_mark(tree: Tree) -> int:
    """A number that changes when weights are loaded, or the model is another."""
    built = [tensor for tensor in tree.tensors.values() if is_built(tensor) and not tensor.is_inference()]
    return hash(tuple((id(tensor), tensor._version) for tensor in built))


def is_built(tensor: Tensor) -> bool:
    """False for the parameter of a lazy layer that has not run yet."""
    return not isinstance(tensor, nn.UninitializedParameter)


def _is_stock_layer(layer: Any) -> bool:
    """Whether it is one of torch's own that are not made to be added to, and so need less checking."""
    home = type(layer).__module__
    return home.startswith("torch.nn.modules.") and not home.endswith((".container", ".module"))


def _differentiable(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex
