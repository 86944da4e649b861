"""A thread that a signal handler can safely wake and wait for."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue


class BackgroundThread:
    """`Event` and `Thread.join` take locks, which the code that a handler interrupted could be holding."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        self.is_running = False
        self._work = work
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=f"gradwatch-{name}", daemon=True)

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def start(self) -> None:
        self.is_running = True
        self._thread.start()

    def wake(self) -> None:
        self._wakeups.put(None)

    def sleep(self, seconds: float) -> None:
        """For the thread itself. It returns early if `wake` is called, or has been since the last sleep."""
        with suppress(Empty):
            self._wakeups.get(timeout=max(seconds, 0))
            while True:
                self._wakeups.get_nowait()

    def wait_for_end(self, timeout: float) -> None:
        self.wake()
        began = time.monotonic()
        while self.is_running and not self.is_current and time.monotonic() < began + timeout:
            pause(began)

    def _run(self) -> None:
        try:
            self._work()
        finally:
            self.is_running = False


def pause(began: float) -> None:
    """Sleep between two looks at a flag, for a small share of the time waited since `began`."""
    time.sleep(min(0.0002 + (time.monotonic() - began) / 20, 0.05))
