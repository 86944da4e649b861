"""gradwatch's handler for SIGTERM, and how to recognise the program's own handlers."""

import inspect
import os
import signal
import threading
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FrameType
from typing import Any

from ...recording.crash_reports import STOP_SIGNALS, is_unhandled


def signal_being_handled(frames: Iterable[FrameType]) -> str | None:
    """The stop signal's name, if one of these frames is the program's own handler at work on it."""
    codes = {_code_of(signal.getsignal(number)) for number in STOP_SIGNALS}
    numbers = (number for frame in frames if frame.f_code in codes for number in _numbers(frame))
    return next((signal.Signals(number).name for number in numbers if number in STOP_SIGNALS), None)


def _code_of(handler: Any) -> CodeType | None:
    if isinstance(handler, partial):
        return _code_of(handler.func)
    function = handler if inspect.isroutine(handler) or not callable(handler) else type(handler).__call__
    return getattr(function, "__code__", None)


def _numbers(frame: FrameType) -> set[int]:
    """The whole numbers that a function was called with: one handler may serve several signals."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [*map(values.get, names), *(values.get(rest, ()) if rest else ())]
    return {value for value in given if isinstance(value, int)}


class SigtermHandler:
    """Stands before the program's own handler. Where there is none, it closes the runs before the end."""

    def __init__(
        self, on_signal: Callable[[], None], before_death: Callable[[FrameType | None], None]
    ) -> None:
        self._on_signal = on_signal
        self._before_death = before_death
        self._previous: Any = None  # not None while this handler is in the chain

    def install(self) -> None:
        previous = signal.getsignal(signal.SIGTERM)
        # The first process of a container survives a SIGTERM that it does not handle.
        deadly = is_unhandled(signal.SIGTERM) and os.getpid() != 1
        if (
            self._previous is None
            and _in_main_thread()
            and (deadly or (callable(previous) and previous != self._handle))
        ):
            self._previous = previous
            signal.signal(signal.SIGTERM, self._handle)

    def remove(self) -> None:
        if self._previous is None or not _in_main_thread():
            return
        current = signal.getsignal(signal.SIGTERM)
        if current == self._handle:
            signal.signal(signal.SIGTERM, self._previous)
        if current == self._handle or not callable(current):
            self._previous = None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._on_signal()
        if callable(self._previous):
            self._previous(number, frame)
        elif signal.getsignal(number) == self._handle:
            # Only now is it for us to end the process. A handler that chains to this one, as
            # Lightning's does, still has a checkpoint to write.
            try:
                signal.signal(number, signal.SIG_DFL)
                self._before_death(frame)
            finally:
                signal.raise_signal(number)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
