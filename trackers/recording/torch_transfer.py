"""Copies PyTorch tensors to the host without making the training step wait for them.

Logged values, gradient norms and validation results all come back this way. It imports torch, so import it
only on meeting a tensor.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

Arrays = Sequence[NDArray[Any]]


class Transfer:
    """Copies of tensors, on their way to the host. The caller must not change CPU tensors afterwards.

    Arrival is told by a flag that the same stream copies last. Asking CUDA instead, as an event does,
    would break a graph that the training thread happens to be capturing.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._copies = [
            tensor if tensor.is_cpu else tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in tensors
        ]
        self._flags = [_flag(device) for device in {tensor.device for tensor in tensors if tensor.is_cuda}]

    def ready(self) -> bool:
        """Whether every copy has arrived."""
        return all(flag[0] for flag in self._flags)

    def arrays(self) -> Arrays:
        """The copies, waiting for them if need be."""
        while not self.ready():
            time.sleep(0.001)
        return [_numpy(copy) for copy in self._copies]


class Deferred(Transfer):
    """A transfer, and the function that makes series of its arrays once they have arrived."""

    def __init__(
        self, tensors: Sequence[Tensor], use: Callable[[Arrays], Mapping[str, float] | None]
    ) -> None:
        super().__init__(tensors)
        self._use = use

    def result(self) -> Mapping[str, float]:
        return self._use(self.arrays()) or {}


def read_later(tensors: Mapping[str, Tensor]) -> Deferred:
    """Start to read one-element tensors as they are now. The result holds neither them nor their graph."""
    names = list(tensors)
    copies = [_snapshot(name, tensor) for name, tensor in tensors.items()]
    return Deferred(copies, lambda arrays: {n: float(a.item()) for n, a in zip(names, arrays, strict=True)})


def _snapshot(name: str, tensor: Tensor) -> Tensor:
    value: Any = tensor.detach()
    if hasattr(value, "placements"):
        if not all(placement.is_replicate() for placement in value.placements):
            raise TypeError(
                f"The value of {name!r} is a DTensor, and this rank holds only its own share of it. "
                "Call .full_tensor() on it, on every rank."
            )
        value = value.to_local()
    # A device's copy is queued behind the work that makes the value, and ahead of any that changes it.
    snapshot: Tensor = value.to_dense().clone() if value.is_cpu else value.to_dense()
    return snapshot


def _flag(device: torch.device) -> NDArray[Any]:
    flag = torch.zeros(1, dtype=torch.uint8, device="cpu", pin_memory=True)
    flag.copy_(torch.ones(1, dtype=torch.uint8, device=device), non_blocking=True)
    return flag.numpy()


def _numpy(tensor: Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16 or float8.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
