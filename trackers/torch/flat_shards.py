"""What the older `FullyShardedDataParallel` keeps to itself: which ranks hold a parameter, and its shape.

Its shards look like ordinary tensors, so this reads the wrapper's private state.
"""

import gc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class FlatShard:
    owners: list[int]  # ranks whose parts make up the parameter exactly once
    shape: tuple[int, ...]  # of the whole


def is_flattened(tensor: Tensor) -> bool:
    """Whether this is a part of a flat parameter. It shows even if the wrapper is outside the model."""
    return bool(getattr(tensor, "_fsdp_flattened", False) or getattr(tensor, "_is_flat_param", False))


def flat_shards(tensors: Mapping[str, Tensor]) -> dict[str, FlatShard] | None:
    """Describe each flattened parameter among `tensors`, or give None if one cannot be described."""
    from torch.distributed.fsdp import FullyShardedDataParallel

    found: dict[int, FlatShard] = {}
    try:
        for wrapper in gc.get_objects():
            if issubclass(type(wrapper), FullyShardedDataParallel) and wrapper._handle is not None:
                found.update(_described(wrapper._handle))
        return {path: found[id(tensor)] for path, tensor in tensors.items() if is_flattened(tensor)}
    except (AttributeError, KeyError):
        return None


def _described(handle: Any) -> dict[int, FlatShard]:
    flat = handle.flat_param
    # Under hybrid sharding this group is one whole copy of the model, and rank 0's is the one that counts.
    owners = dist.get_process_group_ranks(handle.process_group) if handle.uses_sharded_strategy else [0]
    shapes = [tuple(shape) for shape in flat._shapes]
    described = {id(flat): FlatShard(owners, (sum(shape.numel() for shape in flat._shapes),))}
    for parameter, shape in zip(flat._params or (), shapes, strict=False):
        described[id(parameter)] = FlatShard(owners, shape)
    return described
