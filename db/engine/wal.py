"""One connection to an SQLite file, and the care that its write-ahead log (WAL) needs.

SQLite finds a log by its name alone, and would lay it over another database that has taken the file's place.
So each log is *stamped*: its first change sets the database's `user_version` to the file's present stamp
followed by a new one. The log belongs to a file that has either.
"""

import os
import secrets
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from .file_locks import FileLocks

# The bytes that SQLite locks to say that a database, and the index of its log, are in use. They are held here
# too, so that no program removes the log of a process that has lost its POSIX locks.
_DATABASE_IN_USE = (2**30 + 2, 510)
_INDEX_IN_USE = (128, 1)
_CONNECTED = (2**30 + 512, 1)  # gradwatch's own, which tells it of other connections

_CHECKPOINT_PAGES = 1000
_STAMP = 2**15

Mode = Literal["write", "read", "read as a guest", "read the log privately", "ignore the log"]
_OPTIONS: dict[Mode, str] = {
    "write": "mode=rw",
    "read": "mode=ro",
    "read as a guest": "mode=ro&readonly_shm=1",  # an index of a guest's making would lock the owner out
    "read the log privately": f"mode=ro&vfs={'win32' if sys.platform == 'win32' else 'unix'}-none",
    "ignore the log": "immutable=1",
}


class Driver(sqlite3.Connection):
    """A connection that SQLAlchemy may use but not close, since closing has to happen under locks."""

    def close(self) -> None:
        pass


def connect(path: Path, mode: Mode, timeout: float) -> Driver:
    # With no isolation level the driver begins no transaction of its own, so DDL can be part of ours.
    uri = f"{path.as_uri()}?{_OPTIONS[mode]}"
    driver = sqlite3.connect(
        uri, timeout=timeout, isolation_level=None, check_same_thread=False, factory=Driver, uri=True
    )
    driver.text_factory = lambda data: data.decode(errors="replace")  # a damaged value costs only itself
    return driver


def disconnect(driver: Driver) -> None:
    sqlite3.Connection.close(driver)


def log_files(path: Path) -> tuple[Path, Path]:
    return Path(f"{path}-wal"), Path(f"{path}-shm")


def uses_log(file: FileLocks) -> bool:
    return file.read(18, 1) == b"\2"


class LogConnection:
    """A connection to a database in WAL mode. The caller's locks keep checkpoints and writers apart."""

    def __init__(self, path: Path, mode: Mode, timeout: float) -> None:
        self._path = path
        self._file = FileLocks(path, writable=False)
        self._index: FileLocks | None = None
        self.driver = connect(path, mode, timeout)
        try:
            if not self._file.acquire(_DATABASE_IN_USE, exclusive=False, wait=timeout):
                raise BlockingIOError
            self._file.acquire(_CONNECTED, exclusive=False, wait=0)
            if mode == "read the log privately":
                self.driver.execute("PRAGMA locking_mode = EXCLUSIVE")  # the index is then kept in memory
            elif mode != "ignore the log":
                self._stamp_in_log()  # the first read opens the log and its index
                self._index = FileLocks(log_files(path)[1], writable=False)
                self._index.acquire(_INDEX_IN_USE, exclusive=False, wait=timeout)
                self._inodes = self._present_inodes()
        except BaseException:
            self.close()
            raise

    def is_current(self) -> bool:
        """Whether the files that it has open are still those at its path."""
        return self._inodes == self._present_inodes()

    def log_belongs(self) -> bool:
        in_file, in_log = self._stamp_in_file(), self._stamp_in_log()
        return in_log == in_file or in_log // _STAMP == in_file % _STAMP

    def stamp(self) -> None:
        """Call this before each write."""
        if (present := self._stamp_in_file()) == self._stamp_in_log():
            new = (present + 1 + secrets.randbelow(_STAMP - 1)) % _STAMP
            self.driver.execute(f"PRAGMA user_version = {present % _STAMP * _STAMP + new}")

    def needs_checkpoint(self) -> bool:
        pages = self._index.read(16, 4) if self._index else b""  # `mxFrame` of the index's header
        return int.from_bytes(pages, sys.byteorder) >= _CHECKPOINT_PAGES

    def checkpoint(self) -> None:
        """Move the log into the file.

        Up to 3.51.2, SQLite can lose pages if one connection writes while another begins a checkpoint (its
        WAL-reset bug). So automatic checkpoints are off, and this one holds the write lock.
        """
        other = connect(self._path, "write", 0)
        try:
            other.execute("BEGIN IMMEDIATE")
            with closing(self.driver.execute("PRAGMA wal_checkpoint(PASSIVE)")) as result:
                result.fetchall()
        finally:
            disconnect(other)

    def close(self, *, tidy: bool = False) -> None:
        """`tidy` leaves the file up to date, and with no log if nobody else is connected.

        It needs the file to itself, as a checkpoint does.
        """
        try:
            with suppress(sqlite3.Error):
                if tidy and self._index and self.is_current() and self.log_belongs():
                    if not self._file.is_held_by_others(_CONNECTED):
                        # SQLite now checkpoints and removes the log as it closes. Its newer releases would
                        # take the lock on the index, too, for another process's.
                        self._file.release()
                        self._index.release()
                    elif self.driver.total_changes:
                        self.checkpoint()
                        self.stamp()
            disconnect(self.driver)
        finally:
            self._file.close()
            if self._index:
                self._index.close()

    def _stamp_in_file(self) -> int:
        return int.from_bytes(self._file.read(60, 4), "big", signed=True)

    def _stamp_in_log(self) -> int:
        return int(self.driver.execute("PRAGMA user_version").fetchall()[0][0])

    def _present_inodes(self) -> list[int | None]:
        return [_inode(file) for file in (self._path, *log_files(self._path))]


def share_with_group(path: Path) -> None:
    """SQLite gives its side files the database's permissions but not its group, which can lock others out."""
    for file in (*log_files(path), Path(f"{path}-journal")):
        with suppress(OSError):
            if file.stat().st_gid != (group := path.stat().st_gid):
                os.chown(file, -1, group)


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None
