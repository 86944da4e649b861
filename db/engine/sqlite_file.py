"""Opens an SQLite file for one transaction at a time, so that nothing done around it can damage it.

Locks of gradwatch's own lie on bytes of the file that SQLite does not use. A writer holds `_WRITING`
alone. Every transaction shares `_USING`, and whatever changes the file itself, such as a checkpoint, holds it
alone. A reader keeps nothing open between transactions. `docs/storage.md` gives the reasons.
"""

import errno
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from .file_locks import Bytes, FileLocks
from .location import may_write
from .wal import Driver, LogConnection, Mode, connect, disconnect, log_files, share_with_group, uses_log

_WRITING: Bytes = (2**30 + 513, 1)
_USING: Bytes = (2**30 + 514, 1)
_QUEUE: Bytes = (2**30 + 515, 1)  # held while waiting for `_USING`, so that new readers cannot keep it shared

_CHECKPOINT_WAIT = 0.02  # for readers; the next write tries again
_CLOSE_WAIT = 1.0
_SETTLED = 0.5  # seconds without a change, after which a file is not being copied any more
_LOG_IN_USE_FOR = 60.0  # a live run writes far more often


class LogInUseError(BlockingIOError):
    """Another machine has the file open in WAL mode, which this one cannot share."""


class SqliteFile:
    """One for each path in a process. A lock that cannot be had in time raises `BlockingIOError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mutex = threading.RLock()  # of the one connection that writes
        self._writer: LogConnection | None = None

    @contextmanager
    def reading(self, *, local: bool, read_only: bool, timeout: float) -> Iterator[Driver]:
        may_change = not read_only and may_write(self._path)
        with ExitStack() as stack:
            locks = stack.enter_context(closing(FileLocks(self._path, writable=may_change)))
            _use(locks, timeout, alone=False)
            if not uses_log(locks):
                driver = connect(self._path, "write" if may_change else "read", timeout)
                stack.callback(disconnect, driver)
                yield driver
                return
            self._drop_stale_writer(timeout)
            connection = self._open_to_read(locks, local, may_change, timeout)
            if not connection.log_belongs():
                connection.close()
                if may_change:
                    self._discard_foreign_log(locks, timeout)
                    connection = self._open_to_read(locks, local, may_change, timeout)
                else:
                    connection = LogConnection(self._path, "ignore the log", timeout)
            try:
                yield connection.driver
            finally:
                connection.close(tidy=may_change and locks.acquire(_USING, exclusive=True, wait=0))

    @contextmanager
    def writing(self, *, local: bool, timeout: float, keep_open: bool) -> Iterator[Driver]:
        """With `keep_open`, the connection serves later writes too, until `close`."""
        with self._exclusively(timeout) as locks:
            if not locks.status().st_size:
                self._create(locks, local, timeout)
            elif uses_log(locks) and not local:
                self._leave_wal_mode(locks, timeout)
            if not uses_log(locks):
                with self._with_rollback_journal(locks, "PERSIST", timeout) as driver:
                    yield driver
                return
            try:
                writer = self._open_to_write(locks, timeout)
                yield writer.driver
                if writer.needs_checkpoint():
                    with suppress(BlockingIOError, sqlite3.Error):  # the write itself has worked
                        self._checkpoint(locks, writer, _CHECKPOINT_WAIT)
            finally:
                if not keep_open:
                    self._close_writer(locks, _CLOSE_WAIT)

    @contextmanager
    def writing_on_a_full_disk(self, *, local: bool, timeout: float) -> Iterator[Driver]:
        """Write with the journal in memory. That needs no room, but a crash meanwhile damages the file."""
        with self._exclusively(timeout) as locks:
            _use(locks, timeout, alone=True)
            self._close_writer(locks, 0)
            had_log = uses_log(locks)
            with self._with_rollback_journal(locks, "MEMORY", timeout) as driver:
                try:
                    yield driver
                finally:
                    with suppress(sqlite3.Error):  # with still no room, it stays in the other, safe mode
                        if had_log and local:
                            driver.execute("PRAGMA journal_mode = WAL").fetchall()

    def checkpoint(self, timeout: float) -> None:
        """Move what this process has written from the log into the file, unless others are in the way."""
        with suppress(BlockingIOError), self._exclusively(timeout) as locks:
            if self._writer:
                self._checkpoint(locks, self._open_to_write(locks, timeout), timeout)

    def close(self) -> None:
        with self._mutex:
            try:
                with suppress(OSError), closing(FileLocks(self._path, writable=True)) as locks:
                    self._close_writer(locks, _CLOSE_WAIT)
            finally:
                self.drop_writer()

    def drop_writer(self) -> None:
        """Close the connection that writes, and leave its log as it is."""
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def hold_for_fork(self) -> bool:
        """A connection must not cross a fork: the child would believe that it holds the parent's locks."""
        if held := self._mutex.acquire(timeout=1):
            self.drop_writer()
        return held

    def release_after_fork(self, *, in_child: bool) -> None:
        if in_child:
            _inherited.append(self._writer)  # closing it here could remove the parent's log
            self._mutex, self._writer = threading.RLock(), None
        else:
            self._mutex.release()

    @contextmanager
    def _exclusively(self, timeout: float) -> Iterator[FileLocks]:
        if self._path.exists() and not may_write(self._path):
            # SQLite would open it to read, and leave side files that its owner cannot write.
            raise PermissionError(errno.EACCES, "You may not write to it, or to its folder", str(self._path))
        with self._holding_mutex(timeout), closing(FileLocks(self._path, writable=True)) as locks:
            _take(locks, _WRITING, timeout, exclusive=True)
            _use(locks, timeout, alone=False)
            yield locks

    @contextmanager
    def _holding_mutex(self, timeout: float) -> Iterator[None]:
        if not self._mutex.acquire(timeout=timeout):
            raise BlockingIOError
        try:
            yield
        finally:
            self._mutex.release()

    def _open_to_read(self, locks: FileLocks, local: bool, may_change: bool, timeout: float) -> LogConnection:
        log = log_files(self._path)[0]
        bare = LogConnection(self._path, "ignore the log", timeout)  # it keeps the log from going meanwhile
        if not log.exists():
            return bare  # this makes no file, so it works on a full disk, and for anyone
        with closing(bare):
            mode: Mode = "write" if may_change else "read" if may_write(self._path) else "read as a guest"
            if local:
                with suppress(sqlite3.OperationalError):  # the index cannot be made
                    return LogConnection(self._path, mode, timeout)
            locks.release(_USING)
            _take(locks, _WRITING, timeout, exclusive=False)  # no writer knows of a private index
            _use(locks, timeout, alone=False)
            mode = "read the log privately" if log.stat().st_size else "ignore the log"
            return LogConnection(self._path, mode, timeout)

    def _open_to_write(self, locks: FileLocks, timeout: float) -> LogConnection:
        self._drop_stale_writer(timeout)
        if not (writer := self._writer or self._new_writer(timeout)).log_belongs():
            self._discard_foreign_log(locks, timeout)
            self._wait_until_settled(locks)
            writer = self._new_writer(timeout)
        writer.driver.execute(f"PRAGMA busy_timeout = {timeout * 1000:.0f}")
        writer.stamp()
        return writer

    def _new_writer(self, timeout: float) -> LogConnection:
        self._writer = writer = LogConnection(self._path, "write", timeout)
        writer.driver.execute("PRAGMA wal_autocheckpoint = 0")
        if writer.log_belongs():  # else the tables cannot be read
            _configure(writer.driver, "NORMAL")
        share_with_group(self._path)
        return writer

    def _drop_stale_writer(self, timeout: float) -> None:
        """SQLite would give a new connection in this process the index that the old one has open."""
        if (writer := self._writer) and not writer.is_current():
            with self._holding_mutex(timeout):
                if self._writer is writer:
                    self.drop_writer()

    def _close_writer(self, locks: FileLocks, wait: float) -> None:
        if writer := self._writer:
            try:
                with suppress(BlockingIOError):
                    _use(locks, wait, alone=True)
                    self._writer = None
                    writer.close(tidy=True)
            finally:
                self.drop_writer()

    def _checkpoint(self, locks: FileLocks, writer: LogConnection, wait: float) -> None:
        _use(locks, wait, alone=True)
        if writer.is_current() and writer.log_belongs():
            writer.checkpoint()
            writer.stamp()

    def _discard_foreign_log(self, locks: FileLocks, timeout: float) -> None:
        """Remove the log of a database that has been replaced."""
        _use(locks, timeout, alone=True)
        self.drop_writer()  # no transaction is under way
        with closing(LogConnection(self._path, "read", timeout)) as connection:
            belongs = connection.log_belongs()  # another process may have come first
        if not belongs:
            self._remove_log()
        _use(locks, timeout, alone=False)

    def _remove_log(self) -> None:
        self.drop_writer()
        for file in log_files(self._path):
            file.unlink(missing_ok=True)

    def _wait_until_settled(self, locks: FileLocks) -> None:
        before = locks.status()
        time.sleep(min(max(before.st_mtime + _SETTLED - time.time(), 0), _SETTLED))
        if locks.status().st_mtime_ns != before.st_mtime_ns:
            raise BlockingIOError

    def _create(self, locks: FileLocks, local: bool, timeout: float) -> None:
        """The journal mode is chosen here, once."""
        if log_files(self._path)[0].exists():
            self._wait_until_settled(locks)  # `cp` empties a file before it fills it
        _use(locks, timeout, alone=True)
        self._remove_log()
        with self._with_rollback_journal(locks, "DELETE", timeout) as driver:
            driver.execute("PRAGMA auto_vacuum = INCREMENTAL")
            if local:
                driver.execute("PRAGMA journal_mode = WAL").fetchall()
        _use(locks, timeout, alone=False)

    def _leave_wal_mode(self, locks: FileLocks, timeout: float) -> None:
        """Some shared mounts pass no locks on, so a log that was written lately counts as in use too."""
        with suppress(FileNotFoundError):
            if time.time() - log_files(self._path)[0].stat().st_mtime < _LOG_IN_USE_FOR:
                raise LogInUseError
        _use(locks, timeout, alone=True)
        with closing(LogConnection(self._path, "read the log privately", timeout)) as connection:
            belongs = connection.log_belongs()
        if not belongs:
            self._remove_log()
        with self._with_rollback_journal(locks, "DELETE", timeout):
            log_files(self._path)[1].unlink(missing_ok=True)

    @contextmanager
    def _with_rollback_journal(self, locks: FileLocks, journal: str, timeout: float) -> Iterator[Driver]:
        """A PERSIST journal stays in place: a file that comes and goes makes a copy of the folder fail."""
        _use(locks, timeout, alone=True)
        driver = connect(self._path, "write", timeout)
        try:
            if uses_log(locks):
                driver.execute("PRAGMA locking_mode = EXCLUSIVE")  # needs no index, and fails among others
            driver.execute(f"PRAGMA journal_mode = {journal}").fetchall()
            driver.execute("PRAGMA locking_mode = NORMAL").fetchall()
            _configure(driver, "FULL")
            yield driver
        finally:
            disconnect(driver)
            share_with_group(self._path)


