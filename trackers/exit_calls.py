"""Notices a `sys.exit` that ends the program, of which the interpreter tells `atexit` nothing.

Hydra and Lightning answer an exception or Ctrl-C in that way, and such a run must not pass for finished.
"""

import dis
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from types import FrameType
from typing import Any, NoReturn


class ExitCalls:
    """Stands between the program and `sys.exit` from `watch` to `stop`, and calls `on_call` each time."""

    def __init__(self, on_call: Callable[[], None]) -> None:
        self._on_call = on_call
        self._wrapper: Any = None
        self._latest: tuple[SystemExit, FrameType] | None = None  # with the program's outermost frame

    def watch(self) -> None:
        if sys.exit is self._wrapper:
            return
        original = sys.exit

        @wraps(original)
        def exit(status: Any = None, /) -> NoReturn:
            try:
                original(status)
            except SystemExit as error:
                if self._wrapper and threading.current_thread() is threading.main_thread():
                    self._latest = (error, list(stack())[-1])
                    self._on_call()
                raise

        sys.exit = self._wrapper = exit

    def stop(self) -> None:
        wrapper, self._wrapper, self._latest = self._wrapper, None, None
        if sys.exit is wrapper:  # if another wrapper lies over this one, it has to stay
            sys.exit = inspect.unwrap(wrapper, stop=lambda function: function is not wrapper)

    def final(self) -> SystemExit | None:
        """At exit: the latest call, unless the program caught it and ran on to its end."""
        if self._latest is None:
            return None
        error, frame = self._latest
        return None if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN") else error


def stack() -> Iterator[FrameType]:
    """This thread's frames, the outermost last."""
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back
