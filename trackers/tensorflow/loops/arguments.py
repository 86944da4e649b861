"""Checks what the user passes to `Run.watch` and `Run.log_gradients`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ...gradients.names import parameter_path
from .. import internals, versions
from ..graph.optimizer_hook import Pairs
from ..paths import identity, is_layer, is_variable, paths_without_model


def check_watch(model: Any, optimizer: Any) -> None:
    if not (is_layer(model) or isinstance(model, tf.Module | Mapping)):
        raise TypeError(
            "watch() needs a Keras model, a tf.Module or a mapping of names to variables as `model`, but got "
            f"{type(model).__name__}. The model comes first, and its optimizer second."
        )
    if optimizer is not None and not versions.is_optimizer(optimizer):
        raise TypeError(
            f"watch() needs one Keras optimizer as `optimizer`, but got {type(optimizer).__name__}. "
            "Call it once for each, with name=. For any other kind, use run.log_gradients."
        )
    _refuse_session_graph("watch")


def checked_pairs(pairs: Pairs) -> Pairs:
    return [_checked(index, *pair) for index, pair in enumerate(pairs)]


def are_from_session(pairs: Pairs) -> bool:
    """Whether the gradients are plain arrays, with no variables that can be read here."""
    if any(isinstance(gradient, tf.Tensor | tf.IndexedSlices) for gradient, _ in pairs):
        _refuse_session_graph("log_gradients")
        return False
    variables = [key for _, key in pairs if not isinstance(key, str)]
    return not variables or any(map(internals.needs_session, variables))


def fetched_by_path(pairs: Pairs) -> dict[str, Any]:
    """Name gradients as `Session.run` returned them. A sparse one is made dense, which sums repeated rows."""
    variables = list({identity(key): key for _, key in pairs if not isinstance(key, str)}.values())
    paths = dict(zip(map(identity, variables), paths_without_model(variables), strict=True))
    return {key if isinstance(key, str) else paths[identity(key)]: _dense(value) for value, key in pairs}


def _dense(value: Any) -> Any:
    if not hasattr(value, "dense_shape"):
        return value
    rows = int(value.indices.max(initial=-1)) + 1 if value.dense_shape is None else value.dense_shape[0]
    dense = np.zeros((rows, *value.values.shape[1:]), value.values.dtype)
    np.add.at(dense, value.indices, value.values)
    return dense


def _checked(index: int, gradient: Any, key: Any) -> tuple[Any, Any]:
    if isinstance(key, np.ndarray):
        key = f"parameter_{index}"  # a Session fetched the variable along with its gradient
    if not (isinstance(key, str) or is_variable(key)):
        raise TypeError(
            f"log_gradients() needs a variable or a name in the second place of pair {index}, but got "
            f"{type(key).__name__}. Pairs go in the order (gradient, variable)."
        )
    kinds = (tf.Tensor, tf.IndexedSlices, np.ndarray, np.generic, float)
    if not (gradient is None or isinstance(gradient, kinds) or hasattr(gradient, "dense_shape")):
        raise TypeError(
            f"log_gradients() needs a tensor, an array or None in the first place of pair {index}, but got "
            f"{type(gradient).__name__}. Pairs go in the order (gradient, variable)."
        )
    return gradient, parameter_path(key) if isinstance(key, str) else key


def _refuse_session_graph(call: str) -> None:
    if not tf.executing_eagerly() and not tf.inside_function():
        raise TypeError(
            f"{call}() got the tensors of a tf.compat.v1 graph, which have no values yet. Pass what "
            "Session.run returns to run.log_gradients(zip(values, variables)), or use gradwatch.SessionHook."
        )
