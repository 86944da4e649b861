"""Reductions of gradients and weights. They run eagerly or in a graph, and stay on their device."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ...gradients.histogram import stride
from .ring_buffer import Placement

# Within these bounds a float32 sum of squares has neither overflowed nor lost what counts to underflow.
_SAFE_SQUARES = (1e-20, 1e36)
_INPUT_STRIDE = 1_000_003  # a prime, so that a sample of a batch visits all its columns


def values_of(gradient: Any, place: Placement) -> Any:
    """A real tensor with the gradient's norm. A row that a sparse one holds twice is summed first."""
    if isinstance(gradient, tf.IndexedSlices) and not place.compiled:
        rows, slots = tf.unique(gradient.indices)
        gradient = tf.math.unsorted_segment_sum(gradient.values, slots, tf.size(rows))
    return real(gradient)


def real(value: Any) -> Any:
    tensor = value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value)
    return tf.abs(tensor) if tensor.dtype.is_complex else tensor


def exact_squares(tensors: Sequence[Any]) -> Any:
    """Each tensor's sum of squares in float64, where no float32 values overflow or underflow."""
    return _doubled([tf.nn.l2_loss(tf.cast(tensor, tf.float64)) for tensor in tensors])


def float32_squares(tensors: Sequence[Any]) -> tuple[Any, Any]:
    """As `exact_squares` but in float32, which is faster on a CPU, and whether that can be trusted."""
    singles = [t if t.dtype == tf.float32 else tf.cast(t, tf.float32) for t in tensors]
    quick = _doubled([tf.raw_ops.L2Loss(t=tensor) for tensor in singles])
    low, high = _SAFE_SQUARES
    if tf.executing_eagerly():
        return quick, bool(low < quick.numpy().sum() < high)
    total = tf.reduce_sum(quick, 0)
    return quick, (total > low) & (total < high)


def dead_share(gradient: Any, unit_axis: int) -> Any:
    """The share of output units whose every weight has a gradient of exactly 0."""
    rank = gradient.shape.rank
    others = [axis for axis in range(rank) if axis != unit_axis % rank]
    return tf.reduce_mean(tf.cast(tf.reduce_all(tf.equal(gradient, 0), others), tf.float64))


def sample_size(count: int, limit: int) -> int:
    return -(-count // stride(count, limit))


def strided_sample(tensor: Any, count: int, limit: int) -> Any:
    """`sample_size` of the `count` values of a tensor, evenly spaced."""
    flat = tf.reshape(tensor, [-1])
    return tf.cast(flat if count <= limit else flat[:: stride(count, limit)], tf.float64)


def scattered_sample(tensor: Any, size: int) -> Any:
    """`size` values of a tensor whose shape may vary, or be empty."""
    flat = tf.reshape(tensor, [-1])
    indices = tf.range(size, dtype=tf.int64) * _INPUT_STRIDE % tf.maximum(tf.size(flat, tf.int64), 1)
    return tf.cast(tf.gather(tf.pad(flat, [[0, 1]]), indices), tf.float64)


def tails(variables: Sequence[tuple[Any, int, int]]) -> list[Any]:
    """The last `size` of each variable's `count` values, given as (variable, count, size), in float64."""
    parts = []
    for variable, count, size in variables:
        flat = tf.raw_ops.Reshape(tensor=real(variable), shape=[count])
        parts.append(tf.raw_ops.Slice(input=flat, begin=[count - size], size=[size]))
    if len({part.dtype for part in parts}) == 1:
        parts = [tf.concat(parts, 0)]
    return [tf.cast(part, tf.float64) for part in parts]


def _doubled(halves: Sequence[Any]) -> Any:
    if not halves:
        return tf.zeros([0], tf.float64)
    stacked = tf.cast(tf.raw_ops.Pack(values=halves), tf.float64)
    return tf.raw_ops.AddV2(x=stacked, y=stacked)
