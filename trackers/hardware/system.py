"""CPU and memory use of the training process and its descendants, such as loader workers."""

import contextlib
import os
import time
from collections.abc import Iterator

import psutil

from ...core.names import CPU, MEMORY

# Below this a reading is mostly rounding: the system counts CPU time in hundredths of a second.
_LEAST_SECONDS = 0.25


class _Budget:
    """Spaces out a look-up whose cost depends on the machine, so that it takes a fixed share of a core."""

    def __init__(self, share: float) -> None:
        self._share, self._next = share, 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    @contextlib.contextmanager
    def spend(self) -> Iterator[None]:
        before = time.thread_time()
        try:
            yield
        finally:
            self._next = time.monotonic() + (time.thread_time() - before) / self._share


class ProcessTree:
    """Gives `system/cpu`, where 100 is one busy core, and `system/memory` in resident bytes."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._workers: list[psutil.Process] = []
        self._spent: dict[psutil.Process, float] = {}
        self._shared: dict[psutil.Process, int] = {}
        self._usual_shared = 0
        self._searched: float | None = None
        # Finding children reads the whole process table; finding shared pages walks a worker's page tables.
        self._search, self._survey = _Budget(0.001), _Budget(0.0005)
        self._time, self._own, self._reaped = time.monotonic(), time.process_time(), self._reaped_seconds()
        self._has_cpu_reading = False

    def read(self, *, last: bool = False) -> dict[str, float]:
        """Give the memory now, and the CPU use since the reading before, unless that was a moment ago.

        The `last` reading gives it regardless if no other has, so that even the shortest run has one.
        """
        unseen_since = self._searched
        if self._search.due:
            with self._search.spend():
                self._workers, self._searched = self._process.children(recursive=True), time.monotonic()
        spent, resident = {}, {}
        for worker in self._workers:
            with contextlib.suppress(psutil.Error), worker.oneshot():  # workers end at any moment
                spent[worker] = sum(worker.cpu_times()[:4])  # its own, and that of children it has reaped
                resident[worker] = worker.memory_info().rss
        self._workers = list(spent)
        # Of a worker found just now, only the time since the last reading belongs to this one.
        earlier = (
            1.0
            if unseen_since is None
            else max(self._time - unseen_since, 0) / (time.monotonic() - unseen_since)
        )
        self._spent = {worker: total * earlier for worker, total in spent.items()} | self._spent
        memory = self._process.memory_info().rss + self._private_bytes(resident)
        return {MEMORY: float(memory)} | self._cpu(spent, insist=last and not self._has_cpu_reading)

    def _cpu(self, spent: dict[psutil.Process, float], *, insist: bool) -> dict[str, float]:
        now, own, reaped = time.monotonic(), time.process_time(), self._reaped_seconds()
        elapsed = now - self._time
        if elapsed <= 0 or (elapsed < _LEAST_SECONDS and not insist):
            return {}
        seconds = own - self._own + sum(total - self._spent[worker] for worker, total in spent.items())
        # A worker that has ended moves its whole time to its parent, the part already counted included.
        counted = sum(total for worker, total in self._spent.items() if worker not in spent)
        seconds += max(reaped - self._reaped - counted, 0.0)
        self._time, self._own, self._reaped, self._spent = now, own, reaped, spent
        self._has_cpu_reading = True
        return {CPU: 100 * min(max(seconds, 0.0) / elapsed, float(os.cpu_count() or 1))}

    def _private_bytes(self, resident: dict[psutil.Process, int]) -> int:
        """A forked worker's resident size includes its parent's pages, such as a data set in memory."""
        self._shared = {worker: size for worker, size in self._shared.items() if worker in resident}
        if resident and self._survey.due:
            with self._survey.spend():
                for worker in resident:
                    with contextlib.suppress(psutil.Error):
                        memory = worker.memory_full_info()
                        self._shared[worker] = memory.rss - memory.uss
            self._usual_shared = max(self._shared.values(), default=self._usual_shared)
        return sum(
            max(size - self._shared.get(worker, self._usual_shared), 0) for worker, size in resident.items()
        )

    def _reaped_seconds(self) -> float:
        times = os.times()
        return times.children_user + times.children_system
