"""Lets code that judges tensors' values run in the training's thread without waiting for a device."""

import time
from collections import deque
from collections.abc import Callable, Sequence

from torch import Tensor

from ...recording.torch_transfer import Transfer, held_still


class Arrivals:
    """Calls functions in the order given, each once its tensors are on the host. On a CPU that is at once."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Transfer, Callable[..., object]]] = deque()

    def then(self, tensors: Sequence[Tensor], use: Callable[..., object]) -> None:
        """`use` gets a copy on the CPU of each tensor as it is now."""
        self._waiting.append((Transfer(held_still(tensors)), use))
        self.run()

    def run(self, timeout: float = 0) -> None:
        """Make the calls whose tensors have arrived, or do within `timeout`."""
        deadline = time.monotonic() + timeout
        while self._waiting:
            if self._waiting[0][0].ready():
                transfer, use = self._waiting.popleft()
                use(*transfer.tensors())
            elif time.monotonic() < deadline:
                time.sleep(0.001)
            else:
                return
