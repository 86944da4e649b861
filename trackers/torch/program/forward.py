"""Notes the layers that one forward pass calls, and a sample of what the first is given."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from ...gradients.histogram import stride
from ...program.batches import SAMPLED_FEATURES, SAMPLED_ROWS
from ...program.source import Place, running_place
from ...recording.recorder import Recorder
from .. import internals
from ..hooks.forward import ForwardHooks
from ..internals import children, graph_node_count, is_layer_of, own_parameters
from ..tensors import capturing
from .internals import base_of, number_of

_NORMALIZING = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


def normalizes(layer: nn.Module) -> bool:
    return isinstance(layer, _NORMALIZING) or is_layer_of(layer, "_NormBase")


def sample_rows(batch: Tensor) -> Tensor:
    """A copy of the same few features of the first examples."""
    rows = batch.detach()[:SAMPLED_ROWS]
    rows = rows.reshape(len(rows), -1)
    return rows[:, :: stride(rows.shape[1], SAMPLED_FEATURES)].clone()


@dataclass
class FirstInput:
    """What the first layer with parameters was given."""

    layer: str
    normalized: bool  # by that layer or the next
    shape: tuple[int, ...]
    sample: Tensor
    computed: bool  # it needs a gradient, as another model's output does
    viewed: tuple[int, ...] | None  # the shape of the tensor that it is a plain view of
    marks: int  # how many lines had been traced by then


@dataclass
class LayerCall:
    layer: nn.Module
    path: str | None  # None outside the model
    shape: tuple[int, ...]  # of its first input
    place: Place | None
    first_node: int
    marks: int
    with_gradients: bool
    training: bool
    last_node: int = -1
    output_node: int | None = None


class ForwardPass:
    """Lasts from one backward pass to the next. With `marks`, the traced lines, it notes every call.

    A `brief` one ends as soon as it knows the input.
    """

    def __init__(
        self,
        recorder: Recorder,
        paths: dict[int, str],
        marks: Sequence[Any] | None,
        *,
        training: bool = True,
        brief: bool = False,
    ) -> None:
        self.calls: list[LayerCall] = []
        self.input: FirstInput | None = None
        self._result: dict[int, Tensor] = {}
        self._paths, self._marks, self._training, self._brief = paths, marks, training, brief
        self._open: list[LayerCall] = []
        self._outside: list[tuple[weakref.ref[nn.Module], str]] = []
        self.first_outside: Place | None = None  # the line that called a layer that is not the model's
        self._layers_seen = 0
        self.entry: Place | None = None  # the line that called the model
        self._entered = False
        self._hooks = ForwardHooks(recorder, self._before, None if brief else self._after)

    def stop(self) -> None:
        self._hooks.stop()

    def take_result(self) -> dict[int, Tensor]:
        """Hand over the model's latest output, under its node's number."""
        result, self._result = self._result, {}
        return result

    def transient_layers(self) -> list[str]:
        """The classes of layers that were made for this pass, and are gone."""
        return [name for reference, name in self._outside if reference() is None]

    def _before(self, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        path, given = self._paths.get(id(layer)), inputs[0] if inputs else None
        own = [tensor for tensor in own_parameters(layer).values() if tensor is not None]
        if self._marks is not None and (path is not None or not own):
            shape = tuple(given.shape) if type(given) is Tensor and not given.is_nested else ()
            where = running_place(), graph_node_count(), len(self._marks), torch.is_grad_enabled()
            self.calls.append(LayerCall(layer, path, shape, *where, layer.training))
            self._open.append(self.calls[-1])
        if self._training and not torch.is_grad_enabled():
            return  # validation, or acting in an environment
        if path is None:
            # Replicas and functional copies hold computed tensors, not parameters.
            if self._entered and any(isinstance(p, nn.Parameter) and p.requires_grad for p in own):
                self._outside.append((weakref.ref(layer), type(layer).__name__))
                self.first_outside = self.first_outside or running_place()
            return
        if not self._entered:
            self._entered, self.entry = True, running_place()
        # A parent with a parameter of its own may still rescale the input before any layer gets it.
        if not (normalizes(layer) or (own and not children(layer))):
            return
        self._layers_seen += 1
        if self._layers_seen == 1 and _can_be_sampled(given):
            self.input = self._first_input(given, path, normalizes(layer))
        elif self._layers_seen == 2 and self.input and is_layer_of(layer, "_BatchNorm"):
            self.input.normalized = True
        if self._layers_seen == 2 and self._brief:
            self.stop()

    def _after(self, layer: nn.Module, _: tuple[Any, ...], output: Any) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        node = first.grad_fn if type(first) is Tensor else None
        if node is not None and id(layer) in self._paths and _can_be_sampled(first):
            self._result = {number_of(node): first.detach()}
        if self._open and self._open[-1].layer is layer:
            call = self._open.pop()
            call.last_node = graph_node_count() - 1
            call.output_node = None if node is None else number_of(node)

    def _first_input(self, given: Tensor, path: str, normalized: bool) -> FirstInput:
        base = base_of(given)
        plain = base is not None and base.is_contiguous() and given.is_contiguous()
        return FirstInput(
            path,
            normalized,
            tuple(given.shape),
            sample_rows(given),
            given.requires_grad,
            tuple(base.shape) if base is not None and plain else None,
            len(self._marks or ()),
        )


def _can_be_sampled(value: Any) -> TypeGuard[Tensor]:
    """Whether taking a sample of `value` is safe: it is no tracer's or transform's stand-in."""
    return (
        type(value) is Tensor
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta or value.is_complex() or capturing())
        and value.ndim > 0
        and value.numel() > 0
        and internals.can_check_input()
        and not internals.may_be_transformed(value)
    )
