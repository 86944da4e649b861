"""A loss's autograd graph, read before the backward pass frees it. Reading changes nothing."""

import re
from collections.abc import Iterator
from functools import cache

from torch import Tensor

from ....core.names import word_set
from .internals import Node, number_of, shape_of

_MOST_NODES = 20_000
# Operations that move or pick values, and change none.
VIEWS = word_set(
    "View UnsafeView ReshapeAlias Squeeze Unsqueeze T Transpose Permute Slice Select Index IndexSelect Clone "
    "ToCopy Alias Expand"
)
LAYERS = frozenset({"Addmm", "Mm", "Mv", "Addmv", "Linear", "Convolution"})


@cache
def _operation(name: str) -> str:
    return re.sub(r"Backward\d*$", "", name.rpartition(":")[2])


def operation(node: Node) -> str:
    """Such as "Softmax". A leaf's is "AccumulateGrad"."""
    return _operation(node.name())


def sources(node: Node) -> list[Node]:
    """The nodes that made those of its arguments that need a gradient."""
    return [source for source, _ in node.next_functions if source is not None]


def input_shape(node: Node) -> tuple[int, ...]:
    return next(shape_of(source, output) for source, output in node.next_functions if source is not None)


def behind_views(node: Node) -> Node:
    while operation(node) in VIEWS:
        node = sources(node)[0]
    return node


class Graph:
    """All nodes behind a loss, as far as a limit."""

    def __init__(self, root: Node) -> None:
        self.users: dict[Node, list[Node]] = {root: []}  # the nodes that take each node's result
        self.leaves: dict[int, Tensor] = {}
        queue = [root]
        for node in queue:
            if len(queue) > _MOST_NODES:
                break
            for source in sources(node):
                if source not in self.users:
                    self.users[source] = []
                    queue.append(source)
                self.users[source].append(node)
            if operation(node) == "AccumulateGrad":
                self.leaves[id(node.variable)] = node.variable
        self.is_whole = len(queue) <= _MOST_NODES
        self.nodes = sorted((n for n in queue if operation(n) != "AccumulateGrad"), key=number_of)

    def of(self, *operations: str) -> Iterator[Node]:
        """The nodes of these operations, in the order in which they ran."""
        return (node for node in self.nodes if operation(node) in operations)


def weight_of(layer: Node) -> tuple[Tensor, bool] | None:
    """The trainable matrix or kernel of a layer's node, and whether it has a row for each unit."""
    node, turned = layer.next_functions[2 if operation(layer) == "Addmm" else 1][0], False
    while node is not None and operation(node) in ("T", "ToCopy"):
        node, turned = sources(node)[0], turned ^ (operation(node) == "T")
    if node is None or operation(node) != "AccumulateGrad" or node.variable.ndim < 2:
        return None
    return node.variable, turned or operation(layer) == "Convolution"
