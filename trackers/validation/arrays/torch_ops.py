"""Array operations in PyTorch, on any of its devices."""

import functools
from typing import Any

import torch

from ...recording import torch_transfer
from .ops import NUMPY, Array, Dtype, Fetched, Ops, Part, to_numpy


class TorchOps(Ops):
    """For the tensors of one device."""

    library = torch

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.on_host = device.type == "cpu"
        widest = torch.float32 if device.type == "mps" else torch.float64  # Apple's GPUs have no float64
        self._dtypes = {"float32": torch.float32, "float64": widest, "int64": torch.int64}

    @functools.cached_property
    def chunk(self) -> int:
        """Working memory is some 20 bytes a number, so a large card gives under 2% of its own."""
        if self._device.type != "cuda":
            return super().chunk
        return max(super().chunk, torch.cuda.get_device_properties(self._device).total_memory // 1280)

    def adopt(self, value: Any) -> Array:
        if not isinstance(value, torch.Tensor):
            value = torch.from_numpy(to_numpy(value).copy())  # NumPy's may be read-only or reversed
        if value.is_complex():
            raise TypeError(f"a tensor of {value.dtype}")
        # Subclasses, such as torchvision's masks, would pass every operation through Python.
        tensor = value.detach() if type(value) is torch.Tensor else _plain(value)
        if tensor.device == self._device:
            return tensor
        dtype = self._dtypes["float64"] if tensor.dtype == torch.float64 else tensor.dtype
        # Only CUDA, and only from memory that is not pinned, has read the source when this returns. Any other
        # copy would read it later, when it may have been freed or refilled.
        later = self._device.type == "cuda" and tensor.is_cpu and not tensor.is_pinned()
        return tensor.to(self._device, dtype, non_blocking=later)

    def fetch(self, part: Part) -> Fetched:
        if self._device.type != "cuda":
            return super().fetch(part)
        copies, names = torch_transfer.Transfer(list(part.values())), list(part)
        return Fetched(copies.ready, lambda: dict(zip(names, copies.arrays(), strict=True)))

    def dtype(self, array: Array) -> str:
        return str(array.dtype).removeprefix("torch.")

    def cast(self, array: Array, dtype: Dtype) -> Array:
        return array.to(self._dtypes[dtype])

    def copy(self, array: Array) -> Array:
        return array.clone()

    def transpose(self, matrix: Array) -> Array:
        return matrix.T.contiguous()

    def arange(self, count: int) -> Array:
        return torch.arange(count, device=self._device)

    def softmax(self, matrix: Array) -> Array:
        return matrix.softmax(-1)

    # On a CPU, NumPy has vectorized kernels for the next three and PyTorch has not.

    def argmax(self, matrix: Array) -> Array:
        return torch.from_numpy(NUMPY.argmax(matrix.numpy())) if self.on_host else matrix.argmax(-1)

    def sort(self, matrix: Array) -> Array:
        return torch.from_numpy(NUMPY.sort(matrix.numpy())) if self.on_host else matrix.sort(-1).values

    def count(self, flags: Array) -> Array:
        return torch.from_numpy(NUMPY.count(flags.numpy())) if self.on_host else flags.sum(-1)

    def take(self, matrix: Array, indices: Array) -> Array:
        return matrix.gather(-1, indices)

    def bincount(self, indices: Array, size: int, weights: Array | None = None) -> Array:
        # `torch.bincount` reads the largest index, which waits for the GPU.
        amounts = torch.ones_like(indices) if weights is None else weights
        return amounts.new_zeros(size).scatter_add_(0, indices, amounts)


torch_ops = functools.cache(TorchOps)


def _plain(tensor: Any) -> Any:
    if hasattr(tensor, "full_tensor"):  # a DTensor, whose gathering is a collective of the training's group
        raise TypeError("a DTensor (call .full_tensor() or .to_local() on it)")
    return tensor.detach().as_subclass(torch.Tensor)
