"""What a Keras step computes on its way, noted while it is traced: its loss, its outputs and its means."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import tensorflow as tf

from ...recording.guard import Guard
from ...recording.patches import Around, patched
from .. import internals, versions
from ..graph import replicas
from ..graph.layer_calls import current_graph

WeightedSum = tuple[Any, Any]  # a float64 total and its weight, which add across replicas and micro-batches

COMPUTED_LOSS = ""  # stands in for "loss" where no metric of that name was updated
_ARGUMENTS = ("x", "y", "y_pred", "sample_weight")
_current = threading.local()  # each replica runs its step in a thread of its own


@dataclass
class Observed:
    """What was noted in one step of one replica. A nested function's tensors are of no use outside it."""

    guard: Callable[[], Guard]
    samples: Any
    on_nested: Callable[[dict[str, WeightedSum]], None] | None = None
    graph: Any = field(default_factory=current_graph)
    computed_loss: bool = False
    loss: Any = None  # the mean over this replica's part of the batch
    targets: Any = None
    outputs: Any = None
    weights: Any = None
    means: dict[Any, WeightedSum] = field(default_factory=dict)  # by metric
    results: list[tuple[Any, Any]] = field(default_factory=list)  # a metric, and a tensor that it returned

    @property
    def is_nested(self) -> bool:
        return current_graph() is not self.graph

    def sums_of(self, logs: Mapping[str, Any]) -> dict[str, WeightedSum]:
        """The batch's own value of each of the step's logs that is a `Mean`'s result."""
        by_name = {metric.name: metric for metric in self.means}
        sums = {}
        for name, value in logs.items():
            metric = next((each for each, result in self.results if result is value), by_name.get(name))
            if metric in self.means:
                sums[name] = self.means[metric]
        return sums


@contextmanager
def observing(model: Any, observed: Observed) -> Iterator[None]:
    """Keras calls none of these methods once the step is traced, so the patches last no longer than that."""
    mean = versions.package_of(model).metrics.Mean
    # `Mean` is patched as a class, since compiled metrics are only made during the first step.
    patches: list[tuple[Any, str, Around]] = [
        (mean, "update_state", _update_mean),
        (mean, "result", _mean_result),
    ]
    patches += [(model, "compute_loss", _compute_loss), (model, "compute_metrics", _compute_metrics)]
    if versions.is_keras2(model):
        patches.append((type(model.compiled_loss), "__call__", _compiled_loss))
        # In Keras 2, a metric binds its methods when it is made.
        for metric in (each for each in model.metrics if isinstance(each, mean)):
            patches.append((metric, "result", partial(_bound, _mean_result, metric)))
            if type(metric).update_state is mean.update_state:
                patches.append((metric, "update_state", partial(_bound, _update_mean, metric)))
    with ExitStack() as stack:
        _current.observed, _current.model = observed, model
        stack.callback(vars(_current).clear)
        for owner, name, around in patches:
            stack.enter_context(patched(owner, name, around))
        yield


def batch_size(data: Any) -> Any:
    """The length of the first tensor in a batch, or 0."""
    for part in tf.nest.flatten(data):
        if isinstance(part, tf.RaggedTensor):
            return part.nrows()
        if isinstance(part, tf.Tensor | tf.SparseTensor) and part.shape.rank:
            return tf.shape(part, tf.int64)[0]
    return tf.constant(0, tf.int64)


def weighted_sum(value: Any, weight: Any) -> WeightedSum:
    """Turn a mean into a sum. A replica with no example gives NaN, which must count for nothing."""
    weight = tf.cast(weight, tf.float64)
    return tf.math.multiply_no_nan(tf.cast(value, tf.float64), weight), weight