def _configure(driver: Driver, synchronous: str) -> None:
    # Overwriting freed pages, as some builds do, would take as much room in the log as is being deleted.
    for setting in (f"synchronous = {synchronous}", "journal_size_limit = 8388608", "secure_delete = FAST"):
        driver.execute(f"PRAGMA {setting}").fetchall()


def _use(locks: FileLocks, timeout: float, *, alone: bool) -> None:
    if alone and locks.acquire(_USING, exclusive=True, wait=0):
        return
    locks.release(_USING)  # two that waited while sharing it would wait for each other
    _take(locks, _QUEUE, timeout, exclusive=alone)
    try:
        _take(locks, _USING, timeout, exclusive=alone)
    finally:
        locks.release(_QUEUE)


def _take(locks: FileLocks, which: Bytes, timeout: float, *, exclusive: bool) -> None:
    if not locks.acquire(which, exclusive=exclusive, wait=timeout):
        raise BlockingIOError


def sqlite_file(path: Path) -> SqliteFile:
    return _files.setdefault(path, SqliteFile(path))


def _before_fork() -> None:
    _held_for_fork.extend(file for file in list(_files.values()) if file.hold_for_fork())


def _after_fork_in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release_after_fork(in_child=False)


def _after_fork_in_child() -> None:
    _held_for_fork.clear()
    for file in list(_files.values()):
        file.release_after_fork(in_child=True)


_files: "weakref.WeakValueDictionary[Path, SqliteFile]" = weakref.WeakValueDictionary()
_held_for_fork: list[SqliteFile] = []
_inherited: list[LogConnection | None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
