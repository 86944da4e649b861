"""Reads JAX arrays and TensorFlow tensors in a thread, since neither copies to the host without waiting."""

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
    """One-element arrays, and the moment at which the device was seen to have finished them."""

    always_ends = True  # work that fails makes the reading raise
    finished_at = 0.0
    _read: Future[dict[str, float]]

    def ready(self) -> bool:
        return self._read.done()

    def result(self) -> Mapping[str, float]:
        return self._read.result()


class JaxValues(Awaited):
    """JAX only queues its work, on the CPU too."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        # The next step may be donated an array's buffer, which deletes the array. `array.copy()` would
        # compile a function at its first call.
        copies = sys.modules["jax"].device_put(dict(arrays), may_alias=False)
        self._read = _waiter.submit(self._wait, copies)

    def _wait(self, arrays: Mapping[str, Any]) -> dict[str, float]:
        values = {name: float(np.asarray(array).item()) for name, array in arrays.items()}
        self.finished_at = clock.now()
        return values


class TensorFlowValues(Awaited):
    """They are read with all others that are waiting, so `finished_at` may be that of a later step."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = dict(tensors)
        self._values: dict[str, float] = {}
        _unread.append(self)
        self._read = _waiter.submit(self._wait)

    def _wait(self) -> dict[str, float]:
        if self._tensors:
            calls = dict.fromkeys([self, *(_unread.popleft() for _ in range(len(_unread)))])
            values = iter(read_together([tensor for call in calls for tensor in call._tensors.values()]))
            for call in calls:
                call._values = dict(zip(call._tensors, values, strict=False))
                call._tensors, call.finished_at = {}, clock.now()
        return self._values


_unread: deque[TensorFlowValues] = deque()


def read_together(tensors: Sequence[Any]) -> list[float]:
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
