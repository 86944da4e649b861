"""Has the process leave a note of how it died beside each open run's journal.

`faulthandler` writes the Python stack on a hard crash or a deadly signal, and then lets the process die as it
would have. It works from any thread and inside C code, and a library that looks for a signal handler before
installing its own sees none. `db/journal/crash_report.py` reads the note.
"""

import ctypes
import faulthandler
import os
import signal
import weakref
from contextlib import suppress
from pathlib import Path

from ...core.descriptors import reserve_standard_streams
from ...db.journal.crash_report import EXIT_STATUS_OFFSET, signal_offset

_CRASH = 0
# The signals by which a person or a scheduler stops a job.
STOP_SIGNALS: tuple[int, ...] = tuple(
    getattr(signal, name)
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
)

# `signal.getsignal` does not know of handlers that were set from C, as by MPI or `faulthandler`.
_installed_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))

# `faulthandler` serves the whole process, so there is one file, and each run has a hard link to it.
_links: list[Path] = []
# By signal. Only `faulthandler` holds these, so one goes as soon as the program gives it a file of its own.
_outputs: "weakref.WeakValueDictionary[int, _Output]" = weakref.WeakValueDictionary()
_exit_in_doubt = False


def is_unhandled(number: int) -> bool:
    """Whether the signal has its default effect."""
    return not _installed_handler(number)


class _Output:
    """A descriptor at one signal's place in the file."""

    def __init__(self, number: int) -> None:
        self.handler: int | None = None  # the address of the C function that handles the signal
        self._descriptor = os.open(_links[0], os.O_WRONLY)
        os.lseek(self._descriptor, signal_offset(number), os.SEEK_SET)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        _outputs[number] = self

    def fileno(self) -> int:
        return self._descriptor


def watch(path: Path) -> None:
    """Whatever the program handles itself, a crash or a signal, is left to it."""
    with suppress(OSError):
        reserve_standard_streams()
        if _links:
            os.link(_links[0], path)
        else:
            path.touch()
        _links.append(path)
        if not faulthandler.is_enabled():
            faulthandler.enable(_Output(_CRASH))
        for number in STOP_SIGNALS:
            note_signal(number)


def note_signal(number: int) -> None:
    if _links and hasattr(faulthandler, "register") and is_unhandled(number):
        faulthandler.unregister(number)  # else it takes a handler that was since replaced for installed
        faulthandler.register(number, output := _Output(number), all_threads=False, chain=True)
        output.handler = _installed_handler(number)


def doubt_exit() -> None:
    """Say that the program is leaving by a `SystemExit` whose code is not known for certain."""
    global _exit_in_doubt
    _exit_in_doubt = True


def note_exit_status(path: Path) -> bool:
    """After `doubt_exit`, have the exit status written to the note. Return whether it will be.

    Python keeps the status from `atexit`. The GNU C library passes it to `on_exit` functions, after the
    interpreter has gone, so the function is its own `fputc`.
    """
    if not (_exit_in_doubt and path in _links and os.name == "posix"):
        return False
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    if not (hasattr(libc, "on_exit") and (file := ctypes.c_void_p(libc.fopen(bytes(path), b"r+")))):
        return False
    libc.fseek(file, ctypes.c_long(EXIT_STATUS_OFFSET), os.SEEK_SET)
    return bool(libc.on_exit(libc.fputc, file) == 0)


def release(path: Path) -> None:
    if path in _links:
        _links.remove(path)
        if not _links:
            _turn_off()
        with suppress(OSError):
            path.unlink()


def _turn_off() -> None:
    _links.clear()
    for number, output in list(_outputs.items()):
        if number == _CRASH:
            faulthandler.disable()
        elif _installed_handler(number) == output.handler:
            # Otherwise this would remove the program's newer handler.
            faulthandler.unregister(number)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turn_off)  # a loader worker's crash is not the run's
