"""Follows the user's lines and a few of PyTorch's functions, for two iterations.

Python's trace function changes no arithmetic, and unlike a wrapper it also sees functions that were imported
by name. It is left alone if a debugger or a coverage tool has it, and given up before compiled code runs.
"""

import os
import sys
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ...program.source import Place, is_users, running_place, users_frames
from ..internals import compiler_in_use, enters_compiled_code, graph_node_count

_MOST_EVENTS = 60_000  # which take about 30 ms
# For the end of a file's name and a function's name: what the call is called, and the arguments to keep.
_FUNCTIONS = {
    ("optimizer.py", "zero_grad"): ("zero_grad", ()),
    ("module.py", "zero_grad"): ("zero_grad", ()),
    ("clip_grad.py", "clip_grad_norm_"): ("clip", ("max_norm",)),
    ("clip_grad.py", "clip_grad_value_"): ("clip", ("clip_value",)),
    ("grad_scaler.py", "unscale_"): ("unscale", ()),
    ("grad_scaler.py", "step"): ("scaled_step", ("self",)),
    ("lr_scheduler.py", "step"): ("schedule_step", ("self",)),
    ("dataloader.py", "__next__"): ("batch", ("self",)),
    ("_tensor.py", "register_hook"): ("hook", ("self",)),
    **{("functional.py", f"dropout{n}"): ("dropout", ("p", "training")) for n in ("", "1d", "2d", "3d")},
}
_USERS, _OTHER, _COMPILED = ("user", ()), ("", ()), ("compiled", ())
_thread = threading.local()


class Call(NamedTuple):
    name: str
    place: Place | None
    nodes: int  # how many autograd nodes had been made
    arguments: tuple[Any, ...]
    is_direct: bool  # the user's own code made the call


class Tracer:
    """Tells its listeners of each call of a function above. The watched models share their thread's."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[Call], None]] = []
        self.marks: list[tuple[int, Place]] = []  # each line that began, with the number of nodes then
        self._kinds: dict[CodeType, tuple[str, tuple[str, ...]]] = {}
        self._events = 0
        self._loading = False
        self._stopped = False

    @classmethod
    def join(cls, listener: Callable[[Call], None]) -> "Tracer | None":
        """Listen to this thread's tracer, which is started if need be. None if there can be none."""
        tracer: Tracer | None = getattr(_thread, "tracer", None)
        if tracer is None or not tracer.is_running:
            if sys.gettrace() is not None or compiler_in_use():
                return None
            tracer = _thread.tracer = cls()
            for frame in users_frames():
                frame.f_trace = tracer._in_users_code
            if not getattr(_thread, "paused", False):
                tracer.resume()
        tracer.listeners.append(listener)
        return tracer

    @property
    def is_running(self) -> bool:
        return not self._stopped and sys.gettrace() in (None, self._on_entry)

    def resume(self) -> None:
        if self.is_running:
            sys.settrace(self._on_entry)

    def leave(self, listener: Callable[[Call], None]) -> None:
        """Any thread may call this. The traced one then stops at its next call."""
        if listener in self.listeners:
            self.listeners.remove(listener)
        if not self.listeners:
            self._stop()

    def place_of(self, node_number: int) -> Place | None:
        """The user's line that made an autograd node."""
        index = bisect_right(self.marks, node_number, key=itemgetter(0))
        return self.marks[index - 1][1] if index else None

    def _stop(self) -> None:
        self._stopped = True
        if getattr(_thread, "tracer", None) is self:
            del _thread.tracer
            if sys.gettrace() == self._on_entry:
                sys.settrace(None)
            for frame in users_frames():
                if frame.f_trace == self._in_users_code:
                    frame.f_trace = None

    def _on_entry(self, frame: FrameType, event: str, _: Any) -> Any:
        self._events += 1
        code = frame.f_code
        kind = self._kinds.get(code) or self._classify(frame)
        if self._events > _MOST_EVENTS or kind is _COMPILED or self._stopped:
            return self._stop()
        if kind is _OTHER or self._loading:
            return None
        if kind is _USERS:
            return self._in_users_code
        try:
            arguments = tuple(frame.f_locals[name] for name in kind[1])
            is_direct = next(users_frames(frame), None) is frame.f_back
            call = Call(kind[0], running_place(frame), graph_node_count(), arguments, is_direct)
            for listener in list(self.listeners):
                listener(call)
        except Exception:  # noqa: BLE001 - it would be raised in the user's call
            return self._stop()
        self._loading = kind[0] == "batch"  # the lines of a data set are many, and make no nodes
        return self._in_loader if self._loading else None

    def _classify(self, frame: FrameType) -> tuple[str, tuple[str, ...]]:
        code = frame.f_code
        kind: tuple[str, tuple[str, ...]] = _OTHER
        if enters_compiled_code(code):
            return _COMPILED
        if is_users(code.co_filename, frame.f_globals):
            kind = _USERS
        elif str(frame.f_globals.get("__name__")).startswith("torch."):
            kind = _FUNCTIONS.get((code.co_filename.rpartition(os.sep)[2], code.co_name), _OTHER)
        self._kinds[code] = kind
        return kind

    def _in_loader(self, frame: FrameType, event: str, _: Any) -> Any:
        self._loading = event != "return"
        return self._in_loader

    def _in_users_code(self, frame: FrameType, event: str, _: Any) -> Any:
        self._events += 1
        if self._events > _MOST_EVENTS:
            return self._stop()
        if event == "line":
            self.marks.append((graph_node_count(), Place(frame.f_code.co_filename, frame.f_lineno)))
        elif event == "return" and frame.f_back and (place := running_place(frame.f_back)):
            self.marks.append((graph_node_count(), place))
        return self._in_users_code


@contextmanager
def untraced() -> Iterator[None]:
    """A block of gradwatch's own work, which would only be slowed by the tracer and use up its allowance."""
    if getattr(_thread, "paused", False):  # by an outer block, which will resume
        yield
        return
    if isinstance(getattr(sys.gettrace(), "__self__", None), Tracer):
        sys.settrace(None)
    _thread.paused = True
    try:
        yield
    finally:
        _thread.paused = False
        if tracer := getattr(_thread, "tracer", None):
            tracer.resume()
