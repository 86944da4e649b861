"""What a Keras step computes on its way, noted while it is traced: its loss, its outputs and its means."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from ..guard import Guard
from ..patches import patched
from . import replicas
from .forward import current_graph

Share = tuple[Any, Any]  # a float64 total and its weight, which add across replicas and micro-batches

COMPUTED_LOSS = ""  # stands in for "loss" where no metric of that name was updated
_ARGUMENTS = ("x", "y", "y_pred")
_current = threading.local()  # each replica runs its step in a thread of its own


@dataclass
class Observed:
    """One step of one replica. Tensors of a nested function or branch cannot be used outside it."""

    guard: Callable[[], Guard]
    samples: Any
    on_nested: Callable[[dict[str, Share]], None] | None = None
    graph: Any = field(default_factory=current_graph)
    computed_loss: bool = False
    loss: Any = None  # the mean over this replica's part of the batch
    targets: Any = None
    outputs: Any = None
    means: dict[Any, Share] = field(default_factory=dict)  # by metric
    results: list[tuple[Any, Any]] = field(default_factory=list)  # a metric, and a tensor that it returned

    @property
    def is_nested(self) -> bool:
        return current_graph() is not self.graph


@contextmanager
def observing(model: Any, observed: Observed) -> Iterator[None]:
    """Keras calls none of these methods once the step is traced, so the patches last no longer than that."""
    _current.observed = observed
    try:
        with (
            patched(model, "compute_loss", _compute_loss),
            patched(model, "compute_metrics", _compute_metrics),
        ):
            if observed.on_nested is None:
                yield
                return
            # On the class, since compiled metrics are only made during the first step.
            mean = keras.metrics.Mean
            with patched(mean, "update_state", _update_mean), patched(mean, "result", _mean_result):
                yield
    finally:
        _current.observed = None


def batch_size(data: Any) -> Any:
    """The length of the first tensor in a batch, or 0."""
    for part in keras.tree.flatten(data):
        if isinstance(part, tf.RaggedTensor):
            return part.nrows()
        if isinstance(part, tf.Tensor | tf.SparseTensor) and part.shape.rank:
            return tf.shape(part, tf.int64)[0]
    return tf.constant(0, tf.int64)


def share(value: Any, weight: Any) -> Share:
    """A mean as a total. A replica with no example gives NaN, which must count for nothing."""
    weight = tf.cast(weight, tf.float64)
    return tf.math.multiply_no_nan(tf.cast(value, tf.float64), weight), weight


def _compute_loss(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    loss = call(*args, **kwargs)
    observed: Observed | None = getattr(_current, "observed", None)
    if observed is not None and loss is not None and not observed.computed_loss:
        observed.computed_loss = True
        with observed.guard():
            # Keras has divided it by the number of replicas. Left unreduced, it is one value an example.
            mean = tf.reduce_mean(tf.cast(tf.stop_gradient(loss), tf.float64)) * replicas.count()
            if not observed.is_nested:
                observed.loss = mean
                _note_outputs(observed, args, kwargs)
            elif observed.on_nested:
                observed.on_nested({COMPUTED_LOSS: share(mean, 1)})
    return loss


def _compute_metrics(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    observed: Observed | None = getattr(_current, "observed", None)
    if observed is not None and not observed.is_nested:
        _note_outputs(observed, args, kwargs)
    return call(*args, **kwargs)


def _note_outputs(observed: Observed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    given = {**dict(zip(_ARGUMENTS, args, strict=False)), **kwargs}
    observed.targets, observed.outputs = given.get("y"), given.get("y_pred")


def _update_mean(call: Callable[..., Any], metric: Any, values: Any, sample_weight: Any = None) -> Any:
    result = call(metric, values, sample_weight=sample_weight)
    observed: Observed | None = getattr(_current, "observed", None)
    if observed is not None and observed.on_nested and type(metric).result is keras.metrics.Mean.result:
        with observed.guard():
            total, weight = _increment(call, metric, values, sample_weight)
            if observed.is_nested:
                observed.on_nested({metric.name: (total, weight)})
            elif earlier := observed.means.get(metric):
                observed.means[metric] = earlier[0] + total, earlier[1] + weight
            else:
                observed.means[metric] = total, weight
    return result


def _increment(update: Callable[..., Any], metric: Any, values: Any, sample_weight: Any) -> Share:
    """What an update adds. The difference of two float32 totals would lose it after a spike or a NaN."""
    weight = 1 if sample_weight is None else sample_weight
    if _is_scalar(values) and _is_scalar(weight):
        return share(values, weight)
    zeros = [(variable, tf.zeros([], variable.dtype)) for variable in (metric.total, metric.count)]
    with keras.StatelessScope(state_mapping=zeros, initialize_variables=False) as scope:
        update(metric, values, sample_weight=sample_weight)
    total, count = (scope.get_current_value(variable) for variable, _ in zeros)
    return tf.cast(total, tf.float64), tf.cast(count, tf.float64)


def _mean_result(call: Callable[..., Any], metric: Any) -> Any:
    result = call(metric)
    if (observed := getattr(_current, "observed", None)) is not None:
        observed.results.append((metric, result))
    return result


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, tf.Tensor) and value.shape.rank == 0)
