"""Checks of a few forward passes: the scale of the input, layers made anew, layers in training mode.

They use torch's process-wide hook. A hook on the model itself would be pickled by `torch.save`,
copied by `deepcopy`, compiled by TorchScript, and would switch off the transformer's fast path.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from ....core.evidence import TransientLayers
from ...gradients.evidence import note_training_mode
from ...gradients.histogram import HISTOGRAM_VALUES
from ...gradients.reporter import Reporter
from ...recording.recorder import Recorder
from ...recording.torch_transfer import Deferred
from .. import internals
from ..internals import children, is_layer_of, own_parameters
from ..model_tree import layers, unwrapped
from ..tensors import capturing, evenly_sampled

_NORMALIZING = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_MOST_CALLS = 5000


class _ForwardHook:
    """Shows `see` the layers that this thread calls, until it is stopped or has seen plenty."""

    def __init__(self, recorder: Recorder, see: Callable[[nn.Module, tuple[Any, ...]], None]) -> None:
        self._recorder = recorder
        self._see = see
        self._thread = threading.get_ident()
        self._calls = 0
        self._handle = None if internals.compiler_in_use() else register_module_forward_pre_hook(self._hook)

    def stop(self) -> None:
        if self._handle is not None:
            self._handle.remove()

    def _hook(self, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling() or threading.get_ident() != self._thread:
            return
        self._calls += 1
        if self._calls > _MOST_CALLS:
            self.stop()
        with self._recorder.warnings.guard("looking at a forward pass"):
            self._see(layer, inputs)


class TrainingProbe:
    """Watches one training iteration, from one optimizer step to the next."""

    def __init__(self, reporter: Reporter, model: Any) -> None:
        self._reporter = reporter
        self._paths = {id(layer): prefix.rstrip("/") for prefix, layer in layers(model)}
        self._entered = False
        self._first_seen = False
        self._input: tuple[Tensor, str, bool] | None = None
        self._outside_model: list[tuple[weakref.ref[nn.Module], str]] = []
        self._forward_hook = _ForwardHook(reporter.recorder, self._see)

    def stop(self) -> None:
        """Take the hook off."""
        self._forward_hook.stop()

    def report(self, step: int) -> None:
        """Store what was seen."""
        self.stop()
        evidence = self._reporter.evidence
        if self._input is not None:
            sample, layer, normalized = self._input
            pending = Deferred([sample], lambda got: evidence.input_scale(step, got[0], layer, normalized))
            self._reporter.report_when_ready(step, pending)
        if gone := [name for reference, name in self._outside_model if reference() is None]:
            evidence.add(TransientLayers(step=step, layers=gone[:20]))

    def _see(self, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if not torch.is_grad_enabled():
            return  # validation, or acting in an environment
        own = [tensor for tensor in own_parameters(layer).values() if tensor is not None]
        path = self._paths.get(id(layer))
        if path is None:
            # Replicas and functional copies hold computed tensors, not parameters.
            if self._entered and any(isinstance(p, nn.Parameter) and p.requires_grad for p in own):
                self._outside_model.append((weakref.ref(layer), type(layer).__name__))
            return
        self._entered = True
        normalizes = isinstance(layer, _NORMALIZING) or is_layer_of(layer, "_NormBase")
        # A parent with a parameter of its own may still rescale the input before any layer gets it.
        if not self._first_seen and (normalizes or (own and not children(layer))):
            self._first_seen = True
            if inputs and _is_plain_float(inputs[0]):
                self._input = evenly_sampled(inputs[0], HISTOGRAM_VALUES), path, normalizes


def _is_plain_float(value: Any) -> bool:
    """Whether taking a sample of `value` is safe: it is no tracer's or transform's stand-in."""
    return (
        type(value) is Tensor
        and value.is_floating_point()
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta or capturing())
        and internals.can_check_input()
        and not internals.may_be_transformed(value)
    )


class ModeProbe:
    """Watches the first batch of a validation for layers that behave as in training."""

    def __init__(self, recorder: Recorder, scope: str, models: Sequence[Any]) -> None:
        self._recorder = recorder
        self._scope = scope
        self._models = [model for model in models if isinstance(model, nn.Module)]
        self._ran: dict[int, nn.Module] = {}
        self._training: dict[int, nn.Module] = {}
        self._forward_hook: _ForwardHook | None = _ForwardHook(recorder, self._see)

    def stop(self) -> None:
        """Store what was seen. Later calls do nothing."""
        if self._forward_hook is None:
            return
        self._forward_hook.stop()
        self._forward_hook = None
        with self._recorder.warnings.guard("checking for layers in training mode"):
            self._report()
        self._models, self._ran, self._training = [], {}, {}

    def _see(self, layer: nn.Module, _: tuple[Any, ...]) -> None:
        self._ran[id(layer)] = layer
        if _acts_as_in_training(layer):
            self._training[id(layer)] = layer

    def _report(self) -> None:
        # A loss function is a layer too, and shows nothing about the model.
        observed = any(children(layer) or own_parameters(layer) for layer in self._ran.values())
        if not observed and not self._models:
            return
        paths: dict[int, tuple[str, nn.Module]] = {}
        for root in (*self._models, *self._ran.values()):
            if id(root) not in paths:
                for prefix, layer in layers(root):
                    paths.setdefault(id(layer), (prefix.rstrip("/") or type(layer).__name__, layer))
        if observed:
            found = [paths[key] for key in self._training]
        elif all(unwrapped(model).training for model in self._models):
            # The model is compiled or ran before the block: all that is known is its mode now.
            found = [(path, layer) for path, layer in paths.values() if _acts_as_in_training(layer)]
        else:
            found = []
        named = {path: type(layer).__name__ for path, layer in found}
        note_training_mode(self._recorder, self._scope, self._recorder.steps.step, named, observed)


def _acts_as_in_training(layer: Any) -> bool:
    if not getattr(layer, "training", False):
        return False
    if is_layer_of(layer, "_DropoutNd"):
        return bool(layer.p > 0)
    if isinstance(layer, nn.MultiheadAttention):
        return bool(layer.dropout > 0)
    if isinstance(layer, nn.RNNBase):
        return layer.dropout > 0 and layer.num_layers > 1
    return is_layer_of(layer, "_BatchNorm") and bool(layer.track_running_stats)
