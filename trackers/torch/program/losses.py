"""Finds the terms of a loss in its graph, and the way to each from the last layer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from torch import Tensor

from ....core.program_evidence import Expects, Line, LossKind, LossTerm, Operation
from .forward import ForwardPass
from .graph import LAYERS, VIEWS, behind_views, input_shape, operation, sources
from .internals import Node, number_of, saved, setting, shape_of

_MOST_TERMS, _MOST_NODES = 6, 300
_SQUARED = "The squared error"
_MEAN = 1  # of torch's reductions
_BUILT_IN: dict[str, tuple[LossKind, str, Expects]] = {
    "NllLoss": ("cross_entropy", "NLLLoss", "log_probabilities"),
    "NllLoss2D": ("cross_entropy", "NLLLoss", "log_probabilities"),
    "CtcLoss": ("other", "CTCLoss", "log_probabilities"),
    "BinaryCrossEntropy": ("binary_cross_entropy", "BCELoss", "probabilities"),
    "BinaryCrossEntropyWithLogits": ("binary_cross_entropy", "BCEWithLogitsLoss", "logits"),
    "MseLoss": ("regression", "MSELoss", "values"),
    "HuberLoss": ("regression", "HuberLoss", "values"),
    "SmoothL1Loss": ("regression", "SmoothL1Loss", "values"),
}
_ACTIVATIONS = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Relu": "relu",
    "Softplus": "softplus",
    **dict.fromkeys((*LAYERS, "NativeBatchNorm", "CudnnBatchNorm"), "linear"),
}
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_OPERANDS = ("self", "other")
_SCALINGS = (*_ARITHMETIC, "Neg", "MaskedFill", "Sigmoid", "LogSoftmax", "Softmax")
_COMPARISONS = ("Cat", "Stack", "Sum", "Cdist", "EuclideanDist", "LinalgVectorNorm", "Norm")
_STRETCHES = re.compile(r"\.expand|broadcast_to")
_SUMS = VIEWS | {"Add", "Mean", "Sum", "Sqrt", "Stack", "Cat", "MaskedFill", "MaskedSelect"}
_ELEMENTWISE = ("Pow", "Abs", "Exp", "Log", "Rsub", "Clamp", "Relu", "Minimum", "Maximum", "Where")


@dataclass(frozen=True)
class Term:
    facts: LossTerm
    outputs: Node  # the one that `facts.activation` describes
    targets: Tensor | None = None
    ignore: int | None = None
    is_mean: bool = False  # of the loss that `baseline` assumes


class Traced(Protocol):
    def line_of(self, node: Node) -> Line | None: ...

    def dropout_of(self, node: Node) -> Operation | None: ...

    def text_of(self, node: Node) -> str: ...


class LossReader:
    """Reads one graph."""

    def __init__(self, step: int, traced: Traced | None, forward: ForwardPass | None) -> None:
        self._step = step
        self._line_of = traced.line_of if traced else lambda _: None
        self._dropout_of = traced.dropout_of if traced else lambda _: None
        self._text_of = traced.text_of if traced else lambda _: ""
        self._results = forward.take_result() if forward else {}
        self._seen: set[Node] = set()
        self.needs_outputs = False

    def terms(self, root: Node) -> list[Term]:
        found = list(self._descend(root, 1))
        known = sorted(filter(None, found), key=lambda term: number_of(term.outputs))[:_MOST_TERMS]
        alone = len(found) == 1
        if alone and known and known[0].facts.title == _SQUARED and operation(root) == "Mean":
            known = [replace(known[0], is_mean=operation(sources(root)[0]) == "Pow")]
        return [replace(term, facts=replace(term.facts, alone=alone)) for term in known]

    def _descend(self, node: Node, sign: int) -> Iterator[Term | None]:
        """`sign` is that of the node's effect on the loss, or 0 if unknown. None is an unknown term."""
        if node in self._seen or len(self._seen) > _MOST_NODES:
            return
        self._seen.add(node)
        name = operation(node)
        if term := self._recognise(node, sign):
            yield term
        elif name in _SUMS or name in ("Neg", "Sub", "Mul", "Div") or name in _ELEMENTWISE:
            for index, (source, _) in enumerate(node.next_functions):
                if source is not None:
                    turned = name == "Neg" or (name == "Sub" and index == 1)
                    kept = name in _SUMS or name in ("Neg", "Sub") or _by_positive_number(node, index)
                    for each in self._descend(source, (-sign if turned else sign) * kept):
                        # Under a logarithm, NLLLoss only picks each example's probability.
                        picks = each and name == "Log" and each.facts.title == "NLLLoss"
                        yield (
                            replace(each, facts=replace(each.facts, by_hand=True)) if each and picks else each
                        )
        elif name != "LogSoftmax" or not any(operation(each).startswith("NllLoss") for each in self._seen):
            yield None

    def _recognise(self, node: Node, sign: int) -> Term | None:
        name, behind = operation(node), sources(node)
        if name in _BUILT_IN:
            return self._built_in(node, sign)
        is_error = name == "Abs" or (name == "Pow" and setting(node, "exponent") == 2)
        if is_error and operation(behind[0]) == "Sub" and len(sources(behind[0])) == 1:
            return self._difference(node, behind[0], sign)
        if name in _ARITHMETIC and len(behind) == 1 and (grown := _grown_square(node)):
            kept = [each.shape for each in map(partial(saved, node), _OPERANDS) if each is not None]
            if grown in kept or (name in ("Mul", "Div") and not kept):
                return None  # a mask or a weight for each pair, or a factor that cannot be read
            term = self._term(node, behind[0], "other", "The loss", "values")
            return replace(term, facts=replace(term.facts, broadcast=grown))
        if name == "Sub" and _is_of_constant(node) and _is_of_constant(behind[0], "Mul"):
            term = self._term(node, sources(behind[0])[0], "kl_divergence", "KLDivLoss", "log_probabilities")
            return replace(term, targets=saved(behind[0], "self")) if len(shape_of(node)) > 1 else None
        if name == "Neg" and operation(behind[0]) == "Sum" and _is_soft_cross_entropy(sources(behind[0])[0]):
            product = sources(behind[0])[0]
            term = self._over_classes(node, sources(product)[0], "cross_entropy", "", 1)
            targets = saved(product, "other")
            targets = targets[None] if targets is not None and targets.ndim == 1 else targets
            targets = None if targets is None else targets.movedim(1, -1).flatten(0, -2)
            facts = replace(term.facts, by_hand="sum(" in self._text_of(behind[0]))
            return replace(term, facts=facts, targets=targets)
        return None

    def _built_in(self, node: Node, sign: int) -> Term:
        kind, title, expects = _BUILT_IN[operation(node)]
        given, behind = node.next_functions[0][0], sources(node)
        if expects == "log_probabilities":
            term = self._over_classes(node, behind[0], kind, title, 2 if title == "CTCLoss" else 1)
        else:
            term = self._term(node, behind[0], kind, title, expects)
        swapped = given is None and kind == "binary_cross_entropy"
        facts = replace(term.facts, negated=sign < 0, swapped=swapped)
        targets = saved(node, "self" if given is None else "target") if len(behind) == 1 else None
        # A target that torch has stretched to the outputs' shape repeats its values along some axes.
        strides = (
            []
            if targets is None
            else [s for s, n in zip(targets.stride(), targets.shape, strict=True) if n > 1]
        )
        if (
            targets is not None
            and kind == "regression"
            and len(strides) == 2
            and strides[0]
            and not strides[1]
            and not _STRETCHES.search(self._text_of(node))
        ):
            facts = replace(facts, broadcast=tuple(targets.shape), target_shape=(len(targets), 1))
        weighted = any(saved(node, name) is not None for name in ("weight", "pos_weight"))
        is_mean = setting(node, "reduction") == _MEAN and not weighted and "Huber" not in title
        return Term(
            facts, term.outputs, targets, setting(node, "ignore_index"), is_mean and "L1" not in title
        )

    def _over_classes(self, loss: Node, given: Node, kind: LossKind, title: str, axis: int) -> Term:
        """A log-softmax over the classes, or a logarithm, is taken as a part of the loss."""
        axis = min(axis, len(shape_of(given)) - 1)
        expects: Expects = "log_probabilities"
        classes, node = shape_of(given)[axis], behind_views(given)
        axis = axis if node is given else _axis_of_size(node, classes, axis)
        while operation(node) == "LogSoftmax" and _axis(node) == axis:
            given, expects = sources(node)[0], "logits"
            node = behind_views(given)
            axis = axis if node is given else _axis_of_size(node, classes, axis)
        if operation(node) == "Log":
            node, expects = behind_views(sources(node)[0]), "probabilities"
        title = "The cross-entropy" if kind == "cross_entropy" and expects != "log_probabilities" else title
        term = self._term(loss, node, kind, title or "The cross-entropy", expects)
        fits = axis < len(term.facts.outputs) and term.facts.outputs[axis] == classes
        return replace(term, facts=replace(term.facts, class_axis=axis if fits else None))

    def _difference(self, error: Node, difference: Node, sign: int) -> Term:
        (given,) = sources(difference)
        squared = operation(error) == "Pow"
        term = self._term(difference, given, "regression", _SQUARED if squared else "L1Loss", "values")
        grown = term.facts.broadcast or _grown_square(difference)
        facts = replace(term.facts, negated=sign < 0, broadcast=grown)
        # The difference keeps no target, but the error keeps the difference.
        self.needs_outputs = True
        outputs, errors, targets = self._result_of(given), saved(error, "self"), None
        if outputs is not None and errors is not None and outputs.numel() == errors.numel():
            targets = outputs.reshape(errors.shape) + (errors if _is_of_constant(difference) else -errors)
        return Term(facts, term.outputs, targets)

    def _result_of(self, node: Node) -> Tensor | None:
        while number_of(node) not in self._results and operation(node) in ("View", "Squeeze", "Unsqueeze"):
            node = sources(node)[0]
        return self._results.get(number_of(node), saved(node, "result"))

    def _term(self, loss: Node, given: Node, kind: LossKind, title: str, expects: Expects) -> Term:
        grown = shape_of(given) if operation(given) == "Expand" and _has_grown(given) else None
        grown = None if _STRETCHES.search(self._text_of(given)) else grown
        node = behind_views(given)
        if dropout := self._dropout_of(node):
            node = behind_views(sources(node)[0])
        activation, earlier = self._activation(node), None
        if activation["name"] not in ("linear", "other"):
            earlier = self._activation(behind_views(sources(node)[0]))
        facts = LossTerm(
            step=self._step,
            loss=kind,
            title=title,
            expects=expects,
            line=self._line_of(loss),
            activation=activation,
            outputs=input_shape(given) if grown else shape_of(given if expects == "values" else node),
            earlier=earlier if earlier and earlier["name"] not in ("linear", "other") else None,
            dropout=dropout,
            broadcast=grown,
            derived=_is_derived(node),
        )
        return Term(facts, node)

    def _activation(self, node: Node) -> Operation:
        name = _ACTIVATIONS.get(operation(node), "other")
        if operation(node) == "Add" and len(parts := sources(node)) == 2:  # a product, and then its bias
            kinds = {operation(behind_views(part)) for part in parts}
            name = "linear" if kinds == {"Mm", "AccumulateGrad"} else name
        found = Operation(name=name, line=self._line_of(node), shape=shape_of(node))
        if name.endswith("softmax"):
            found["axis"] = _axis(node)
        return found


