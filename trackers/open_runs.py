"""Closes the runs that are still open when the process ends, each with the status that fits."""

import atexit
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any, Protocol

from ..db.model import Ending

_SIGTERM_WAIT = 5.0  # schedulers send SIGKILL soon after
_MAX_ERROR_LENGTH = 2**16


class OpenRun(Protocol):
    run_id: str

    def finish(self, ending: Ending, timeout: float | None = None) -> bool: ...

    def become_worker(self) -> None: ...


class _State:
    def __init__(self) -> None:
        self.runs: dict[OpenRun, BaseException | None] = {}  # each with the last uncaught error before it
        self.terminated: set[OpenRun] = set()
        self.previous_handler: Any = None  # not None while ours is in the chain
        self.exit_hooked = False


_state = _State()


def add(run: OpenRun) -> None:
    _state.runs[run] = getattr(sys, "last_value", None)
    if not _state.exit_hooked:
        _state.exit_hooked = True
        _hook_exit()
    # An ignored SIGTERM stays ignored, and a handler that was set from C (None) cannot be chained.
    handler = signal.getsignal(signal.SIGTERM)
    if _state.previous_handler is None and handler not in (signal.SIG_IGN, None, _on_sigterm):
        with suppress(ValueError):  # only the main thread may set handlers
            signal.signal(signal.SIGTERM, _on_sigterm)
            _state.previous_handler = handler


def remove(run: OpenRun) -> None:
    _state.runs.pop(run, None)
    _state.terminated.discard(run)
    if not _state.runs:
        _restore_handler()


def finish_run(run_id: str) -> None:
    for run in list(_state.runs):
        if run.run_id == run_id:
            run.finish(ending_of(run, None))


def ending_of(run: OpenRun, error: BaseException | None) -> Ending:
    """How a run ends that is left by `error`, or by none."""
    now = time.time()
    if isinstance(error, SystemExit) and run not in _state.terminated:
        if error.code in (0, None):
            return Ending("finished", now)
        if isinstance(error.__context__, KeyboardInterrupt):  # Lightning's answer to Ctrl-C
            return Ending("interrupted", now)
        if type(error).__name__ == "SIGTERMException" or error.code == 128 + signal.SIGTERM:
            return Ending("interrupted", now)
    if isinstance(error, KeyboardInterrupt) or run in _state.terminated:
        return Ending("interrupted", now)
    if error is None or isinstance(error, GeneratorExit):
        return Ending("finished", now)
    return Ending("failed", now, "".join(traceback.format_exception(error))[-_MAX_ERROR_LENGTH:])


def _hook_exit() -> None:
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        # A child of multiprocessing leaves without running `atexit`.
        from multiprocessing.util import Finalize

        Finalize(None, lambda: _at_exit(sys.exception()), exitpriority=100)


def _at_exit(error: BaseException | None = None) -> None:
    # The interpreter leaves an uncaught exception here. At a prompt, one does not end the program.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for run, earlier in list(_state.runs.items()):
        run.finish(ending_of(run, error or (None if uncaught is earlier else uncaught)))
    if type(uncaught) is KeyboardInterrupt:
        # CPython exits by SIGINT only if the last source text that it ran ended in this exception, and
        # SQLAlchemy compiles and runs text of its own. This puts the exit status back.
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    _state.terminated.update(_state.runs)
    previous = _state.previous_handler
    if callable(previous):
        previous(number, frame)
    elif signal.getsignal(number) is _on_sigterm:
        # Only now is it for us to end the process. A handler that chains to this one, as
        # Lightning's does, still has a checkpoint to write.
        try:
            for run in list(_state.runs):
                run.finish(ending_of(run, None), _SIGTERM_WAIT)
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def _restore_handler() -> None:
    if _state.previous_handler is None or threading.current_thread() is not threading.main_thread():
        return
    current = signal.getsignal(signal.SIGTERM)
    if current is _on_sigterm:
        signal.signal(signal.SIGTERM, _state.previous_handler)
    if current is _on_sigterm or not callable(current):
        _state.previous_handler = None


def _after_fork_in_child() -> None:
    """The runs stay the parent's: a worker's exit must not close them."""
    runs, _state.runs, _state.exit_hooked = _state.runs, {}, False
    _state.terminated.clear()
    for run in runs:
        run.become_worker()
    _restore_handler()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
