"""Measures one optimizer step, by the same operations whether it runs eagerly or is being traced."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from . import tensors
from .layout import INPUT_VALUES, Layout
from .probes import Probe
from .ring import Place, branch


def measure(
    layout: Layout, probe: Probe, place: Place, gradients: Mapping[Any, Any], optimizer: Any, inputs: Any
) -> Callable[[], None]:
    """Take what is due before the update, and return the function that takes the rest after it.

    `gradients` go by their slot's key. `inputs` is what the model's first layer was given, or None.
    """
    values = {slot.key: tensors.values_of(gradients[slot.key], place) for slot in layout.gradients}
    scale, rate = _loss_scale(optimizer), math.nan if optimizer is None else optimizer.learning_rate
    wanted = probe.wants_sample(_ends_accumulation(optimizer, layout.settings.accumulation))
    squares = tensors.squares(list(values.values()), place, wanted)
    applied = tf.math.is_finite(tf.reduce_sum(squares)) if layout.settings.scales_loss else None
    sample, histograms = probe.decide(wanted, applied)
    head = [squares, _scalars([scale, rate, sample]), *_fingerprints(layout)]

    def read_weights() -> list[Any]:
        return [tensors.real(slot.variable) for slot in layout.weights]

    def histogram_row() -> Any:
        dense = [tensors.real(gradients[slot.key]) for slot in layout.gradients]
        return _histogram_row(layout, read_weights(), dense, scale, inputs)

    def details(weights: Sequence[Any]) -> Any:
        dead = [tensors.dead_share(values[slot.key], slot.unit_axis or -1) for slot in layout.kernels]
        return tf.concat([tensors.exact_squares(weights), _scalars(dead)], 0)

    def keep() -> list[Any]:
        probe.emit("histogram", histogram_row, histograms)
        weights = read_weights()
        return [details(weights), *([] if place.compiled else weights)]

    def keep_nothing() -> list[Any]:
        if tf.executing_eagerly():
            return []
        empty = [] if place.compiled else [tf.zeros([0], _real_dtype(s.variable)) for s in layout.weights]
        return [tf.zeros([sum(layout.sizes["sample"][:2])], tf.float64), *empty]

    kept = keep() if probe.branchless else branch(sample, keep, keep_nothing)
    # XLA needs both branches to give one shape, so there the old weights are held at every step.
    before = read_weights() if place.compiled else kept[1:]

    def sample_row() -> Any:
        pairs = zip(layout.updated, before, strict=False)
        changes = [tensors.real(slot.variable) - tf.ensure_shape(old, slot.shape) for slot, old in pairs]
        return tf.concat([kept[0], tensors.exact_squares(changes)], 0)

    def finish() -> None:
        probe.emit("sample", sample_row, sample)
        probe.emit("step", lambda: tf.concat([*head, *_fingerprints(layout)], 0))

    return finish


def _loss_scale(optimizer: Any) -> Any:
    if hasattr(optimizer, "inner_optimizer"):
        return tf.convert_to_tensor(optimizer.dynamic_scale) if optimizer.built else optimizer.initial_scale
    return getattr(optimizer, "loss_scale_factor", None) or 1.0


def _ends_accumulation(optimizer: Any, accumulation: int) -> Any:
    """Between updates the weights stand still, and a sample there would show an update ratio of 0."""
    if accumulation == 1:
        return None
    micro_batches = tf.convert_to_tensor(getattr(optimizer, "inner_optimizer", optimizer)._iterations)
    return tf.equal((micro_batches + 1) % accumulation, 0)


def _fingerprints(layout: Layout) -> list[Any]:
    return [tensors.tail(slot.variable, slot.count, size) for slot, size in layout.fingerprints]


def _histogram_row(
    layout: Layout, weights: Sequence[Any], gradients: Sequence[Any], scale: Any, inputs: Any
) -> Any:
    limit, divisor = layout.histogram_limit, _float64(scale)
    parts = [
        np.full(INPUT_VALUES, np.nan) if inputs is None else tensors.scattered_sample(inputs, INPUT_VALUES)
    ]
    for slot, weight in zip(layout.weights, weights, strict=True):
        parts.append(tensors.strided_sample(weight, slot.count, limit))
    for slot, gradient in zip(layout.gradients, gradients, strict=True):
        parts.append(tensors.strided_sample(gradient, slot.count, limit) / divisor)
    return tf.concat(parts, 0)


def _scalars(values: Sequence[Any]) -> Any:
    return tf.raw_ops.Pack(values=list(map(_float64, values))) if values else tf.zeros([0], tf.float64)


def _float64(value: Any) -> Any:
    if isinstance(value, int | float):
        return tf.constant(float(value), tf.float64)
    return tf.cast(tf.convert_to_tensor(value), tf.float64)


def _real_dtype(variable: Any) -> Any:
    return tf.as_dtype(variable.dtype).real_dtype