def _axis(softmax: Node) -> int:
    return int(setting(softmax, "dim")) % max(len(shape_of(softmax)), 1)


def _axis_of_size(node: Node, size: int, otherwise: int) -> int:
    """Where the classes lie before a change of shape. A softmax's own axis is believed if it fits."""
    shape = shape_of(node)
    fitting = [axis for axis, length in enumerate(shape) if length == size]
    if operation(node).endswith("Softmax") and _axis(node) in fitting:
        return _axis(node)
    return fitting[-1] if fitting else otherwise


def _is_of_constant(node: Node, name: str | None = None) -> bool:
    """Whether its first argument needs no gradient, and its second does."""
    edges = node.next_functions
    return name in (None, operation(node)) and len(edges) == 2 and edges[0][0] is None


def _is_derived(node: Node) -> bool:
    """Whether the outputs are products, differences or distances of results, and no layer's own."""
    while operation(node := behind_views(node)) in _SCALINGS and len(behind := _computed(node)) == 1:
        node = behind[0]
    name = operation(node)
    return name in _COMPARISONS or (name in ("Mm", "Bmm", "Sub", "Mul") and len(_computed(node)) == 2)


def _computed(node: Node) -> list[Node]:
    """Those of its sources that are neither weights nor single numbers, such as a temperature."""
    arrays = (each for each in sources(node) if operation(behind_views(each)) != "AccumulateGrad")
    return [each for each in arrays if shape_of(each)]


