"""Measures one optimizer step, by the same operations whether it runs eagerly or is being traced."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from . import tensors, versions
from .layout import INPUT_VALUES, Layout
from .probes import Probe
from .ring import Place, branch


def measure(
    layout: Layout,
    probe: Probe,
    place: Place,
    gradients: Mapping[Any, Any],
    unclipped: Sequence[Any],
    optimizer: Any,
    inputs: Any,
) -> Callable[[], None]:
    """Take what is due before the update, and return the function that takes the rest after it.

    `gradients` go by their slot's key. `unclipped` are those before the loop clipped them, if it did.
    `inputs` is what the model's first layer was given, or None.
    """
    values = {slot.key: tensors.values_of(gradients[slot.key], place) for slot in layout.gradients}
    scale, rate = _loss_scale(optimizer), math.nan if optimizer is None else versions.learning_rate(optimizer)
    wanted = probe.wants_sample(_ends_accumulation(optimizer, layout.settings.accumulation))
    scalars, found = _scalars([scale, rate]), _fingerprints(layout)
    before_clipping = 0.0
    if unclipped:
        before_clipping = tf.reduce_sum(
            tensors.exact_squares([tensors.values_of(g, place) for g in unclipped])
        )
    # XLA needs both branches to give one shape, so there the old weights are held at every step.
    held = _weights(layout) if place.compiled else None

    def keep(histograms: Any) -> list[Any]:
        probe.emit("histogram", lambda: _histogram_row(layout, gradients, scale, inputs), histograms)
        weights = _weights(layout)
        dead = [tensors.dead_share(values[slot.key], slot.unit_axis or -1) for slot in layout.kernels]
        details = tf.concat([tensors.exact_squares(weights), _scalars(dead)], 0)
        return [details] if place.compiled else [details, _Parcel.of(weights)]

    def keep_nothing() -> list[Any]:
        if tf.executing_eagerly():
            return []
        details = tf.zeros([sum(layout.sizes["sample"][:2])], tf.float64)
        return [details] if place.compiled else [details, _Parcel.empty()]

    def thoroughly() -> list[Any]:
        squares = tensors.exact_squares(list(values.values()))
        applied = tf.math.is_finite(tf.reduce_sum(squares)) if layout.settings.scales_loss else None
        sample, histograms = probe.decide(wanted, applied)
        kept = (
            keep(histograms) if probe.branchless else branch(sample, lambda: keep(histograms), keep_nothing)
        )
        return [squares, sample, *kept]

    # To branch on a sum, the host would have to wait for an accelerator, so those always take float64.
    if place.accelerated or wanted is True or any(each.dtype == tf.float64 for each in values.values()):
        squares, sample, *kept = thoroughly()
    else:
        quick, safe = tensors.quick_squares(list(values.values()))
        rare = not safe if isinstance(safe, bool) else wanted | ~safe
        squares, sample, *kept = branch(rare, thoroughly, lambda: [quick, probe.never(), *keep_nothing()])

    def sample_row() -> list[Any]:
        now = _weights(layout) if layout.updated else []
        before = _Parcel.open(kept[1], now) if held is None else held
        return [kept[0], tensors.exact_squares([new - old for new, old in zip(now, before, strict=False)])]

    def finish() -> None:
        probe.emit("sample", sample_row, sample)
        probe.emit(
            "step",
            lambda: [squares, scalars, _scalars([sample, before_clipping]), *found, *_fingerprints(layout)],
        )

    return finish


class _Parcel:
    """Carries many tensors out of a branch as one, which costs nothing at the steps that skip the branch."""

    @staticmethod
    def of(contents: list[Any]) -> Any:
        if tf.executing_eagerly():
            return contents
        return tf.raw_ops.OptionalFromValue(components=contents) if contents else _Parcel.empty()

    @staticmethod
    def empty() -> Any:
        return tf.raw_ops.OptionalNone()

    @staticmethod
    def open(parcel: Any, like: list[Any]) -> list[Any]:
        if tf.executing_eagerly() or not like:
            return list(parcel) if like else []
        types, shapes = [each.dtype for each in like], [each.shape for each in like]
        return list(tf.raw_ops.OptionalGetValue(optional=parcel, output_types=types, output_shapes=shapes))


def _weights(layout: Layout) -> list[Any]:
    return [tensors.real(slot.variable) for slot in layout.weights]


def _loss_scale(optimizer: Any) -> Any:
    if versions.is_keras2(optimizer):
        return 1.0  # there the gradients are unscaled before they are applied
    if hasattr(optimizer, "inner_optimizer"):
        return tf.convert_to_tensor(optimizer.dynamic_scale) if optimizer.built else optimizer.initial_scale
    return getattr(optimizer, "loss_scale_factor", None) or 1.0


def _ends_accumulation(optimizer: Any, accumulation: int) -> Any:
    """Between updates the weights stand still, and a sample there would show an update ratio of 0."""
    if accumulation == 1:
        return None
    micro_batches = tf.convert_to_tensor(versions.steps_taken(optimizer))
    return tf.equal((micro_batches + 1) % accumulation, 0)


def _fingerprints(layout: Layout) -> list[Any]:
    return tensors.tails([(slot.variable, slot.count, size) for slot, size in layout.fingerprints])


def _histogram_row(layout: Layout, gradients: Mapping[Any, Any], scale: Any, inputs: Any) -> list[Any]:
    limit, divisor = layout.histogram_limit, _float64(scale)
    unknown = inputs is None
    parts = [np.full(INPUT_VALUES, np.nan) if unknown else tensors.scattered_sample(inputs, INPUT_VALUES)]
    for slot in layout.weights:
        parts.append(tensors.strided_sample(tensors.real(slot.variable), slot.count, limit))
    for slot in layout.gradients:
        parts.append(tensors.strided_sample(tensors.real(gradients[slot.key]), slot.count, limit) / divisor)
    return parts


def _scalars(values: Sequence[Any]) -> Any:
    if all(isinstance(value, int | float) for value in values):
        return tf.constant(np.array(values, np.float64))
    return tf.raw_ops.Pack(values=list(map(_float64, values)))


def _float64(value: Any) -> Any:
    if isinstance(value, int | float):
        return tf.constant(float(value), tf.float64)
    return tf.cast(tf.convert_to_tensor(value), tf.float64)
