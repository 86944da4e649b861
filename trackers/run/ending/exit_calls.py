"""Notices a `SystemExit` that ends the program, of which the interpreter tells `atexit` nothing.

Hydra and Lightning answer an exception or Ctrl-C in that way, and such a run must not pass for finished.
"""

import builtins
import sys
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

from .frames import last_instruction, stack


class Wrapped:
    """Puts a wrapper around one function of a module or class, from `install` to `remove`."""

    def __init__(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """`around` is called with the original function and its arguments."""
        self._owner, self._name, self._around = owner, name, around
        self._wrapper: Any = None

    def install(self) -> None:
        original = getattr(self._owner, self._name)
        if original is not self._wrapper:
            self._wrapper = wraps(original)(lambda *args, **more: self._around(original, *args, **more))
            setattr(self._owner, self._name, self._wrapper)

    def remove(self) -> None:
        if getattr(self._owner, self._name) is self._wrapper:  # under another wrapper it has to stay
            setattr(self._owner, self._name, self._wrapper.__wrapped__)


class ExitCalls:
    """Sees `sys.exit`, `exit` and `quit` from `watch` to `stop`, and calls `on_call` each time."""

    def __init__(self, on_call: Callable[[], None]) -> None:
        self._on_call = on_call
        self._wrapped = [Wrapped(sys, "exit", self._call)]
        if type(quitter := getattr(builtins, "exit", None)).__name__ == "Quitter":
            self._wrapped.append(Wrapped(type(quitter), "__call__", self._call))
        self._main: FrameType | None = None  # the script's own frame
        self._latest: SystemExit | None = None
        self._called_at: int | None = None  # the script's instruction, if the script itself made the call

    def watch(self) -> None:
        top = sys._current_frames().get(threading.main_thread().ident or 0)
        scripts = [frame for frame in stack(top) if frame.f_globals.get("__name__") == "__main__"]
        self._main = scripts[-1] if scripts else None
        for wrapped in self._wrapped:
            wrapped.install()

    def stop(self) -> None:
        self._main = self._latest = None
        for wrapped in self._wrapped:
            wrapped.remove()

    def program_was_left(self) -> bool:
        """At exit: whether the script did not run to its end."""
        return self._main is not None and not last_instruction(self._main).startswith("RETURN")

    def latest(self) -> tuple[SystemExit | None, bool]:
        """The latest call, and whether it is certainly what ended the program, which may have caught it."""
        if self._main is None or self._called_at is None:
            return self._latest, False
        return (self._latest, True) if self._main.f_lasti == self._called_at else (None, False)

    def _call(self, original: Callable[..., Any], *args: Any, **more: Any) -> None:
        try:
            original(*args, **more)
        except SystemExit as error:
            if self._main and threading.current_thread() is threading.main_thread():
                caller = next(frame for frame in stack(sys._getframe()) if frame.f_globals is not globals())
                self._latest, self._called_at = error, caller.f_lasti if caller is self._main else None
                self._on_call()
            raise
