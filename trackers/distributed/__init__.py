"""Make one run of a distributed job: rank 0 writes, and the other ranks send it what they measure."""

from .collective_pass import CollectivePass, RankError
from .job import find_job, from_process_group
from .loaders import Iteration
from .peers import Peers, find_peers
from .shards import Shard, dispatched_last_batch, shard_of

__all__ = [
    "CollectivePass",
    "Iteration",
    "Peers",
    "RankError",
    "Shard",
    "dispatched_last_batch",
    "find_job",
    "find_peers",
    "from_process_group",
    "shard_of",
]
