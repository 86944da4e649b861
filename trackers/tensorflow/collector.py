"""Brings one run's measurements from their device into the journal, away from the training thread."""

import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

from ..recording.recorder import Recorder

T = TypeVar("T")

_INTERVAL = 0.3
# A signal handler may flush while the thread that it interrupted holds a lock that the background needs.
_LOCK_WAIT = 10.0


class Collector:
    """Also keeps whatever else the TensorFlow side has once for each run, until that finishes."""

    _of_run: dict[Recorder, Any] = {}  # noqa: RUF012

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.holders: dict[Any, str] = {}  # the optimizer's class for each variable that one is given
        self.drains: list[Callable[[bool], None]] = []  # told whether they must leave nothing behind
        self._parts: dict[Any, Any] = {}
        self._lock = threading.RLock()
        recorder.life.on_flush(self.drain)
        recorder.life.on_finish(self._forget)
        recorder.life.every(_INTERVAL, lambda: self.drain(completely=False))

    @classmethod
    def of(cls, recorder: Recorder) -> Self:
        if recorder not in cls._of_run:
            cls._of_run[recorder] = cls(recorder)
        collector: Self = cls._of_run[recorder]
        return collector

    @classmethod
    def existing(cls, recorder: Recorder) -> Self | None:
        return cls._of_run.get(recorder)

    def part(self, kind: Callable[[Self], T]) -> T:
        """The run's one instance of `kind`."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: T = self._parts[kind]
        return part

    def drain(self, completely: bool = True) -> None:
        if self._lock.acquire(timeout=_LOCK_WAIT if completely else 0):
            try:
                for drain in list(self.drains):
                    with self.recorder.warnings.guard("reading values from TensorFlow"):
                        drain(completely)
            finally:
                self._lock.release()

    def _forget(self) -> None:
        self._of_run.pop(self.recorder, None)
        self.drains.clear()
        self._parts.clear()
