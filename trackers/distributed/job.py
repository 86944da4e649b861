"""Work out whether this process is one rank of a distributed job, without importing a framework."""

import json
import os
import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Job:
    """This process's place in a job of two or more."""

    rank: int
    size: int
    local_rank: int | None  # its place on this machine, which by convention is also its GPU


def find_job() -> Job | None:
    """Ask the process group if there is one already, and otherwise the launcher's variables."""
    if os.environ.get("GRADWATCH_RANKS") == "separate":
        return None
    place = from_process_group() or _from_launcher() or _from_tf_config()
    if place is None:
        return None
    rank, size = place
    if size < 2 or not 0 <= rank < size:
        return None
    local = (_number(name) for name in ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"))
    return Job(rank, size, next((number for number in local if number is not None), None))


def from_process_group() -> tuple[int, int] | None:
    """Give the rank and the size of PyTorch's default process group, while there is one."""
    distributed: Any = sys.modules.get("torch.distributed")
    try:
        if distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
    except (AttributeError, ValueError, RuntimeError):
        pass  # not imported, or the user's thread is importing it or destroying the group at this moment
    return None


def _from_launcher() -> tuple[int, int] | None:
    pairs = [("RANK", "WORLD_SIZE")]
    # Several tasks under srun or mpirun are as often a sweep as one job, and taking a sweep for a job would
    # drop all its runs but one. A shared address shows that the tasks train together.
    if os.environ.get("MASTER_ADDR"):
        pairs += [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")]
    for rank_variable, size_variable in pairs:
        rank, size = _number(rank_variable), _number(size_variable)
        if rank is not None and size is not None:
            return rank, size
    return _from_lightning()


def _from_lightning() -> tuple[int, int] | None:
    """Lightning's own launcher tells the processes that it starts only their node and their place on it."""
    node, local, size = _number("NODE_RANK"), _number("LOCAL_RANK"), _number("WORLD_SIZE")
    if node is None or local is None or size is None:
        return None
    # Exact on the first node. Elsewhere it only has to differ from 0 until the process group knows better.
    return min(node + local, size - 1), size


def _from_tf_config() -> tuple[int, int] | None:
    try:
        config = json.loads(os.environ.get("TF_CONFIG", "{}"))
        chiefs, workers = (len(config["cluster"].get(role, ())) for role in ("chief", "worker"))
        first = {"chief": 0, "worker": chiefs}[config["task"]["type"]]
        return first + int(config["task"]["index"]), chiefs + workers
    except (ValueError, KeyError, TypeError, AttributeError):
        return None  # unset, malformed, or a role that does not train


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