def _is_soft_cross_entropy(node: Node) -> bool:
    if operation(node) != "Mul" or not shape_of(node) or node.next_functions[0][0] is None:
        return False
    behind = sources(node)
    return (
        len(behind) == 1
        and operation(behind[0]) == "LogSoftmax"
        and _axis(behind[0]) == min(1, len(shape_of(node)) - 1)
    )


def _by_positive_number(node: Node, index: int) -> bool:
    if operation(node) not in ("Mul", "Div") or index or len(sources(node)) > 1:
        return False
    factor = saved(node, "other") if len(node.next_functions) == 2 else setting(node, "other")
    if isinstance(factor, Tensor):
        return factor.is_cpu and factor.numel() == 1 and bool(factor > 0)
    return factor is not None and bool(factor > 0)


def _has_grown(node: Node) -> bool:
    return [n for n in shape_of(node) if n > 1] != [n for n in input_shape(node) if n > 1]


def _grown_square(node: Node) -> tuple[int, ...] | None:
    """The result's shape, if (n, 1, …) met (n, …) and became (n, n, …)."""
    after, before = [n for n in shape_of(node) if n > 1], [n for n in input_shape(node) if n > 1]
    given = sources(node)[0]
    on_purpose = operation(given) == "Unsqueeze" and (len(after) > 2 or shape_of(given)[0] == 1)
    return shape_of(node) if before and after == [before[0], *before] and not on_purpose else None
