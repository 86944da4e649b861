"""The few array operations in which every metric is written, once for all frameworks."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # of NumPy, PyTorch or TensorFlow; operators, slices and `.shape` work alike
Part: TypeAlias = Mapping[str, Array]
HostPart: TypeAlias = Mapping[str, NDArray[Any]]
Dtype = Literal["float32", "float64", "int64"]


@dataclass(frozen=True)
class Fetched:
    """Arrays on their way to the host. `result` waits for them if they are not `ready`."""

    ready: Callable[[], bool]
    result: Callable[[], HostPart]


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


class Ops:
    """The operations in NumPy, for anything in host memory. A framework's subclass overrides what differs.

    No result's shape depends on values, so no operation has to wait for a device. `sum`, `max` and `min`
    reduce the last axis and `total` all of them. Both operands of an operator must have one dtype, since
    TensorFlow promotes nothing.
    """

    on_host = True
    library: Any = np  # for the functions that a framework spells as NumPy does

    @property
    def chunk(self) -> int:
        """How many numbers to work on at once: a CPU wants them in its cache, a GPU wants few launches."""
        return 1 << 20 if self.on_host else 1 << 23

    def adopt(self, value: Any) -> Array:
        """Bring an array of any framework, or a list, onto this device and out of any gradient graph."""
        return to_numpy(value)

    def fetch(self, part: Part) -> Fetched:
        """Bring arrays to the host. Unless a subclass knows better, a device's are read only when needed."""
        return Fetched(lambda: self.on_host, lambda: {name: to_numpy(array) for name, array in part.items()})

    def dtype(self, array: Array) -> str:
        """Name the dtype as NumPy would."""
        return str(array.dtype.name)

    def cast(self, array: Array, dtype: Dtype) -> Array:
        return np.asarray(array, dtype)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def reshape(self, array: Array, shape: Sequence[int]) -> Array:
        return self.library.reshape(array, shape)

    def transpose(self, matrix: Array) -> Array:
        """Swap the axes, and lay the new rows out contiguously."""
        return np.ascontiguousarray(matrix.T)

    def channels_last(self, array: Array) -> Array:
        """Move the axis after the batch's to the end."""
        return self.library.moveaxis(array, 1, -1)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        return self.library.concatenate(arrays)

    def arange(self, count: int) -> Array:
        return np.arange(count, dtype=np.int64)

    def where(self, condition: Array, chosen: Array, otherwise: Array | float) -> Array:
        return self.library.where(condition, chosen, otherwise)

    def clip(self, array: Array, low: float, high: float) -> Array:
        return array.clip(low, high)

    def exp(self, array: Array) -> Array:
        return self.library.exp(array)

    def log(self, array: Array) -> Array:
        return self.library.log(array)

    def softmax(self, matrix: Array) -> Array:
        powers = matrix - matrix.max(axis=-1, keepdims=True)
        np.exp(powers, out=powers)
        powers /= powers.sum(axis=-1, keepdims=True)
        return powers

    def sum(self, array: Array) -> Array:
        return array.sum(-1)

    def max(self, array: Array) -> Array:
        return self.library.amax(array, -1)

    def min(self, array: Array) -> Array:
        return self.library.amin(array, -1)

    def argmax(self, matrix: Array) -> Array:
        """Give the first index of each row's largest value."""
        return matrix.argmax(-1)

    def sort(self, matrix: Array) -> Array:
        """Sort each row, ascending. The argument may be overwritten."""
        matrix.sort(axis=-1)
        return matrix

    def take(self, matrix: Array, indices: Array) -> Array:
        """Give `matrix[i, indices[i, j]]`."""
        return np.take_along_axis(matrix, indices, axis=-1)

    def bincount(self, indices: Array, size: int, weights: Array | None = None) -> Array:
        """Count, or add up `weights`, by index. Every index must be below `size`."""
        return np.bincount(indices, weights, minlength=size)

    def count(self, flags: Array) -> Array:
        """Count the true values along the last axis."""
        # Adding bytes into 32 bits is several times faster than letting NumPy widen each flag to 64.
        return flags.view(np.uint8).sum(axis=-1, dtype=np.uint32).astype(np.int64)

    def flatten(self, array: Array) -> Array:
        return self.reshape(array, (-1,))

    def total(self, array: Array) -> Array:
        return self.sum(self.flatten(self.cast(array, "float64")))

    def pick(self, matrix: Array, indices: Array) -> Array:
        """Give `matrix[i, indices[i]]`."""
        return self.take(matrix, indices[:, None])[:, 0]


NUMPY = Ops()
