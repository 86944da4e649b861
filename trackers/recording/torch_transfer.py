"""Copies PyTorch tensors to the host without making the training step wait for them.

Logged values, gradient norms and validation results all come back this way. It imports torch, so import it
only on meeting a tensor.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .devices import pinned

Arrays = Sequence[NDArray[Any]]

# Each copy costs the host some microseconds, so tensors are first joined on the device. That takes memory
# there, so they go in several parts.
_PARTS = 32
_SMALLEST_PART = 1 << 15  # bytes


class Transfer:
    """Copies of tensors, on their way to the host. The caller must not change CPU tensors afterwards.

    A device's tensors are copied as they are at this point of its queue, and are not kept alive.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._copies: list[Any] = []
        alike: defaultdict[object, dict[int, Tensor]] = defaultdict(dict)
        for place, tensor in enumerate(tensors):
            if is_cuda := tensor.is_cuda:
                alike[tensor.device, tensor.dtype][place] = tensor
            self._copies.append(None if is_cuda else tensor if tensor.is_cpu else tensor.detach().cpu())
        self._from_cuda = [_CudaCopy(group) for group in alike.values()]

    def ready(self) -> bool:
        """Whether every copy has arrived."""
        return all(copy.has_arrived() for copy in self._from_cuda)

    def tensors(self) -> list[Tensor]:
        """The copies, waiting for them if need be."""
        while not self.ready():
            time.sleep(0.001)
        for copy in self._from_cuda:
            for place, tensor in copy.tensors():
                self._copies[place] = tensor
        self._from_cuda = []
        return self._copies

    def arrays(self) -> Arrays:
        """The copies in NumPy, waiting for them if need be."""
        return [as_numpy(copy) for copy in self.tensors()]


class _CudaCopy:
    """Tensors of one card and dtype, end to end in pinned memory.

    Arrival is told by a flag that the same stream copies last. Asking CUDA instead, as an event does,
    would break a graph that the training thread happens to be capturing.
    """

    def __init__(self, tensors: Mapping[int, Tensor]) -> None:
        self._shapes = {place: tensor.shape for place, tensor in tensors.items()}
        flat = [tensor.detach().flatten() for tensor in tensors.values()]
        self._dtype, self._size = flat[0].dtype, sum(tensor.nbytes for tensor in flat)
        self._memory = pinned.borrow(self._size)
        host, start = torch.from_numpy(self._memory), 0
        for part in _joined(flat, max(self._size // _PARTS, _SMALLEST_PART)):
            host[start : (start := start + part.nbytes)].view(self._dtype).copy_(part, non_blocking=True)
            del part  # so that the next has its memory
        host[-1:].copy_(torch.ones(1, dtype=torch.uint8, device=flat[0].device), non_blocking=True)

    def has_arrived(self) -> bool:
        return bool(self._memory[-1])

    def tensors(self) -> Iterator[tuple[int, Tensor]]:
        values = torch.from_numpy(self._memory)[: self._size].view(self._dtype)
        parts = values.split_with_sizes([shape.numel() for shape in self._shapes.values()])
        for (place, shape), part in zip(self._shapes.items(), parts, strict=True):
            yield place, part.view(shape)


def _joined(vectors: Sequence[Tensor], most_bytes: int) -> Iterator[Tensor]:
    start = size = 0
    for end, vector in enumerate(vectors, 1):
        size += vector.nbytes
        following = vectors[end] if end < len(vectors) else None
        # A subclass may have no `cat`.
        if not (type(vector) is type(following) is Tensor and size + following.nbytes <= most_bytes):
            yield vector if end - start == 1 else torch.cat(list(vectors[start:end]))
            start, size = end, 0


def held_still(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """For a `Transfer` of tensors that may change afterwards."""
    return (tensor.detach().clone() if tensor.is_cpu else tensor for tensor in tensors)


class Deferred(Transfer):
    """A transfer, and the function that makes series of its arrays once they have arrived."""

    def __init__(
        self, tensors: Iterable[Tensor], use: Callable[[Arrays], Mapping[str, float] | None]
    ) -> None:
        super().__init__(tensors)
        self._use = use

    def result(self) -> Mapping[str, float]:
        return self._use(self.arrays()) or {}


def read_later(tensors: Mapping[str, Tensor]) -> Deferred:
    """Start to read one-element tensors as they are now. The result holds neither them nor their graph."""
    names = list(tensors)
    copies = held_still(map(plain, tensors.values()))
    return Deferred(copies, lambda arrays: {n: float(a.item()) for n, a in zip(names, arrays, strict=True)})


def plain(tensor: Tensor) -> Tensor:
    """A logged value as a dense tensor with no graph. A DTensor must be replicated."""
    value: Any = tensor.detach()
    dense: Tensor = (value.to_local() if hasattr(value, "placements") else value).to_dense()
    return dense


def as_numpy(tensor: Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16 or float8.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
