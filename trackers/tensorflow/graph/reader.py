"""Brings one run's measurements from their device into the journal, away from the training thread."""

import threading
from collections.abc import Callable

from ...recording.recorder import Recorder

_INTERVAL = 0.3
_LOCK_WAIT = 10.0  # the background may be waiting for a device that hangs


class BackgroundReader:
    """Calls each of `drains` a few times a second and at each flush, one thread at a time."""

    def __init__(self, recorder: Recorder) -> None:
        self.drains: list[Callable[[bool], None]] = []  # Each is told whether it must leave nothing behind.
        self._warnings = recorder.warnings
        self._lock = threading.RLock()
        recorder.life.on_flush(self.drain)
        recorder.life.on_finish(self.drains.clear)
        recorder.life.every(_INTERVAL, lambda: self.drain(completely=False))

    def drain(self, completely: bool = True) -> None:
        if self._lock.acquire(timeout=_LOCK_WAIT if completely else 0):
            try:
                for drain in list(self.drains):
                    with self._warnings.guard("reading values from TensorFlow"):
                        drain(completely)
            finally:
                self._lock.release()
