"""Run by each rank of a two-process job: plays the named scenes, and writes down what this rank saw."""

import json
import logging
import os
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import gradwatch
from gradwatch.trackers.distributed import job_store, peers
from gradwatch.trackers.distributed.collective_pass import RankError

FOLDER = Path(sys.argv[1])
RANK = int(os.environ["TEST_RANK" if "TEST_RANK" in os.environ else "RANK"])
DATA = np.load(FOLDER / "data.npz")
OUTPUTS, TARGETS = torch.from_numpy(DATA["outputs"]), torch.from_numpy(DATA["targets"])
WARNINGS = []


class Listener(logging.Handler):
    def emit(self, record):
        WARNINGS.append(record.getMessage())


def join_group():
    if "TEST_RANK" in os.environ:
        dist.init_process_group("gloo", os.environ["TEST_RENDEZVOUS"], rank=RANK, world_size=2)
    else:
        dist.init_process_group("gloo")


def one_pass(run, rows, **options):
    try:
        with run.validation("multiclass", **options) as val:
            for some in torch.arange(len(TARGETS))[rows].split(4096):
                val.update(OUTPUTS[some], TARGETS[some])
    except RankError as error:
        return str(error)
    return val.result


def before_the_group():
    with gradwatch.start("before_the_group") as run:
        join_group()
        return one_pass(run, slice(RANK, 100, 2))


def uneven_shards():
    job_store._PIECE = 50_000  # so that the tallies travel in several pieces
    with gradwatch.start("uneven_shards", config={"rank": RANK}) as run:
        run.log({"train/loss": RANK + 1})
        first = one_pass(run, slice(0, 1000) if RANK == 0 else slice(1000, None))
        with run.validation("multiclass", scope="test", confusion_metrics={"right": np.trace}) as val:
            if RANK == 1:  # rank 0 has no example at all
                val.update(OUTPUTS[:50], TARGETS[:50])
        with run.validation("regression", scope="fit") as fit:
            rows = slice(0, 7) if RANK else slice(7, 100)
            fit.update(OUTPUTS[rows, 0], TARGETS[rows])
    return [run.id, run.name, first, val.result, val.confusion.tolist(), fit.result]


def worst_examples():
    data = TensorDataset(OUTPUTS[:101], TARGETS[:101], torch.arange(101))
    with gradwatch.start("worst_examples") as run:
        with run.validation("multiclass", worst=200) as dealt:
            for logits, labels, index in DataLoader(data, 8, sampler=DistributedSampler(data, shuffle=False)):
                dealt.update(logits, labels, inputs=index.byte()[:, None, None].expand(-1, 9, 9))
        with run.validation("multiclass", scope="test") as by_hand:
            by_hand.update(OUTPUTS[RANK:100:2], TARGETS[RANK:100:2])
    return [[each.id for each in val.worst] for val in (dealt, by_hand)]


def padded_shards():
    data = TensorDataset(OUTPUTS[:101], TARGETS[:101])
    loader = DataLoader(data, 8, sampler=DistributedSampler(data))
    with gradwatch.start("padded_shards") as run, run.validation("multiclass", loader=loader) as val:
        for logits, labels in loader:
            val.update(
                logits, labels, loss=torch.nn.functional.cross_entropy(logits, labels, reduction="none")
            )
    return val.result


def mixed_signs():
    """Only rank 1's outputs show that they are logits, and only rank 0's shape where the classes are."""
    with gradwatch.start("mixed_signs") as run, run.validation("multiclass") as val:
        rows = slice(12, 21) if RANK else slice(12)
        outputs = OUTPUTS[rows] if RANK else OUTPUTS[rows].softmax(1)
        outputs, targets = outputs.reshape(3, -1, 3).movedim(-1, 1), TARGETS[rows].reshape(3, -1)
        val.update(outputs, targets, weights=torch.full((3,), 2) if RANK else None)
    return val.result


def train_on(name, batches):
    with gradwatch.start(name) as run:
        dist.barrier()
        for _ in run.batches(batches):
            run.log({"train/loss": 1})
            dist.barrier()


def samples():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    data = TensorDataset(OUTPUTS[:42])
    train_on("even_samples", DataLoader(data, 4, sampler=DistributedSampler(data)))
    train_on("shared_samples", DataLoader(data, 4, sampler=DistributedSampler(data, num_replicas=1, rank=0)))
    train_on("uneven_samples", [OUTPUTS[: 2 + 5 * RANK + step] for step in range(6)])
    for kind in ("parallel", "named", "sharded", "part"):
        mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",) if kind == "named" else None)
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 4))
        if kind in ("sharded", "part"):
            fully_shard(model, mesh=mesh)
        else:
            parallelize_module(model, mesh, {"0": ColwiseParallel(), "1": RowwiseParallel()})
        with gradwatch.start(f"{kind}_samples") as run:
            watched = model[1] if kind == "part" else model
            run.watch(watched, optimizer := torch.optim.SGD(watched.parameters(), 0.1))
            for batch in run.batches(OUTPUTS[:42].float().split(7)):
                optimizer.zero_grad()
                model(batch).square().mean().backward()
                optimizer.step()


