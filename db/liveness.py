"""Tells whether the process that wrote a run still lives. File locks cannot: forked workers inherit them."""

import os
import secrets
import socket
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import psutil

STALE_AFTER = 60.0  # seconds without a heartbeat, after which a run on another machine shows as killed
_PROGRAM = secrets.token_hex(4)  # `os.exec` keeps a process's id and start time, but not this


def this_process() -> dict[str, Any]:
    pid = os.getpid()
    program = {"program": _PROGRAM, "stack": _stack_of(pid)}
    return {**_machine(), "host": socket.gethostname(), "pid": pid, "start": _start_of(pid), **program}


def is_alive(process: Mapping[str, Any] | None) -> bool | None:
    """True or False for certain, or None for a process of another machine, boot or container."""
    exists = _exists(process)
    return exists and process is not None and not _runs_another_program(process)


def was_replaced(process: Mapping[str, Any]) -> bool:
    """Whether the process lives on as another program, after `os.exec`."""
    return bool(_exists(process)) and _runs_another_program(process)


def _exists(process: Mapping[str, Any] | None) -> bool | None:
    if not process or any(process.get(key) != value for key, value in _machine().items()):
        return None
    try:
        return bool(_start_of(process["pid"]) == process["start"])
    except (PermissionError, psutil.AccessDenied):
        return None


def _runs_another_program(process: Mapping[str, Any]) -> bool:
    if process["pid"] == os.getpid():
        return process.get("program") != _PROGRAM
    stacks = {process.get("stack", 0), _stack_of(process["pid"])}
    return len(stacks) == 2 and 0 not in stacks


def _stack_of(pid: int) -> int:
    """A digest of where Linux put the program's stack, which is random. 0 if that is not known."""
    try:
        address = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[25]
    except (OSError, IndexError):
        return 0
    return int(address) and int(address) % 65521 + 1


@cache
def _machine() -> dict[str, str]:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return {"boot": boot, "namespace": str(Path("/proc/self/ns/pid").readlink())}
    except OSError:
        # Elsewhere a start time is a date, so the host's name is enough to tell processes apart.
        return {"boot": socket.gethostname(), "namespace": ""}


def _start_of(pid: int) -> float | None:
    """When the process began, which tells it from a later one with its id. None if it has ended."""
    if sys.platform == "linux":
        # Ticks since boot. psutil turns these into a date, which shifts when the clock is set.
        try:
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            if _belongs_to_another_user(pid):
                raise PermissionError(f"/proc hides process {pid}") from None
            return None
        return None if state in (b"Z", b"X") else int(fields[18])
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except psutil.NoSuchProcess:
        return None


def _belongs_to_another_user(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # signal 0 only asks
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
