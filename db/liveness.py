"""Tells whether the process that wrote a run still lives. File locks cannot: forked workers inherit them."""

import os
import socket
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import psutil

STALE_AFTER = 60.0  # seconds without a heartbeat, after which a run on another machine shows as killed


def this_process() -> dict[str, Any]:
    return {**_machine(), "host": socket.gethostname(), "pid": os.getpid(), "start": _start_of(os.getpid())}


def is_alive(process: Mapping[str, Any] | None) -> bool | None:
    """True or False for certain, or None for a process of another machine, boot or container."""
    if not process or any(process.get(key) != value for key, value in _machine().items()):
        return None
    try:
        return bool(_start_of(process["pid"]) == process["start"])
    except (PermissionError, psutil.AccessDenied):
        return None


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
