"""Array operations in TensorFlow, for eager tensors on an accelerator."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .ops import NUMPY, Array, Dtype, Ops, to_numpy


class TensorFlowOps(Ops):
    """TensorFlow places each operation itself, on the accelerator where it has a kernel."""

    on_host = False  # and there is no asking whether a tensor is computed, so `fetch` is never ready
    library = tf

    def adopt(self, value: Any) -> Array:
        return tf.stop_gradient(value if tf.is_tensor(value) else to_numpy(value))

    def cast(self, array: Array, dtype: Dtype) -> Array:
        return tf.cast(array, dtype)

    def copy(self, array: Array) -> Array:
        return array  # tensors never change

    def transpose(self, matrix: Array) -> Array:
        return tf.transpose(matrix)

    def channels_last(self, array: Array) -> Array:
        return tf.transpose(array, [0, *range(2, len(array.shape)), 1])

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        return tf.concat(arrays, 0)

    def arange(self, count: int) -> Array:
        return tf.range(count, dtype=tf.int64)

    def where(self, condition: Array, chosen: Array, otherwise: Array | float) -> Array:
        return tf.where(condition, chosen, tf.convert_to_tensor(otherwise, chosen.dtype))

    def clip(self, array: Array, low: float, high: float) -> Array:
        return tf.clip_by_value(array, low, high)

    def log(self, array: Array) -> Array:
        return tf.math.log(array)

    def softmax(self, matrix: Array) -> Array:
        return tf.nn.softmax(matrix)

    def sum(self, array: Array) -> Array:
        return tf.reduce_sum(array, -1)

    def max(self, array: Array) -> Array:
        return tf.reduce_max(array, -1)

    def min(self, array: Array) -> Array:
        return tf.reduce_min(array, -1)

    def argmax(self, matrix: Array) -> Array:
        # A row of NaN may give an index past the end.
        return tf.clip_by_value(tf.argmax(matrix, -1), 0, matrix.shape[-1] - 1)

    def sort(self, matrix: Array) -> Array:
        return tf.sort(matrix, -1)

    def take(self, matrix: Array, indices: Array) -> Array:
        return tf.gather(matrix, indices, batch_dims=1)

    def bincount(self, indices: Array, size: int, weights: Array | None = None) -> Array:
        amounts = tf.ones_like(indices) if weights is None else weights
        return tf.math.unsorted_segment_sum(amounts, indices, size)

    def count(self, flags: Array) -> Array:
        return self.sum(self.cast(flags, "int64"))


TENSORFLOW = TensorFlowOps()


def tensorflow_ops(tensor: Any) -> Ops:
    """A tensor in host memory goes to NumPy, which reads it in place and dispatches many times faster."""
    if hasattr(tensor, "values") and not isinstance(tensor, tf.Variable):
        raise TypeError(
            f"update() needs plain tensors, but got a {type(tensor).__name__}. Make a sparse or ragged "
            "tensor dense, and join the values of several replicas with strategy.gather(value, axis=0)."
        )
    if not tf.executing_eagerly() or tf.is_symbolic_tensor(tensor):
        raise TypeError(
            "update() needs values, but got a tensor of a graph. Return the outputs from the tf.function "
            "or Session.run, and call update() outside it."
        )
    # A Keras variable has no device, and a few numbers at most.
    return NUMPY if "CPU" in getattr(tensor, "device", "CPU") else TENSORFLOW
