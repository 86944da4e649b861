"""Flushes and ends a run, and calls the trackers' hooks as it does."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...db.model import Ending
from .guard import Warnings
from .ticker import Ticker
from .writers import Writer

Hook = Callable[[], object]

_DEVICE_WAIT = 10.0
_QUEUE_WAIT = 3600.0  # one compiled call can be a whole training
# After such an error, a device-side assert for one, the card runs nothing more.
_CARD_FAILED = re.compile(r"\b(CUDA|HIP|cuDNN) error: (?!out of memory)")


class Lifecycle:
    """Any thread may flush or finish. So may a signal handler that has interrupted either."""

    def __init__(self, writer: Writer, warnings: Warnings, release_held: Hook) -> None:
        """`release_held` writes what the recorder itself has been holding back."""
        self.finished = False
        self.ticker = Ticker(warnings)
        self._writer = writer
        self._warnings = warnings
        self._release_held = release_held
        self._flush_hooks: list[Hook] = []
        self._finish_hooks: list[Hook] = []
        self._closed_hooks: list[Hook] = []
        self._finishing = threading.RLock()
        self._inside: set[int] = set()  # the threads that are running hooks
        self._ending: Ending | None = None
        self._result: bool | None = None

    def on_flush(self, hook: Hook) -> None:
        """Have `hook` called in the caller's thread before each flush, and before the run finishes."""
        self._flush_hooks.append(hook)

    def on_finish(self, hook: Hook) -> None:
        """Hooks run last in, first out, and may still write."""
        self._finish_hooks.append(hook)

    def on_closed(self, hook: Hook) -> None:
        """Have `hook` called once the listeners have been given the whole attempt."""
        self._closed_hooks.append(hook)

    def every(self, seconds: float, task: Hook) -> None:
        """Have `task` called in the background as soon as possible, and then at that interval."""
        self.ticker.every(seconds, task)

    def flush(self, timeout: float | None = None) -> bool:
        thread, complete = threading.get_ident(), True
        with _let_go(self._writer.lock):
            if thread not in self._inside:
                try:
                    self._inside.add(thread)
                    complete = self._gather(timeout)
                finally:
                    self._inside.discard(thread)
            return self._writer.flush(timeout) and complete

    def finish(self, ending: Ending, timeout: float | None = None) -> bool:
        """The first ending counts."""
        self._ending = self._ending or ending
        with _let_go(self._writer.lock):
            return self._finish(self._ending, timeout)

    def _finish(self, ending: Ending, timeout: float | None) -> bool:
        thread = threading.get_ident()
        try:
            wait = 2 * _DEVICE_WAIT if timeout is None else timeout
            if thread in self._inside or not self._finishing.acquire(timeout=wait):
                # A signal handler has interrupted the hooks, or they are stuck in another thread.
                return self._writer.close(ending, timeout)
            if self._result is None:
                self._close(ending, timeout)
        finally:
            with suppress(RuntimeError):  # it was not acquired
                if thread not in self._inside:
                    self._finishing.release()
        self._run_once(self._closed_hooks, "closing a listener")  # a user's callback may call `finish` again
        return bool(self._result)

    def _close(self, ending: Ending, timeout: float | None) -> None:
        complete = False
        try:
            self._inside.add(threading.get_ident())
            complete = self._gather(0.2 if _CARD_FAILED.search(ending.error or "") else timeout)
            if not complete and timeout is None and ending.status == "finished":
                self.ticker.wait_for_queued_work(_QUEUE_WAIT)
                complete = self.ticker.collect(1)
            self.finished = True
            self._run_once(self._finish_hooks, "detaching from the training")
            self._flush_hooks.clear()
            self.ticker.stop()
            complete &= self.ticker.collect(_DEVICE_WAIT if complete else 0, last=True)
            self._release_held()
        finally:
            try:
                self.finished = True
                self.ticker.stop()  # also if Ctrl-C has cut the hooks short
                self._result = self._writer.close(ending, timeout) and complete
            finally:
                self._inside.discard(threading.get_ident())

    def _gather(self, timeout: float | None) -> bool:
        """Bring everything that trackers still hold into the journal."""
        for hook in list(self._flush_hooks):
            with self._warnings.guard("collecting the latest values"):
                hook()
        complete = self.ticker.collect(_DEVICE_WAIT if timeout is None else timeout)
        self._release_held()
        return complete

    def _run_once(self, hooks: list[Hook], doing: str) -> None:
        while hooks:
            with self._warnings.guard(doing):
                hooks.pop()()


@contextmanager
def _let_go(lock: "threading.RLock") -> Iterator[None]:
    """Release `lock` for the block, if a signal handler has interrupted this thread while it held it.

    The background needs it to store the values that the handler is about to wait for. The interrupted code
    must bear such writes in any case, since the handler makes them too.
    """
    depth = 0
    try:
        with suppress(RuntimeError):  # this thread does not hold it, or no longer
            while True:
                lock.release()
                depth += 1
        yield
    finally:
        for _ in range(depth):
            lock.acquire()
