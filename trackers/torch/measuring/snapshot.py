"""Copies of weights from before an update, in bounded memory."""

import math
from collections.abc import Collection, Mapping

from torch import Tensor

from ..tensors import evenly_sampled, local

# Past this the copies could be what runs a device out of memory, so large tensors are sampled.
EXACT_BYTES = 512 << 20
_SAMPLED_VALUES = 1 << 16


class Snapshot:
    """Remembers weights, to say later how far each has moved."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        shards = {path: local(weight.detach()) for path, weight in weights.items()}
        self.estimated = sum(shard.numel() * shard.element_size() for shard in shards.values()) > EXACT_BYTES
        self._shapes = {path: shard.shape for path, shard in shards.items()}
        self._before = {
            path: evenly_sampled(shard, _SAMPLED_VALUES) if self.estimated else shard.clone()
            for path, shard in shards.items()
        }

    def paths(self) -> Collection[str]:
        """Those that have not been compared yet."""
        return self._before.keys()

    def changes(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For each of `weights` that was copied, a tensor with the norm of its change. Frees that copy."""
        changes = {}
        for path, weight in weights.items():
            before, now = self._before.pop(path, None), local(weight.detach())
            if before is None or now.shape != self._shapes[path] or now.device != before.device:
                continue
            if self.estimated:
                change = before.sub_(evenly_sampled(now, _SAMPLED_VALUES)).float()
                changes[path] = change * math.sqrt(now.numel() / max(change.numel(), 1))
            else:
                changes[path] = before.sub_(now)
        return changes
