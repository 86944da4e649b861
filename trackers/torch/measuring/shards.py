"""Norms of a model whose parameters are spread over ranks, as under FSDP.

No collective is used, since a rank that does not track would never join it and the job would hang.
Each rank posts its shards' numbers in the job's key-value store, and rank 0 adds them up as they come.
"""

from __future__ import annotations

import contextlib
import gc
import json
import sys
import time
import uuid
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import torch.distributed as dist
from torch import Tensor

from ...distributed.torch_internals import default_store
from ...gradients.measurement import combined
from ...gradients.reporter import Reporter
from ...recording.background import BackgroundExecutor
from ..internals import FlatShard
from ..model_tree import ModelTree, layers, unwrapped
from ..tensors import is_distributed
from .pending_norms import Numbers, PendingNorms

RANK_TIMEOUT = 60.0  # seconds
_SHARED = ("gradient", "unclipped", "weight", "update", "dead")
_TENSOR_PARALLEL = ("tp", "tensor", "tensor_parallel")  # the usual names of that axis of a mesh
_REMEDY = "Call gradwatch.start() and run.watch() on every rank, and keep the run open on all of them."


def in_job() -> bool:
    """Whether this process is one of several ranks."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def pipeline_stage(model: Any) -> int | None:
    """Which of a pipeline's stages this model is, if it is one of several."""
    if not in_job() or (pipelining := sys.modules.get("torch.distributed.pipelining")) is None:
        return None
    kind = pipelining.PipelineStage.__base__  # a traced stage has another class of the same base
    stages: list[Any] = [each for each in gc.get_objects() if issubclass(type(each), kind)]
    return next((s.stage_index for s in stages if unwrapped(s.submod) is model and s.num_stages > 1), None)


def ranks_per_batch(model: Any, tensors: Iterable[Any]) -> int:
    """How many ranks work on the same batch, by tensor parallelism. FSDP's each have their own."""
    counts = {1}
    by_fsdp = any(type(layer).__name__.startswith("FSDP") for _, layer in layers(model))
    for tensor in (each for each in tensors if is_distributed(each)):
        mesh = tensor.device_mesh
        # With no names to go by, a weight that is split by its inputs shows it. FSDP splits the outputs.
        is_split = mesh.ndim == 1 and tensor.placements[0].is_shard(1) and not by_fsdp
        names = mesh.mesh_dim_names or ["tp"] * is_split
        counts.update(mesh.size(axis) for axis, name in enumerate(names) if name.lower() in _TENSOR_PARALLEL)
    return max(counts)


def owners(tensor: Any) -> list[int]:
    """Ranks whose shards make up the tensor exactly once: rank 0, and one of each set of replicas."""
    if not is_distributed(tensor):
        return [0]
    ranks = tensor.device_mesh.mesh
    for axis, placement in enumerate(tensor.placements):
        if placement.is_replicate():
            ranks = ranks.narrow(axis, 0, 1)
    return list(ranks.flatten().tolist())


def why_not_summable(
    tree: ModelTree, gradients: Iterable[Any], shards: Shards | None, described: bool
) -> str | None:
    """Why the parts of the gradients that the ranks hold cannot be added up, if they cannot."""
    if not tree.sharded or not in_job():
        return None
    if not described:
        return "this version of FullyShardedDataParallel does not show its shards. Use fully_shard instead"
    if shards is None:
        return "it was watched before the job had a store. Call run.watch() after init_process_group()"
    if any(placement.is_partial() for g in gradients if is_distributed(g) for placement in g.placements):
        return "some of its gradients are unreduced sums. Redistribute them before the step"
    return None


