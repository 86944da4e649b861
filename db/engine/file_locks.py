"""Locks on parts of a file that survive whatever else the process does with that file.

SQLite's own are POSIX locks, which a process loses whenever it closes any descriptor of the file: by copying,
archiving or hashing its folder, for example. An *open file description* lock belongs to one descriptor
instead, and other programs' POSIX locks respect it. Where the system has none, every request is granted:
Windows ties SQLite's own locks to their handle.
"""

import errno
import os
import struct
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from ...core.descriptors import reserve_standard_streams

if sys.platform != "win32":
    import fcntl

Bytes = tuple[int, int]  # the first, and how many; 0 for all that follow
_Key = tuple[int, int, bool]  # device, inode, and whether it is open for writing

_ALL = (0, 0)


class FileLocks:
    """One descriptor of a file, and the locks that it holds."""

    def __init__(self, path: Path, *, writable: bool) -> None:
        """Only a `writable` one can take an exclusive lock."""
        status = path.stat()
        with _pool.lock:
            idle = _pool.idle.get((status.st_dev, status.st_ino, writable))
            if not idle:
                reserve_standard_streams()
            flags = (os.O_RDWR if writable else os.O_RDONLY) | getattr(os, "O_BINARY", 0)
            self._descriptor = idle.pop() if idle else os.open(path, flags)
            _pool.active.add(self)
        self._writable = writable

    def status(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def read(self, offset: int, size: int) -> bytes:
        os.lseek(self._descriptor, offset, os.SEEK_SET)
        return os.read(self._descriptor, size)

    def acquire(self, which: Bytes, *, exclusive: bool, wait: float) -> bool:
        """Return whether it worked within `wait` seconds. A lock that is held already changes its kind."""
        began = time.monotonic()
        while not _set(self._descriptor, "F_WRLCK" if exclusive else "F_RDLCK", which):
            if (waited := time.monotonic() - began) >= wait:
                return False
            time.sleep(min(0.0005 + waited / 4, 0.02))
        return True

    def release(self, which: Bytes = _ALL) -> None:
        _set(self._descriptor, "F_UNLCK", which)

    def is_held_by_others(self, which: Bytes) -> bool:
        return _is_locked(self._descriptor, which)

    def close(self) -> None:
        """The descriptor stays open while anyone has locks on the file, since they may be this process's."""
        if self._descriptor < 0:
            return
        self.release()
        status = self.status()
        with _pool.lock:
            _pool.active.discard(self)
            _pool.idle.setdefault((status.st_dev, status.st_ino, self._writable), []).append(self._descriptor)
            self._descriptor = -1
            for key, idle in list(_pool.idle.items()):
                if not (idle and _is_locked(idle[0], _ALL)):
                    for descriptor in _pool.idle.pop(key):
                        os.close(descriptor)

    def forget(self) -> None:
        """In a forked child: close its copy of the descriptor, which leaves the parent's locks alone."""
        descriptor, self._descriptor = self._descriptor, -1
        with suppress(OSError):
            os.close(descriptor)


def _set(descriptor: int, kind: str, which: Bytes) -> bool:
    try:
        _control(descriptor, "F_OFD_SETLK", kind, which)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _is_locked(descriptor: int, which: Bytes) -> bool:
    try:
        return _control(descriptor, "F_OFD_GETLK", "F_WRLCK", which)
    except OSError:
        return sys.platform != "win32"  # it cannot be told, so POSIX locks may be at stake


def _control(descriptor: int, command: str, kind: str, which: Bytes) -> bool:
    """Call `fcntl`, and return whether it answered with a lock."""
    if sys.platform == "win32" or not hasattr(fcntl, command):
        raise OSError(errno.ENOSYS, "no open file description locks")
    # The two systems order the fields of `struct flock` differently.
    if sys.platform == "darwin":
        layout, fields, at = "qqihh", (*which, 0, getattr(fcntl, kind), os.SEEK_SET), 3
    else:
        layout, fields, at = "hhqqi4x", (getattr(fcntl, kind), os.SEEK_SET, *which, 0), 0
    answer = fcntl.fcntl(descriptor, getattr(fcntl, command), struct.pack(layout, *fields))
    return bool(struct.unpack(layout, answer)[at] != fcntl.F_UNLCK)


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.active: set[FileLocks] = set()
        self.idle: dict[_Key, list[int]] = {}


def _after_fork_in_child() -> None:
    """A child that kept the descriptors would hold the locks of a parent that was killed."""
    global _pool
    inherited, _pool = _pool, _Pool()
    for locks in inherited.active:
        locks.forget()
    for descriptor in (each for idle in inherited.idle.values() for each in idle):
        with suppress(OSError):
            os.close(descriptor)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
