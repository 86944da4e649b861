"""Wraps a model's layers for a short while, to learn what gradients do not show: inputs and modes."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import tensorflow as tf

from ...recording.patches import patch
from .. import internals
from ..paths import is_layer, named_layers
from . import replicas

_DEPEND_ON_MODE = ("Dropout", "BatchNormalization", "GaussianNoise")


class FirstInput:
    """Notes the input of the first layer with parameters, which comes after any rescaling in the model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._patches = ExitStack()
        self._seen: tuple[tuple[str, bool], Any] | None = None
        self._graph: Any = None

    def start(self) -> None:
        for path, layer in named_layers(self._model):
            if is_layer(layer) and (internals.own_variables(layer)[0] or not layer.built):
                self._patches.callback(patch(layer, "call", partial(self._call, path, layer)))

    def stop(self) -> None:
        self._patches.close()
        self._seen = self._graph = None

    def take(self) -> tuple[tuple[str, bool] | None, Any]:
        """The layer's path with whether it normalizes, and its float input, if this step has had one."""
        seen, self._seen = self._seen, None
        graph, self._graph = self._graph, None
        return seen if seen is not None and graph is current_graph() else (None, None)

    def _call(self, path: str, layer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        first = self._seen is None or self._graph is not current_graph()
        if first and internals.own_variables(layer)[0] and replicas.is_first():
            given = args[0] if args else None
            is_float = isinstance(given, tf.Tensor) and given.dtype.is_floating
            # Keras hands an embedding its tokens as floats, where the model's input was declared so.
            usable = is_float and not _is_one_of(layer, ("Embedding",))
            described = (path or layer.name, "Normalization" in type(layer).__name__)
            self._seen, self._graph = (described, given if usable else None), current_graph()
        return internals.as_keras_runs(layer, call)(*args, **kwargs)


class TrainingModes:
    """Notes which dropout and batch-norm layers are called with `training=True`."""

    def __init__(self, model: Any) -> None:
        self.observed = False
        self.in_training: dict[str, str] = {}  # path to class
        self._model = model
        self._patches = ExitStack()

    def start(self) -> None:
        for path, layer in named_layers(self._model):
            # A frozen batch norm uses its moving statistics in either mode.
            if _is_one_of(layer, _DEPEND_ON_MODE) and (layer.trainable or not layer.weights):
                self._patches.callback(patch(layer, "call", partial(self._call, path, layer)))

    def stop(self) -> None:
        self._patches.close()

    def _call(self, path: str, layer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.observed = True
        if kwargs.get("training") is True and getattr(layer, "rate", 1) > 0:
            self.in_training[path] = type(layer).__name__
        return internals.as_keras_runs(layer, call)(*args, **kwargs)


def current_graph() -> Any:
    """The graph being traced, or None in eager mode. A tensor can be used only in its own graph."""
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def _is_one_of(layer: Any, names: tuple[str, ...]) -> bool:
    return is_layer(layer) and any(kind.__name__.endswith(names) for kind in type(layer).__mro__)
