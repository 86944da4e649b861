"""The parameters that one watcher records, as they were when its model was last walked."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..gradients.measurement import Parameter
from .hooks.optimizers import held
from .internals import FlatShard, flat_shards
from .model_tree import ModelTree, contents, is_built, unwrapped

Watched = tuple[ModelTree, Sequence[Optimizer]]  # a model, and the optimizers that stand for its one


class WatchedParameters:
    """It does not keep the model alive. `tensors` is empty until the first `walk`."""

    def __init__(self, model: Any, on_gone: Callable[[Any], None] | None = None) -> None:
        self.tree = ModelTree(model)
        # A mapping of tensors cannot be held weakly.
        self.model: Callable[[], Any] = (
            weakref.ref(unwrapped(model), on_gone) if isinstance(model, nn.Module) else lambda: model
        )
        self.is_wrapped = model is not unwrapped(model)  # in a job, by DDP, which averages gradients
        self.tensors: dict[str, Tensor] = {}  # less those that another watcher records
        self.held: set[int] = set()  # the identities of the optimizer's parameters
        self.flat: dict[str, FlatShard] | None = {}  # None if the shards' layout cannot be found
        self._contents = contents(unwrapped(model))
        self._outline: object = None
        self._holders: dict[int, str] = {}  # the class of each parameter's optimizer

    def walk(self, optimizers: Sequence[Optimizer], others: Sequence[Watched]) -> list[str]:
        """Look at the model again, and return the paths whose tensor has been replaced."""
        before, model = self.tree.tensors, self.model()
        self.tree = ModelTree(self._contents if model is None else model)
        now = self.tree.tensors
        replaced = [path for path, tensor in now.items() if before.get(path, tensor) is not tensor]
        self.held, self._outline, self._holders = held(optimizers), self.tree.outline(), {}
        elsewhere: set[int] = set()
        for tree, theirs in (*others, (self.tree, optimizers)):
            if theirs:
                self._holders |= dict.fromkeys(parameters := held(theirs), type(theirs[0]).__name__)
                elsewhere |= (parameters & tree.ids()) - self.held
        self.tensors = {path: tensor for path, tensor in now.items() if id(tensor) not in elsewhere}
        if self.tree.flattened and (replaced or not self.flat or now.keys() != before.keys()):
            self.flat = flat_shards(now)
        return replaced

    def table(self) -> list[Parameter]:
        flat = self.flat or {}
        return [
            Parameter(
                path,
                flat[path].shape if path in flat else tuple(tensor.shape),
                str(tensor.dtype).removeprefix("torch."),
                tensor.requires_grad,
                self._holders.get(id(tensor)),
            )
            for path, tensor in self.tensors.items()
            if is_built(tensor)
        ]

    def are_as_walked(self, optimizers: Sequence[Optimizer]) -> bool:
        return self.tree.outline() == self._outline and held(optimizers) == self.held

    def expect_change(self) -> None:
        self._outline = None

    def now(self) -> dict[str, Tensor]:
        """Those of this moment, which `walk` may not have seen yet."""
        if self.tree.is_rebuilt() and (model := self.model()) is not None:
            return ModelTree(model).tensors
        return self.tensors or self.tree.tensors

    def release(self) -> None:
        self.model, self._contents, self.tree, self.tensors = lambda: None, {}, ModelTree({}), {}
