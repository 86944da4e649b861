"""Replaces a method for a while, and leaves the object exactly as it was."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Around = Callable[..., Any]  # called with the original, and then the call's own arguments

_ABSENT = object()
_lock = threading.RLock()


@dataclass
class _Patch:
    saved: Any
    wrapper: Any
    arounds: list[Around]


_patches: dict[tuple[int, str], _Patch] = {}


def patch(owner: Any, name: str, around: Around) -> Callable[[], None]:
    """Send calls of `owner.name` through `around`, and return the function that undoes it.

    Patches may be undone in any order, as replicas and runs need. An `around` that is given twice runs once.
    """
    key = (id(owner), name)
    with _lock:
        if key not in _patches or vars(owner).get(name) is not _patches[key].wrapper:
            arounds: list[Around] = []
            wrapper = _wrapper(getattr(owner, name), arounds)
            _patches[key] = _Patch(vars(owner).get(name, _ABSENT), wrapper, arounds)
            _set(owner, name, wrapper)
        entry = _patches[key]
        entry.arounds.append(around)
    undone = False

    def undo() -> None:
        nonlocal undone
        with _lock:
            if undone:
                return
            undone = True
            entry.arounds.remove(around)
            if not entry.arounds and _patches.get(key) is entry:
                del _patches[key]
                if vars(owner).get(name) is entry.wrapper:
                    _set(owner, name, entry.saved)

    return undo


@contextmanager
def patched(owner: Any, name: str, around: Around) -> Iterator[None]:
    """`patch`, for the length of a block."""
    undo = patch(owner, name, around)
    try:
        yield
    finally:
        undo()


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Put `value` in the place of `owner.name` for a block. Whoever keeps it then keeps it for good."""
    saved = vars(owner).get(name, _ABSENT)
    _set(owner, name, value)
    try:
        yield
    finally:
        _set(owner, name, saved)


def _wrapper(original: Callable[..., Any], arounds: list[Around]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = original
        for around in dict.fromkeys(arounds):
            call = functools.partial(around, call)
        return call(*args, **kwargs)

    # AutoGraph leaves this alone. Its `do_not_convert` would also switch it off for the user's code below.
    wrapper.autograph_info__ = None  # type: ignore[attr-defined]
    return wrapper


def _set(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, type):
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    elif value is _ABSENT:
        del vars(owner)[name]
    else:
        vars(owner)[name] = value  # past Keras's `__setattr__`, which would track it as state
