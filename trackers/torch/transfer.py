"""Brings numbers from a device to the host without making the training step wait for them."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..recording.values import Pending
from .tensors import is_distributed, is_replicated, local

if TYPE_CHECKING:
    from ..recording.recorder import Recorder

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


class Deferred:
    """A transfer, and what to make of its arrays once they are there."""

    def __init__(
        self, tensors: Sequence[Tensor], use: Callable[[Arrays], Mapping[str, float] | None]
    ) -> None:
        self._transfer = Transfer(tensors)
        self._use = use

    def ready(self) -> bool:
        return self._transfer.ready()

    def result(self) -> Mapping[str, float]:
        return self._use(self._transfer.arrays()) or {}


def deliver(recorder: Recorder, step: int, pending: Pending) -> None:
    """Write values at `step`: now if they are there, else from the background."""
    if not pending.ready():
        recorder.write_later(pending, step)
    elif values := pending.result():
        recorder.write(values, step)


def read_later(tensors: Mapping[str, Tensor]) -> Pending:
    """Start to read one-element tensors as they are now. The result holds neither them nor their graph."""
    names = list(tensors)
    copies = [_snapshot(name, tensor) for name, tensor in tensors.items()]
    return Deferred(copies, lambda arrays: {n: float(a.item()) for n, a in zip(names, arrays, strict=True)})


def _snapshot(name: str, tensor: Tensor) -> Tensor:
    if is_distributed(tensor) and not is_replicated(tensor):
        raise TypeError(
            f"The value of {name!r} is a DTensor, and this rank holds only its own share of it. "
            "Call .full_tensor() on it, on every rank."
        )
    value = local(tensor.detach())
    # A device's copy is queued behind the work that makes the value, and ahead of any that changes it.
    return value.clone() if value.is_cpu else value


def _flag(device: torch.device) -> NDArray[Any]:
    flag = torch.zeros(1, dtype=torch.uint8, device="cpu", pin_memory=True)
    flag.copy_(torch.ones(1, dtype=torch.uint8, device=device), non_blocking=True)
    return flag.numpy()


def _numpy(tensor: Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16 or float8.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