class Shards:
    """The exchange of one model's norms. Each rank that calls `watch` makes one before any backward pass.

    That pass synchronizes the ranks, so at the first optimizer step each can tell who takes part.
    """

    def __init__(self, reporter: Reporter) -> None:
        self._recorder = reporter.recorder
        self._store = default_store()
        self._rank = dist.get_rank()
        self._prefix = f"gradwatch/shards/{reporter.model_name or ''}"
        self._presence = f"{self._prefix}/rank/{self._rank}"
        # Rank 0's token names this exchange, so that nothing from an earlier one is read.
        self._token = uuid.uuid4().hex
        if self._rank == 0:
            # Apart from the presence and never deleted, since `get` waits for a key that has gone.
            self._store.set(f"{self._prefix}/token", self._token)
        self._store.set(self._presence, "watching")
        self._owners: dict[str, list[int]] = {}
        self._peers: list[int] = []
        self._outstanding: deque[_PendingSum] = deque()
        self._poster: BackgroundExecutor | None = None
        self.working = True

    def learn_layout(self, tensors: Mapping[str, Tensor], flat: Mapping[str, FlatShard]) -> None:
        """Learn how the parameters are laid out. Called at an optimizer step."""
        self._owners = {path: flat[path].owners if path in flat else owners(t) for path, t in tensors.items()}
        if self._rank == 0:
            self._peers = sorted({rank for ranks in self._owners.values() for rank in ranks} - {0})
            if self.working and (absent := [rank for rank in self._peers if not self._present(rank)]):
                self.give_up(f"rank {absent[0]} does not watch it")
        elif self._poster is None and self.working:
            self.working = self._present(0) and any(self._rank in ranks for ranks in self._owners.values())
            if self.working:
                self._token = self._store.get(f"{self._prefix}/token").decode()
                self._poster = BackgroundExecutor("shards")

    def share(self, norms: PendingNorms, label: str) -> _PendingSum | None:
        """On rank 0, give the whole model's norms, still pending. Elsewhere, post this rank's part."""
        if self._rank != 0:
            if self._poster is not None and self.working:
                self._poster.submit(self._post, norms, label)
            return None
        while self._outstanding and self._outstanding[0].done:
            self._outstanding.popleft()
        self._outstanding.append(_PendingSum(self, norms, label))
        return self._outstanding[-1]

    def close(self) -> None:
        """Complete what is under way, and leave the exchange."""
        if self._poster is not None:
            self._poster.shutdown()
        deadline = time.monotonic() + 5
        while not all(item.ready() for item in self._outstanding) and time.monotonic() < deadline:
            time.sleep(0.005)
        self._leave()

    def give_up(self, cause: str) -> None:
        """Stop recording norms, since one shard's would pass for the whole model's."""
        self._recorder.warnings.once(
            f"shards {self._prefix}",
            f"The model is sharded and {cause}, so its gradient and weight norms are not recorded. {_REMEDY}",
        )
        self.working = False
        self._leave()

    def posted(self, label: str) -> bool:
        """Whether every peer's part under this label is in the store."""
        return bool(self._store.check([self._key(label, rank) for rank in self._peers]))

    def whole(self, own: Numbers, label: str) -> Numbers:
        """Take the peers' parts out of the store, and add them to this rank's."""
        parts = {0: own}
        for rank in self._peers:
            parts[rank] = json.loads(self._store.get(self._key(label, rank)))
            self._store.delete_key(self._key(label, rank))
        merged = dict(own)
        for section in own.keys() & _SHARED:
            add = sum if section == "dead" else combined
            if any(section not in part for part in parts.values()):
                del merged[section]
                continue
            # A flattened parameter may lie wholly on other ranks.
            merged[section] = {
                path: add([parts[rank][section].get(path, 0.0) for rank in ranks])
                for path, ranks in self._owners.items()
                if any(path in parts[rank][section] for rank in ranks)
            }
        return merged

    def _post(self, norms: PendingNorms, label: str) -> None:
        with self._recorder.warnings.guard("sending gradient norms to rank 0"):
            self.working = self.working and self._present(0)
            if self.working:
                numbers = {section: v for section, v in norms.numbers().items() if section in _SHARED}
                self._store.set(self._key(label, self._rank), json.dumps(numbers))

    def _present(self, rank: int) -> bool:
        # A fast peer may have posted a one-step run and left already.
        return bool(self._store.check([f"{self._prefix}/rank/{rank}"])) or (
            rank != 0 and (bool(self._outstanding) or self._store.check([self._key("1/gradients", rank)]))
        )

    def _key(self, label: str, rank: int) -> str:
        return f"{self._prefix}/{self._token}/{label}/{rank}"

    def _leave(self) -> None:
        # The store goes with the process that hosts it, which may have finished first.
        with contextlib.suppress(RuntimeError):
            self._store.delete_key(self._presence)


class _PendingSum:
    """Rank 0's norms, which wait for the other ranks' parts."""

    def __init__(self, shards: Shards, norms: PendingNorms, label: str) -> None:
        self._shards = shards
        self._norms = norms
        self._label = label
        self._deadline = time.monotonic() + RANK_TIMEOUT
        self._complete = False
        self.done = False

    def ready(self) -> bool:
        if self.done or not self._norms.ready():
            return self.done
        if not self._complete and self._shards.posted(self._label):
            self._complete = True  # never back: `close` may ask while the background takes the parts out
        if not self._complete and self._shards.working and time.monotonic() > self._deadline:
            self._shards.give_up("a rank has stopped sending its part")
        return self._complete or not self._shards.working

    def result(self) -> Mapping[str, float]:
        self.ready()
        self.done = True
        own = self._norms.numbers()
        if self._complete:
            return self._norms.series(self._shards.whole(own, self._label))
        return self._norms.rates_only()