def _compute_loss(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    observed: Observed | None = getattr(_current, "observed", None)
    was_inside, _current.inside_loss = getattr(_current, "inside_loss", False), True
    try:
        loss = internals.as_keras_runs(getattr(_current, "model", None), call)(*args, **kwargs)
    finally:
        _current.inside_loss = was_inside
    if not was_inside:
        _note_loss(observed, loss, args, kwargs)
    return loss


def _compiled_loss(call: Callable[..., Any], container: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps what a Keras 2 step may call in the place of `compute_loss`."""
    loss = call(container, *args, **kwargs)
    is_the_models = container is getattr(getattr(_current, "model", None), "compiled_loss", None)
    if is_the_models and not getattr(_current, "inside_loss", False):
        named = {"y" if name == "y_true" else name: value for name, value in kwargs.items()}
        _note_loss(getattr(_current, "observed", None), loss, (None, *args), named)
    return loss


def _note_loss(observed: Observed | None, loss: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if observed is not None and loss is not None and not observed.computed_loss:
        observed.computed_loss = True
        with observed.guard():
            # Keras has divided it by the number of replicas. Left unreduced, it is one value an example.
            mean = tf.reduce_mean(tf.cast(tf.stop_gradient(loss), tf.float64)) * replicas.count()
            if not observed.is_nested:
                observed.loss = mean
                _note_outputs(observed, args, kwargs)
            elif observed.on_nested:
                observed.on_nested({COMPUTED_LOSS: weighted_sum(mean, 1)})


def _compute_metrics(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    observed: Observed | None = getattr(_current, "observed", None)
    if observed is not None and not observed.is_nested:
        _note_outputs(observed, args, kwargs)
    return internals.as_keras_runs(getattr(_current, "model", None), call)(*args, **kwargs)


def _note_outputs(observed: Observed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    given = {**dict(zip(_ARGUMENTS, args, strict=False)), **kwargs}
    observed.targets, observed.outputs = given.get("y"), given.get("y_pred")
    if (weights := given.get("sample_weight")) is not None:
        observed.weights = weights


def _bound(
    around: Callable[..., Any], metric: Any, call: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Use a wrapper that was written for a class's method on the bound method of one object."""
    return around(lambda _, *more, **named: call(*more, **named), metric, *args, **kwargs)


def _update_mean(call: Callable[..., Any], metric: Any, values: Any, sample_weight: Any = None) -> Any:
    observed: Observed | None = getattr(_current, "observed", None)
    if observed is None or getattr(_current, "updating", False) or not _is_plain_mean(metric):
        return call(metric, values, sample_weight=sample_weight)
    with ExitStack() as stack:
        _current.updating = True  # one update may come through several wrappers
        stack.callback(setattr, _current, "updating", False)
        result = call(metric, values, sample_weight=sample_weight)
        with observed.guard():
            total, weight = _increment(call, metric, values, sample_weight)
            if observed.is_nested:
                if observed.on_nested:
                    observed.on_nested({metric.name: (total, weight)})
            elif earlier := observed.means.get(metric):
                observed.means[metric] = earlier[0] + total, earlier[1] + weight
            else:
                observed.means[metric] = total, weight
    return result


def _increment(update: Callable[..., Any], metric: Any, values: Any, sample_weight: Any) -> WeightedSum:
    """What an update adds. The difference of two float32 totals would lose it after a spike or a NaN."""
    weight = 1 if sample_weight is None else sample_weight
    if _is_scalar(values) and _is_scalar(weight):
        return weighted_sum(values, weight)
    total, count = internals.mean_increment(metric, values, sample_weight, update)
    return tf.cast(total, tf.float64), tf.cast(count, tf.float64)


def _mean_result(call: Callable[..., Any], metric: Any) -> Any:
    result = call(metric)
    if (observed := getattr(_current, "observed", None)) is not None:
        observed.results.append((metric, result))
    return result


def _is_plain_mean(metric: Any) -> bool:
    return type(metric).result is versions.package_of(metric).metrics.Mean.result


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, tf.Tensor) and value.shape.rank == 0)
