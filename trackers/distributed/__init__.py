"""Make one run of a distributed job: rank 0 writes, and the other ranks send it what they measure."""

from .meeting import Meeting, RankError
from .peers import Peers, find_peers

__all__ = ["Meeting", "Peers", "RankError", "find_peers"]