def collective_in_flight():
    """Rank 0 has begun an all-reduce that rank 1 joins only after the pass."""
    total = torch.tensor([RANK + 1.0])
    with gradwatch.start("collective_in_flight") as run:
        work = dist.all_reduce(total, async_op=True) if RANK == 0 else None
        count = one_pass(run, slice(RANK, 10, 2))["count"]
        (work or dist.all_reduce(total, async_op=True)).wait()
    return [count, total.item()]


def disabled_rank():
    with gradwatch.start("disabled_rank", enabled=RANK == 0) as run:
        return one_pass(run, slice(RANK, 10, 2))["count"]


def late_rank_zero():
    """Rank 0 starts only once rank 1 is past its own start."""
    if RANK == 0:
        dist.barrier()
    with gradwatch.start("late_rank_zero") as run:
        if RANK == 1:
            dist.barrier()
        return run.id


def rank_zero_alone():
    if RANK == 0:
        peers._GRACE_SECONDS = peers._LEAST_GRACE_SECONDS = 0.2
        with gradwatch.start("rank_zero_alone") as run:
            counts = [one_pass(run, slice(100))["count"] for _ in range(2)]
        peers._GRACE_SECONDS = peers._LEAST_GRACE_SECONDS = 60
        return counts
    return None


def trained_alone():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
    run = gradwatch.start("trained_alone") if RANK == 0 else None
    looks = iter([0.001, 1, 1000])  # the seconds waited, at each look for company
    for _ in range(3):
        model(OUTPUTS[:4].float()).sum().backward()
        if run:
            run.log({"train/loss": 1})
    if run is None:
        return None
    with run, mock.patch.object(peers, "poll_times", lambda: looks):
        return [one_pass(run, slice(100))["count"], len(list(looks))]


def trained_together():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
    time.sleep(RANK)
    with gradwatch.start("trained_together") as run:
        for _ in range(3):
            model(OUTPUTS[:4].float()).sum().backward()
            run.log({"train/loss": 1})
        time.sleep(RANK)
        return one_pass(run, slice(RANK, 10, 2))["count"]


def local_pass():
    with gradwatch.start("local_pass") as run:
        alone = one_pass(run, slice(100), ranks="local")["count"] if RANK == 0 else None
        return [alone, one_pass(run, slice(RANK, 10, 2))["count"]]


def missing_rank():
    os.environ["GRADWATCH_RANK_TIMEOUT"] = "0.5"
    with gradwatch.start("missing_rank") as run:
        dist.barrier()
        said = one_pass(run, slice(100)) if RANK == 0 else None
        dist.barrier()
    del os.environ["GRADWATCH_RANK_TIMEOUT"]
    return said


def slow_rank():
    os.environ["GRADWATCH_RANK_TIMEOUT"] = "1"
    with gradwatch.start("slow_rank") as run, run.validation("multiclass") as val:
        dist.barrier()
        time.sleep(2 * RANK)
        val.update(OUTPUTS[RANK:10:2], TARGETS[RANK:10:2])
    del os.environ["GRADWATCH_RANK_TIMEOUT"]
    return val.result["count"]


def finished_rank():
    with gradwatch.start("finished_rank") as run:
        return one_pass(run, slice(100)) if RANK == 0 else None


def failing_rank():
    with gradwatch.start("failing_rank") as run:
        try:
            first = one_pass(run, slice(10), metrics={"odd": lambda _, labels: labels * (1 // (1 - RANK))})
        except ZeroDivisionError:
            first = "raised here"
        return [first, one_pass(run, slice(RANK, 10, 2))["count"]]


def disagreeing_ranks():
    with gradwatch.start("disagreeing_ranks") as run:
        return one_pass(run, slice(10), outputs=("logits", "probabilities")[RANK])


def nan_on_one_rank():
    with gradwatch.start("nan_on_one_rank") as run, run.validation("multiclass") as val:
        val.update(OUTPUTS[:5] * (np.nan if RANK else 1), TARGETS[:5])
    return val.result["accuracy"]


if __name__ == "__main__":
    logging.getLogger("gradwatch").addHandler(Listener())
    # However loaded the machine, a rank that starts is not taken for absent.
    peers._GRACE_SECONDS = peers._LEAST_GRACE_SECONDS = 60
    seen = {}
    for scene in sys.argv[2:]:
        seen[scene] = globals()[scene]()
        dist.barrier()
    dist.destroy_process_group()
    seen["threads"] = [thread.name for thread in threading.enumerate()]
    seen["warnings"] = WARNINGS
    (FOLDER / f"rank{RANK}.json").write_text(json.dumps(seen))
