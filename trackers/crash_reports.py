"""Has `faulthandler` leave the Python stack of a hard crash beside each open run's journal."""

import faulthandler
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class _State:
    """`faulthandler` writes to one file for the whole process, so each run gets a hard link to it."""

    file: BinaryIO | None = None

    def __init__(self) -> None:
        self.links: list[Path] = []


_state = _State()


def watch(path: Path) -> None:
    """Does nothing if the program has turned `faulthandler` on itself: that output stays where it goes."""
    with suppress(OSError):
        if _state.links:
            os.link(_state.links[0], path)
        elif faulthandler.is_enabled():
            return
        else:
            _state.file = path.open("ab")
            faulthandler.enable(_state.file)
        _state.links.append(path)


def release(path: Path) -> None:
    if path in _state.links:
        _state.links.remove(path)
        if not _state.links:
            _turn_off()
        with suppress(OSError):
            path.unlink()


def _turn_off() -> None:
    _state.links.clear()
    if _state.file:
        faulthandler.disable()
        _state.file.close()
        _state.file = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turn_off)  # a loader worker's crash is not the run's
