"""Closes the runs that are still open when the process ends, each with the status that fits."""

import atexit
import inspect
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any, Protocol

from ..db.limits import storable
from ..db.model import Ending
from .exit_calls import ExitCalls, stack

_SIGTERM_WAIT = 5.0  # schedulers send SIGKILL soon after
_MAX_ERROR_LENGTH = 2**16


class OpenRun(Protocol):
    run_id: str
    enabled: bool

    def finish(self, ending: Ending, timeout: float | None = None) -> bool: ...

    def become_worker(self) -> None: ...


class _State:
    def __init__(self) -> None:
        # Each with the marks of the last uncaught error before it, and of the one being handled at its start.
        self.runs: dict[OpenRun, tuple[object, object]] = {}
        self.terminated: set[OpenRun] = set()
        self.previous_handler: Any = None  # not None while ours is in the chain
        self.exit_hooked = False


def _note_handler() -> None:
    """A SIGTERM handler that has replaced ours shows only by being on the stack."""
    code = getattr(signal.getsignal(signal.SIGTERM), "__code__", None)
    if code and any(frame.f_code is code and signal.SIGTERM in _arguments(frame) for frame in stack()):
        _state.terminated.update(_state.runs)


def _arguments(frame: FrameType) -> list[int]:
    """The whole numbers that a function was called with: one handler may serve several signals."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [*map(values.get, names), *(values.get(rest, ()) if rest else ())]
    return [value for value in given if isinstance(value, int)]


_state = _State()
_exit_calls = ExitCalls(_note_handler)


def add(run: OpenRun) -> None:
    _state.runs[run] = (_mark(getattr(sys, "last_value", None)), _mark(sys.exception()))
    if not _state.exit_hooked:
        _state.exit_hooked = True
        _hook_exit()
    if not run.enabled:
        return  # no status to store, and with a handler a rank that hangs in a collective outlives SIGTERM
    _exit_calls.watch()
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
        _exit_calls.stop()
        _restore_handler()


def finish_run(run_id: str) -> None:
    for run in list(_state.runs):
        if run.run_id == run_id:
            run.finish(ending_of(run, None))


def ending_of(run: OpenRun, error: BaseException | None) -> Ending:
    """How a run ends that is left by `error`, or by none."""
    now = time.time()
    _note_handler()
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
    return Ending("failed", now, storable("".join(traceback.format_exception(error))[-_MAX_ERROR_LENGTH:]))


def own_error(run: OpenRun, error: BaseException | None) -> BaseException | None:
    """`error`, unless it came before the run, or only says that the data has run out."""
    foreign = _mark(error) in _state.runs.get(run, ()) or isinstance(error, StopIteration)
    return None if foreign else error


def _mark(error: BaseException | None) -> object:
    """Tells an error from later ones. Keeping the error would keep its frames, and their GPU memory."""
    trace = error.__traceback__ if error else None
    while trace and trace.tb_next:
        trace = trace.tb_next
    return id(error), type(error), trace and (id(trace), trace.tb_frame.f_code, trace.tb_lasti)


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
    exit_call = _exit_calls.final()
    for run, (earlier, _) in list(_state.runs.items()):
        run.finish(ending_of(run, error or (None if _mark(uncaught) == earlier else uncaught) or exit_call))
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
    _exit_calls.stop()
    _restore_handler()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
