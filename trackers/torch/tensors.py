"""Reductions of tensors on their own device. Only on the CPU, where it is free, is a result looked at."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..gradients.histogram import stride
from ..recording.devices.cuda_graphs import capturing as capturing
from .internals import each_norm, uncoalesced

# One float32 accumulator drifts: over 16 million values the CPU's norm is off in the fourth digit.
LARGE = 1 << 20
_ROW = 1 << 12
# Below this, squares that matter may have underflowed in float32.
TINY = 1e-14

# For each device and dtype, some paths and a vector of their norms.
Norms = list[tuple[list[str], Tensor]]
_PLAIN = (Tensor, torch.nn.Parameter)
_USUAL_DTYPES = frozenset({torch.float32, torch.bfloat16, torch.float16, torch.float64})
_readable_classes: dict[tuple[type, torch.dtype], bool] = {}


def is_distributed(tensor: Tensor) -> bool:
    """Whether this is a DTensor, whose module lies elsewhere in each version of torch."""
    return type(tensor) not in _PLAIN and hasattr(tensor, "placements")


def has_whole_rows(tensor: Any) -> bool:
    """Whether each slice along the first axis lies on one rank in full."""
    return not is_distributed(tensor) or all(getattr(each, "dim", 0) == 0 for each in tensor.placements)


def is_readable(weight: Tensor) -> bool:
    """False for a weight that is offloaded, or whose stored numbers are codes for its values."""
    if type(weight) in _PLAIN and _is_usual(weight) and not weight.is_meta and weight.data_ptr():
        return "quant_state" not in vars(weight) or weight.quant_state is None  # type: ignore[attr-defined]
    if weight.is_meta:
        return weight.is_leaf and weight.grad is not None
    if weight.dtype.itemsize == 1 or getattr(weight, "quant_state", None) is not None:
        return False
    values = local(weight.detach())
    if type(values) is Tensor:
        return not values.numel() or values.untyped_storage().nbytes() > 0
    # A quantized subclass claims a float dtype, and has only the operations that its layer needs.
    if (kind := (type(values), values.dtype)) not in _readable_classes:
        try:
            for _, found in norms([values, values.clone().sub_(values)]):
                found.cpu().numpy()
            evenly_sampled(values, 1).clone().float().cpu().numpy()
            _readable_classes[kind] = True
        except Exception:  # noqa: BLE001  # each library has its own way to refuse
            _readable_classes[kind] = False
    return _readable_classes[kind]


def gradients_of(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The gradients that there are now."""
    return {path: g for path, tensor in tensors.items() if tensor.is_leaf and (g := tensor.grad) is not None}


def local(tensor: Any) -> Tensor:
    """The real values that this process holds: a DTensor's shard, a sparse tensor's entries."""
    if type(tensor) in _PLAIN and _is_usual(tensor):
        return tensor  # type: ignore[no-any-return]
    values: Tensor = tensor.to_local() if is_distributed(tensor) else tensor
    if values.layout is not torch.strided:
        # An embedding's gradient lists a row once for each use of it. Coalescing sums those, in a copy.
        values = (values.coalesce() if values.is_sparse else values).values()
    if values.dtype.itemsize == 1:
        return values.float()  # float8 has no arithmetic
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values


def _is_usual(tensor: Tensor) -> bool:
    return tensor.dtype in _USUAL_DTYPES and tensor.layout is torch.strided


def norms(tensors: Sequence[Tensor]) -> Iterator[tuple[list[int], Tensor]]:
    """The L2 norms of plain tensors: for each device and dtype, their indices and a vector of norms."""
    for indices in _alike(tensors):
        group = [tensors[index] for index in indices]
        if group[0].is_cpu:
            yield indices, torch.tensor(_cpu_norms(group), dtype=torch.float64, device="cpu")
        else:
            yield indices, device_norms(group)


def device_norms(group: Sequence[Tensor]) -> Tensor:
    """A vector of the norms of tensors that have one accelerator and dtype."""
    # CUDA's kernel accumulates in float64 as it reads. Others would first copy the tensor, or lack the type.
    wide = torch.float64 if group[0].is_cuda or group[0].dtype == torch.float64 else torch.float32
    return torch.stack(tuple(each_norm(group, wide)))


def cpu_norms(tensors: Sequence[Tensor]) -> list[float]:
    """The L2 norms of plain tensors on the CPU."""
    found: dict[int, float] = {}
    for indices in _alike(tensors):
        found.update(zip(indices, _cpu_norms([tensors[index] for index in indices]), strict=True))
    return [found[index] for index in range(len(tensors))]


def _alike(tensors: Sequence[Tensor]) -> Iterable[list[int]]:
    groups: dict[tuple[torch.device, torch.dtype], list[int]] = {}
    for index, tensor in enumerate(tensors):
        groups.setdefault((tensor.device, tensor.dtype), []).append(index)
    return groups.values()


def norms_by_path(tensors: Mapping[str, Tensor]) -> Norms:
    """The norm of what this process holds of each tensor."""
    paths = list(tensors)
    found = norms([local(_summed(t) if t.is_sparse and not t.is_cpu else t) for t in tensors.values()])
    return [([paths[index] for index in indices], values) for indices, values in found]


def _summed(sparse: Tensor) -> Tensor:
    """Dense values with a sparse tensor's norm. `coalesce` waits for the device, to learn their number."""
    indices, values = uncoalesced(sparse)
    places = torch.zeros_like(indices[0])
    for index, size in zip(indices, sparse.shape, strict=False):
        places = places * size + index
    ordered = places.sort().values
    return torch.zeros_like(values).index_add_(0, torch.searchsorted(ordered, places), values)


def _cpu_norms(group: list[Tensor]) -> list[float]:
    wide = torch.float64 if group[0].dtype == torch.float64 else torch.float32
    reduced = [tensor if tensor.numel() <= LARGE else row_norms(tensor, wide) for tensor in group]
    return [
        _rescaled_norm(tensor) if (norm < TINY or norm == math.inf) and tensor.numel() else norm
        for tensor, norm in zip(group, torch.stack(tuple(each_norm(reduced, wide))).tolist(), strict=True)
    ]


def row_norms(tensor: Tensor, wide: torch.dtype) -> Tensor:
    """A short vector with the same norm as a large tensor."""
    flat = in_memory_order(tensor)
    whole = flat.numel() // _ROW * _ROW
    rows = torch.linalg.vector_norm(flat[:whole].view(-1, _ROW), dim=1, dtype=wide)
    return torch.cat([rows, flat[whole:].to(wide)])


def _rescaled_norm(tensor: Tensor) -> float:
    low, high = torch.aminmax(tensor)
    peak = max(-float(low), float(high))
    if peak in (0.0, math.inf):
        return abs(peak)
    return float(torch.linalg.vector_norm(tensor.double() / peak)) * peak


def evenly_sampled(tensor: Tensor, limit: int) -> Tensor:
    """A flat view of at most `limit` evenly spread values. It draws no random number."""
    return in_memory_order(tensor.detach())[:: stride(tensor.numel(), limit)]


def in_memory_order(tensor: Tensor) -> Tensor:
    """A flat view, also of a tensor that is transposed or has its channels last."""
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    return tensor.reshape(-1)


def used_rows(tensor: Tensor) -> Tensor:
    """Mark the slices along the first axis that are not all zero."""
    others = tuple(range(1, tensor.ndim))
    # On a CPU, both extremes take a fifth of the time of `any`.
    return torch.logical_or(tensor.amax(others), tensor.amin(others)) if tensor.is_cpu else tensor.any(others)
