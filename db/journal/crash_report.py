"""Reads the note that a dying process left beside its journal, and says how its attempt ended.

The note is a sparse file, and where it was written says what happened. The stack of a hard crash is at its
start, the stack at a signal is at that signal's offset, and the exit status is one byte after all those.
"""

import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.secrets import mask_text
from ..model import Ending, Status

_SLOT = 2**16
_SIGNALS = 64
EXIT_STATUS_OFFSET = _SIGNALS * _SLOT

VANISHED = "The process ended without closing the run, and left no sign of why."


def signal_offset(number: int) -> int:
    return number * _SLOT


@dataclass(frozen=True)
class CrashReport:
    crash: str = ""
    stop: str = ""  # a signal's name
    exit_status: int | None = None

    @property
    def proves_death(self) -> bool:
        """A signal does not: the first process of a container survives those that it has no handler for."""
        return bool(self.crash) or self.exit_status is not None

    def ending(self, time: float, *, replaced: bool) -> Ending:
        """For an attempt that did not say how it ended, or was not sure."""
        if self.exit_status is not None:
            status = status_of_exit(self.exit_status)
            error = f"The program exited with status {self.exit_status}." if status == "failed" else None
            return Ending(status, time, error)
        if self.crash:
            return Ending("killed", time, mask_text(self.crash))
        if self.stop or replaced:
            return Ending("interrupted", time, stopped_by=self.stop or "os.exec")
        return Ending("killed", time, VANISHED)


def status_of_exit(code: int) -> Status:
    """By the shell's convention, a program that stops for a signal exits with 128 plus its number."""
    names = ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    stopped = any(code - 128 == getattr(signal, name, None) for name in names)
    return "finished" if code == 0 else "interrupted" if stopped else "failed"


def read_crash_report(path: Path) -> CrashReport:
    with suppress(OSError, ValueError):
        content = path.read_bytes()
        if len(content) > EXIT_STATUS_OFFSET:
            return CrashReport(exit_status=content[EXIT_STATUS_OFFSET])
        if crash := content.partition(b"\0")[0]:
            return CrashReport(crash=crash.decode(errors="replace").strip())
        if number := len(content) // _SLOT:
            return CrashReport(stop=signal.Signals(number).name)
    return CrashReport()
