"""Follows the task that started a run: the function that a thread, a pool or an event loop is running.

The task's exception goes to whoever waits for it, and the process may live on for long, so the end of the
process says nothing of it. Its frame does.
"""

import gc
import threading
import traceback
from concurrent.futures import Future
from itertools import takewhile
from types import FrameType

from ....db.model import Ending
from ...recording import clock
from .frames import last_instruction, stack
from .statuses import ending_by

_RUNNERS = ("threading", "concurrent", "multiprocessing", "asyncio", "joblib")
_POOL_LOOPS = ("worker", "_process_worker")


class Task:
    def __init__(self, frame: FrameType, future: object) -> None:
        self._frame: FrameType | None = frame
        self._future = future if isinstance(future, Future) else None
        self._ending: Ending | None = None

    def ending(self) -> Ending | None:
        """None while the task runs. Ask often: until then, its frame keeps the task's variables alive."""
        # The collector takes a frame on only once its function has ended.
        if (frame := self._frame) and gc.is_tracked(frame) and (not self._future or self._future.done()):
            self._ending = self._ending_of(frame)
            self._frame = self._future = None
        return self._ending

    def _ending_of(self, frame: FrameType) -> Ending:
        instruction = last_instruction(frame)
        if future := self._future:
            return ending_by(future.exception())
        if instruction.startswith("RETURN"):
            return ending_by(None)
        if instruction == "YIELD_VALUE":  # a coroutine that was cancelled while it waited
            return Ending("interrupted", clock.now(), stopped_by="cancellation")
        place = "".join(traceback.format_stack(frame, 1))
        return Ending(
            "failed", clock.now(), f"{place}The task raised an exception, which went to its caller."
        )


def current_task() -> Task | None:
    """None in the main thread of a plain script."""
    inner = None
    for frame in stack():
        if inner and _is_runner(frame):
            in_executor = frame.f_globals["__name__"] == "concurrent.futures.thread"
            future = getattr(frame.f_locals.get("self"), "future", None) if in_executor else None
            return None if gc.is_tracked(inner) else Task(inner, future)
        inner = frame
    return None


def is_between_tasks(frame: FrameType | None) -> bool:
    """Whether `frame` is that of a pool's worker which has nothing to do."""
    return any(each.f_code.co_name in _POOL_LOOPS for each in takewhile(_is_runner, stack(frame)))


def is_cut_off(thread: threading.Thread) -> bool:
    """At exit: whether this is a daemon thread that is still at work."""
    return thread.daemon and thread.is_alive() and thread is not threading.current_thread()


def _is_runner(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _RUNNERS
