"""Run by torchrun: trains under each kind of parallelism, and notes the true norms from an unsharded twin."""

import copy
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import gradwatch
from gradwatch.trackers.torch.measuring import shards

STEPS = 5
OLDER = ("older", "older inner", "older unsharded", "older flat", "older flat inner")


def norm(*tensors):
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors]).norm().item()


def batch(step, rank):
    return torch.randn(6, 8, generator=torch.Generator().manual_seed(10 * step + rank))


def train(name, kind, tracked=True, peer_leaves_at=None, given_optimizer=True, clip=False):
    rank = dist.get_rank()
    torch.manual_seed(0)
    # Seven rows shard unevenly, and a single row leaves one rank with nothing.
    model = nn.Sequential(nn.Linear(8, 7), nn.ReLU(), nn.Linear(7, 1))
    model[0].bias.data[[0, 6]] = -100
    twin = copy.deepcopy(model)
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    elif kind.startswith("older"):
        strategy = ShardingStrategy.NO_SHARD if "unsharded" in kind else ShardingStrategy.FULL_SHARD
        options = {"device_id": torch.device("cpu"), "use_orig_params": "flat" not in kind}
        model[2] = FullyShardedDataParallel(model[2], sharding_strategy=strategy, **options)
        model = FullyShardedDataParallel(model, sharding_strategy=strategy, **options)
    else:
        shape, names = ((2, 1), ("replicate", "shard")) if kind == "replicated" else ((2,), None)
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        by_columns = (lambda p: Shard(p.ndim - 1)) if kind == "columns" else None
        fully_shard(model[0], mesh=mesh, shard_placement_fn=by_columns)
        fully_shard(model, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1) if given_optimizer else None
    run = gradwatch.start(name, name=name) if tracked else None
    if run:
        run.watch(model.module if "inner" in kind else model, optimizer, every=2)
    truth = []
    for step in range(STEPS):
        if rank and step == peer_leaves_at:
            run.finish()
        model.zero_grad()
        twin.zero_grad()
        model(batch(step, rank)).square().mean().backward()
        twin(torch.cat([batch(step, 0), batch(step, 1)])).square().mean().backward()
        if step == peer_leaves_at:
            shards.RANK_TIMEOUT = 0.0  # the peer came to this pass, so it has posted all that it will
        unclipped = norm(*(p.grad for p in twin.parameters()))
        if clip == "by hand":
            with torch.no_grad():
                for parameter in (*model.parameters(), *twin.parameters()):
                    parameter.grad.clamp_(-0.05, 0.05)
        elif clip:
            own = getattr(model, "clip_grad_norm_", None)
            own(0.1) if own else nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
        weight = twin[0].weight
        truth.append(
            {
                "grad_norm/unclipped": unclipped,
                "grad_norm/total": norm(*(p.grad for p in twin.parameters())),
                "grad_norm/0/weight": norm(weight.grad),
                "grad_norm/2/weight": norm(twin[2].weight.grad),
                "weight_norm/0/weight": norm(weight),
                "update_ratio/0/weight": 0.1 * norm(weight.grad) / norm(weight),
                "dead_units/0/weight": (weight.grad == 0).all(dim=1).double().mean().item(),
            }
        )
        optimizer.step() if optimizer else by_hand(model)
        by_hand(twin)
    if run:
        run.finish()
    dist.barrier()
    return truth


def train_pipeline():
    torch.manual_seed(0)
    whole = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 8))
    rank, x = dist.get_rank(), batch(0, 0)
    part = copy.deepcopy(whole[rank])
    optimizer = torch.optim.SGD(part.parameters(), lr=0.1)
    with gradwatch.start("pipeline") as run:
        run.watch(part, optimizer)
        stage = PipelineStage(part, rank, 2, torch.device("cpu"))
        schedule = ScheduleGPipe(stage, 2, loss_fn=nn.functional.mse_loss)
        schedule.step(target=x) if rank else schedule.step(x)
        optimizer.step()
    nn.functional.mse_loss(whole(x), x).backward()
    return norm(*(p.grad for p in whole[0].parameters()))


def log_dtensors():
    mesh = init_device_mesh("cpu", (2,))
    with gradwatch.start("dtensors") as run:
        run.log({"whole": DTensor.from_local(torch.tensor(2.0), mesh, [Replicate()])})
        try:
            run.log({"share": DTensor.from_local(torch.tensor(1.0), mesh, [Partial()])})
        except TypeError as error:
            return str(error)
    return "stored"


def by_hand(model):
    for parameter in model.parameters():
        parameter.data -= 0.1 * parameter.grad


if __name__ == "__main__":
    dist.init_process_group("gloo")
    first = dist.get_rank() == 0
    truths = {
        "ddp": train("ddp", "ddp"),
        "ddp by hand": train("ddp by hand", "ddp", given_optimizer=False),
        "ddp on rank 0": train("ddp on rank 0", "ddp", tracked=first),
        "fsdp": train("fsdp", "fsdp"),
        "fsdp on rank 0": train("fsdp on rank 0", "fsdp", tracked=first),
        "replicated": train("replicated", "replicated"),
        "columns": train("columns", "columns"),
        "fsdp clipped": train("fsdp clipped", "fsdp", clip=True),
        "fsdp clipped by hand": train("fsdp clipped by hand", "fsdp", clip="by hand"),
        "ddp clipped by hand": train("ddp clipped by hand", "ddp", clip="by hand"),
        **{kind: train(kind, kind, clip=True) for kind in OLDER},
        "pipeline": train_pipeline(),
        "dtensors": log_dtensors(),
        "peer leaves": train("peer leaves", "fsdp", peer_leaves_at=2),
    }
    if first:
        Path(sys.argv[1]).write_text(json.dumps(truths))
    dist.destroy_process_group()
