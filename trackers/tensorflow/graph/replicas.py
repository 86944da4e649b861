"""What differs under a distribution strategy, where each replica runs the step on its part of a batch."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def count() -> int:
    """The replicas that run the code which calls this."""
    context = tf.distribute.get_replica_context()
    return 1 if context is None else int(context.num_replicas_in_sync)


def index() -> int:
    """Which of them this is."""
    context = tf.distribute.get_replica_context()
    return 0 if count() == 1 else int(tf.get_static_value(context.replica_id_in_sync_group))


def is_first() -> bool:
    """Whether this is the one replica that records."""
    return index() == 0


def summed(tensors: Sequence[Any]) -> list[Any]:
    """Each tensor's sum over the replicas, with None kept. Every replica must call this, outside any cond."""
    present = [tensor for tensor in tensors if tensor is not None]
    if count() == 1 or not present:
        return list(tensors)
    sums = iter(tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, present))
    return [None if tensor is None else next(sums) for tensor in tensors]
