"""The thread that samples hardware and collects values from devices. It never waits for the database."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .background import BackgroundThread, pause
from .guard import Warnings
from .values import Pending

_POLL = 0.05  # seconds between looks at values that are still on a device
_MAX_WAITING = 4096  # past this the caller collects too, so that memory stays bounded

Store = Callable[[Mapping[str, float]], None]
_never_arrived: list[Pending] = []  # kept, since a device may yet write to their buffers


@dataclass
class _Task:
    seconds: float
    run: Callable[[], object]
    due: float


class Ticker:
    """The thread starts with the first task, so a run with none has no thread."""

    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._tasks: list[_Task] = []
        self._waiting: deque[tuple[Pending, Store]] = deque()
        self._collecting = threading.RLock()
        self._starting = threading.RLock()
        self._stopped = False
        self._polling = False
        self._thread = BackgroundThread("ticker", self._loop)

    def every(self, seconds: float, run: Callable[[], object]) -> None:
        """Call `run` as soon as possible, and then at that interval."""
        self._tasks.append(_Task(seconds, run, time.monotonic()))
        with self._starting:
            if not (self._thread.is_running or self._stopped):
                self._thread.start()
        self._thread.wake()

    def later(self, pending: Pending, store: Store) -> None:
        """Hand the values to `store` once they are there, in the order of these calls."""
        with self._starting:
            self._waiting.append((pending, store))
            if not self._polling:
                self._polling = True
                self.every(_POLL, self.collect)
        if self._stopped:
            self.collect(timeout=5)
        elif len(self._waiting) > _MAX_WAITING:
            self.collect()

    def collect(self, timeout: float = 0, *, last: bool = False) -> bool:
        """Store what has arrived, waiting up to `timeout` for the rest. Return whether that was all.

        The `last` call passes over what has not arrived, as from a card that has failed.
        """
        deadline, complete = time.monotonic() + timeout, True
        if not self._collecting.acquire(timeout=timeout):
            return False
        try:
            for _ in range(len(self._waiting)):
                pending, store = self._waiting[0]
                with self._warnings.guard("reading values from the device"):
                    while not (ready := pending.ready()) and time.monotonic() < deadline:
                        time.sleep(0.001)
                    if ready:
                        store(pending.result())
                    elif last:
                        complete = False
                        _never_arrived.append(pending)
                    else:
                        return False
                self._waiting.popleft()
            return complete
        finally:
            self._collecting.release()

    def wait_for_queued_work(self, timeout: float) -> None:
        """Wait for the values that are sure to arrive or to fail. A copy from a failed card does neither."""
        began = time.monotonic()
        for pending in [each for each, _ in self._waiting.copy() if getattr(each, "always_ends", False)]:
            while not pending.ready() and time.monotonic() < began + timeout:
                pause(began)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._thread.wait_for_end(2)

    def _loop(self) -> None:
        while not self._stopped:
            for task in list(self._tasks):
                if time.monotonic() >= task.due and not self._stopped:
                    with self._warnings.guard("sampling in the background"):
                        task.run()
                    task.due = time.monotonic() + task.seconds
            with self._starting:
                if self._polling and len(self._tasks) == 1 and not self._waiting:
                    # Nobody stops the thread of a pool task's copy of a run, so an idle one ends itself.
                    self._tasks, self._polling = [], False
                    self._thread = BackgroundThread("ticker", self._loop)
                    return
            if not self._stopped:
                self._thread.sleep(min(task.due for task in self._tasks) - time.monotonic())
