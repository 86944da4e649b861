"""Make one run of a distributed job: rank 0 writes, and the other ranks send it what they measure."""

from .loaders import Iteration
from .meeting import Meeting, RankError
from .peers import Peers, find_peers
from .shards import Shard, dispatched_last_batch, shard_of

__all__ = [
    "Iteration",
    "Meeting",
    "Peers",
    "RankError",
    "Shard",
    "dispatched_last_batch",
    "find_peers",
    "shard_of",
]
