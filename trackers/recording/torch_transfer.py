"""Copies PyTorch tensors to the host without making the training step wait for them.

Logged values, gradient norms and validation results all come back this way. It imports torch, so import it
only on meeting a tensor.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

Arrays = Sequence[NDArray[Any]]

# Pinned buffers of up to this many values are kept for the next transfer. To free one calls CUDA, which
# after a device-side assert aborts the process, before its run has been told why.
_KEPT_VALUES = 4096
_spare: defaultdict[tuple[torch.Size, torch.dtype], list[Tensor]] = defaultdict(list)


class Transfer:
    """Copies of tensors, on their way to the host. The caller must not change CPU tensors afterwards.

    Arrival is told by a flag that the same stream copies last. Asking CUDA instead, as an event does,
    would break a graph that the training thread happens to be capturing.
    """

    _pinned: tuple[Tensor, ...] = ()

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        """Each of `tensors` is let go before the next, so those of a generator share their device memory."""
        self._copies: list[Tensor] = []
        devices = set()
        for tensor in tensors:
            if tensor.is_cuda:
                devices.add(tensor.device)
                self._copies.append(self._buffer_like(tensor).copy_(tensor.detach(), non_blocking=True))
            else:
                self._copies.append(tensor if tensor.is_cpu else tensor.cpu())
        self._flags = [self._flag(device) for device in devices]

    def ready(self) -> bool:
        """Whether every copy has arrived."""
        return all(flag[0] for flag in self._flags)

    def tensors(self) -> list[Tensor]:
        """The copies, waiting for them if need be."""
        while not self.ready():
            time.sleep(0.001)
        if self._pinned:
            pinned, self._pinned, self._flags = self._pinned, (), []
            self._copies = [copy.clone() if _is_kept(copy) else copy for copy in self._copies]
            for buffer in filter(_is_kept, pinned):
                _spare[buffer.shape, buffer.dtype].append(buffer)
        return self._copies

    def arrays(self) -> Arrays:
        """The copies in NumPy, waiting for them if need be."""
        return [as_numpy(copy) for copy in self.tensors()]

    def _buffer_like(self, tensor: Tensor) -> Tensor:
        try:
            buffer = _spare.get((tensor.shape, tensor.dtype), []).pop()
        except IndexError:
            with torch.inference_mode(False):  # or only code in that mode could use it again
                buffer = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        self._pinned += (buffer,)
        return buffer

    def _flag(self, device: torch.device) -> NDArray[Any]:
        one = torch.ones(1, dtype=torch.uint8, device=device)
        buffer = self._buffer_like(one)
        flag = buffer.numpy()
        flag[0] = 0
        buffer.copy_(one, non_blocking=True)
        return flag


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
    # A device's copy is queued behind the work that makes the value, and ahead of any that changes it.
    copies = [tensor.clone() if tensor.is_cpu else tensor for tensor in map(plain, tensors.values())]
    return Deferred(copies, lambda arrays: {n: float(a.item()) for n, a in zip(names, arrays, strict=True)})


def plain(tensor: Tensor) -> Tensor:
    """A logged value as a dense tensor with no graph. A DTensor must be replicated."""
    value: Any = tensor.detach()
    dense: Tensor = (value.to_local() if hasattr(value, "placements") else value).to_dense()
    return dense


def _is_kept(buffer: Tensor) -> bool:
    return buffer.ndim < 2 and buffer.numel() <= _KEPT_VALUES


def as_numpy(tensor: Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16 or float8.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
