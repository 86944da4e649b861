"""Reads JAX arrays and TensorFlow tensors in a thread, since neither copies to the host without waiting."""

import os
import sys
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from .. import clock
from ..background import BackgroundExecutor

_waiter = BackgroundExecutor("waiter")


class Awaited:
    """One-element arrays that the waiting thread reads."""

    always_ends = True  # work that fails makes the reading raise
    _read: Future[dict[str, float]]

    def ready(self) -> bool:
        return self._read.done()

    def result(self) -> Mapping[str, float]:
        return self._read.result()


class JaxValues(Awaited):
    """JAX only queues its work, on the CPU too. `finished_at` is when the device was last seen working."""

    _seen_working = 0.0

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.finished_at = 0.0
        # The next step may be donated an array's buffer, which deletes the array.
        try:
            copies = sys.modules["jax"].device_put(dict(arrays), may_alias=False)
        except TypeError:  # an older JAX, where the first copy has to be compiled
            copies = {name: array.copy() for name, array in arrays.items()}
        self._read = _waiter.submit(self._wait, copies)

    def _wait(self, arrays: Mapping[str, Any]) -> dict[str, float]:
        # A loader that runs Python keeps this thread from starting. That time is none of the device's.
        was_working = not all(array.is_ready() for array in arrays.values())
        values = {name: float(np.asarray(array).item()) for name, array in arrays.items()}
        if was_working:
            JaxValues._seen_working = clock.now()
        self.finished_at = JaxValues._seen_working
        return values


class TensorFlowValues(Awaited):
    """Tensors on a device. They are read together with all others that are waiting."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = dict(tensors)
        self._values: dict[str, float] = {}
        _unread.append(self)
        self._read = _waiter.submit(self._wait)

    def _wait(self) -> dict[str, float]:
        if self._tensors:
            calls = dict.fromkeys([self, *(_unread.popleft() for _ in range(len(_unread)))])
            values = iter(_read_together([tensor for call in calls for tensor in call._tensors.values()]))
            for call in calls:
                call._values, call._tensors = dict(zip(call._tensors, values, strict=False)), {}
        return self._values


_unread: deque[TensorFlowValues] = deque()


def _read_together(tensors: Sequence[Any]) -> list[float]:
    """The values of one-element TensorFlow tensors, with as few copies as can be.

    Each copy from a GPU waits for all the work that is queued there, which is a whole step of a busy loop.
    A reader that made one for each tensor would fall ever further behind.
    """
    tf: Any = sys.modules["tensorflow"]
    alike, stacks, values = defaultdict(list), [], np.empty(len(tensors))
    for place, tensor in enumerate(tensors):
        alike[tensor.device, tensor.dtype, len(tensor.shape)].append(place)
    for (device, *_), places in alike.items():
        # TensorFlow keeps a kernel for each length of a list, so lengths are made powers of two.
        places += places[: (1 << (len(places) - 1).bit_length()) - len(places)]
        with tf.device(device):
            stacks.append(tf.raw_ops.Pack(values=[tensors[place] for place in places]))
    for places, stack in zip(alike.values(), stacks, strict=True):
        values[places] = stack.numpy().ravel()
    return list(map(float, values))


def _after_fork_in_child() -> None:
    global _waiter
    _waiter = BackgroundExecutor("waiter")
    _unread.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
