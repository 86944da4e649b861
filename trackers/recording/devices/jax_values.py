"""Reads JAX arrays that are still being computed, on the CPU too, without making the caller wait."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import clock
from ..background import BackgroundExecutor

_waiter = BackgroundExecutor("jax")


class JaxValues:
    """One-element arrays, and the moment at which the device had finished them."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.finished_at = 0.0
        # The next step may be donated an array's buffer, which deletes the array. `array.copy()` would
        # compile a function at its first call.
        copies = sys.modules["jax"].device_put(dict(arrays), may_alias=False)
        self._read = _waiter.submit(self._wait, copies)

    def ready(self) -> bool:
        return self._read.done()

    def result(self) -> Mapping[str, float]:
        return self._read.result()

    def _wait(self, arrays: Mapping[str, Any]) -> dict[str, float]:
        values = {name: float(np.asarray(array).item()) for name, array in arrays.items()}
        self.finished_at = clock.now()
        return values
