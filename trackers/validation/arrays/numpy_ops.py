"""Array operations in NumPy."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .base import Array, Dtype, Ops, Part, Transfer


def to_numpy(value: Any) -> NDArray[Any]:
    """Convert an array of any framework, or a list, without a copy where that is possible."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    array = np.asarray(value)
    if "float" in array.dtype.name and array.dtype.kind != "f":  # bfloat16 and its kin, from ml_dtypes
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an array of {array.dtype}")
    return array


class NumpyOps(Ops):
    """For NumPy's own arrays, and for lists and any other array that is in host memory."""

    on_host = True

    def adopt(self, value: Any) -> Array:
        return to_numpy(value)

    def fetch(self, part: Part) -> Transfer:
        return Transfer(lambda: True, lambda: part)

    def dtype(self, array: Array) -> str:
        return str(array.dtype.name)

    def cast(self, array: Array, dtype: Dtype) -> Array:
        return np.asarray(array, dtype)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def reshape(self, array: Array, shape: Sequence[int]) -> Array:
        return array.reshape(shape)

    def transpose(self, matrix: Array) -> Array:
        return np.ascontiguousarray(matrix.T)

    def channels_last(self, array: Array) -> Array:
        return np.moveaxis(array, 1, -1)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays)

    def arange(self, count: int) -> Array:
        return np.arange(count, dtype=np.int64)

    def where(self, condition: Array, chosen: Array, otherwise: Array | float) -> Array:
        return np.where(condition, chosen, otherwise)

    def clip(self, array: Array, low: float, high: float) -> Array:
        return np.minimum(np.maximum(array, low), high)

    def exp(self, array: Array) -> Array:
        return np.exp(array)

    def log(self, array: Array) -> Array:
        return np.log(array)

    def softmax(self, matrix: Array) -> Array:
        powers = matrix - matrix.max(axis=-1, keepdims=True)
        np.exp(powers, out=powers)
        powers /= powers.sum(axis=-1, keepdims=True)
        return powers

    def sum(self, array: Array) -> Array:
        return array.sum(axis=-1)

    def max(self, array: Array) -> Array:
        return array.max(axis=-1)

    def min(self, array: Array) -> Array:
        return array.min(axis=-1)

    def argmax(self, matrix: Array) -> Array:
        return matrix.argmax(axis=-1)

    def sort(self, matrix: Array) -> Array:
        matrix.sort(axis=-1)
        return matrix

    def take(self, matrix: Array, indices: Array) -> Array:
        return np.take_along_axis(matrix, indices, axis=-1)

    def bincount(self, indices: Array, size: int, weights: Array | None = None) -> Array:
        return np.bincount(indices, weights, minlength=size)

    def count(self, flags: Array) -> Array:
        # Adding bytes into 32 bits is several times faster than letting NumPy widen each flag to 64.
        return flags.view(np.uint8).sum(axis=-1, dtype=np.uint32).astype(np.int64)


NUMPY = NumpyOps()
