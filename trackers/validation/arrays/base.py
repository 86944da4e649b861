"""The few array operations in which every metric is written, once for all frameworks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = Any  # of NumPy, PyTorch or TensorFlow; operators, slices and `.shape` work alike
Part: TypeAlias = Mapping[str, Array]
HostPart: TypeAlias = Mapping[str, NDArray[Any]]
Dtype = Literal["float32", "float64", "int64"]


@dataclass(frozen=True)
class Transfer:
    """Arrays on their way to the host. `result` waits for them if they are not `ready`."""

    ready: Callable[[], bool]
    result: Callable[[], HostPart]


class Ops(ABC):
    """Operations on one device. No result's shape depends on values, so none has to wait for the device.

    `sum`, `max` and `min` reduce the last axis and `total` all of them. Both operands of an operator must
    have one dtype, since TensorFlow promotes nothing.
    """

    on_host: bool

    @property
    def chunk(self) -> int:
        """How many numbers to work on at once: a CPU wants them in its cache, a GPU wants few launches."""
        return 1 << 20 if self.on_host else 1 << 23

    @abstractmethod
    def adopt(self, value: Any) -> Array:
        """Bring an array of any framework, or a list, onto this device and out of any gradient graph."""

    @abstractmethod
    def fetch(self, part: Part) -> Transfer: ...

    @abstractmethod
    def dtype(self, array: Array) -> str:
        """Name the dtype as NumPy would."""

    @abstractmethod
    def cast(self, array: Array, dtype: Dtype) -> Array: ...

    @abstractmethod
    def copy(self, array: Array) -> Array: ...

    @abstractmethod
    def reshape(self, array: Array, shape: Sequence[int]) -> Array: ...

    @abstractmethod
    def transpose(self, matrix: Array) -> Array:
        """Swap the axes, and lay the new rows out contiguously."""

    @abstractmethod
    def channels_last(self, array: Array) -> Array:
        """Move the axis after the batch's to the end."""

    @abstractmethod
    def concatenate(self, arrays: Sequence[Array]) -> Array: ...

    @abstractmethod
    def arange(self, count: int) -> Array: ...

    @abstractmethod
    def where(self, condition: Array, chosen: Array, otherwise: Array | float) -> Array: ...

    @abstractmethod
    def clip(self, array: Array, low: float, high: float) -> Array: ...

    @abstractmethod
    def exp(self, array: Array) -> Array: ...

    @abstractmethod
    def log(self, array: Array) -> Array: ...

    @abstractmethod
    def softmax(self, matrix: Array) -> Array: ...

    @abstractmethod
    def sum(self, array: Array) -> Array: ...

    @abstractmethod
    def max(self, array: Array) -> Array: ...

    @abstractmethod
    def min(self, array: Array) -> Array: ...

    @abstractmethod
    def argmax(self, matrix: Array) -> Array:
        """Give the first index of each row's largest value."""

    @abstractmethod
    def sort(self, matrix: Array) -> Array:
        """Sort each row, ascending. The argument may be overwritten."""

    @abstractmethod
    def take(self, matrix: Array, indices: Array) -> Array:
        """Give `matrix[i, indices[i, j]]`."""

    @abstractmethod
    def bincount(self, indices: Array, size: int, weights: Array | None = None) -> Array:
        """Count, or add up `weights`, by index. Every index must be below `size`."""

    def count(self, flags: Array) -> Array:
        """Count the true values along the last axis."""
        return self.sum(self.cast(flags, "int64"))

    def flatten(self, array: Array) -> Array:
        return self.reshape(array, (-1,))

    def total(self, array: Array) -> Array:
        return self.sum(self.flatten(self.cast(array, "float64")))

    def pick(self, matrix: Array, indices: Array) -> Array:
        """Give `matrix[i, indices[i]]`."""
        return self.take(matrix, indices[:, None])[:, 0]
