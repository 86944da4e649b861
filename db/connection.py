"""Transactions on one database, with the driver's errors put in the user's words."""

import logging
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from ..errors import DatabaseError, DatabaseNotFoundError, DatabaseUnavailableError
from . import schema
from .engines import make_engine, may_write, memory_engine
from .location import Location
from .upgrading import bring_up_to_date, stored_revision

_log = logging.getLogger("gradwatch")


class DatabaseLockedError(DatabaseUnavailableError):
    """Another writer holds the lock, which is normal for a short while."""


class Connector:
    """Opens the database when first used, and again after a failure or if its file was replaced."""

    def __init__(self, location: Location, *, create: bool, read_only: bool, patience: float) -> None:
        self.location = location
        path = location.path
        self._must_write = create and not read_only
        self.read_only = read_only or bool(not create and path and path.exists() and not may_write(path))
        self._patience = patience
        self._engine = make_engine(location, read_only=self.read_only, patience=patience)
        self._gate = threading.RLock()
        self._ready = False
        self._inodes: dict[Path, int | None] = {}
        _connectors.add(self)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one moment of the database."""
        with self._translating():
            self._prepare()
            with _transaction(self._engine, write=False) as connection:
                yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is committed if the block ends without an exception."""
        if self.read_only:
            raise DatabaseError(f"{self.location} is open read-only, so nothing in it can be changed.")
        with self._translating(), self._gate:
            self._prepare()
            with _transaction(self._engine, write=True) as connection:
                if self.location.path is None:
                    connection.exec_driver_sql(
                        f"SET LOCAL lock_timeout = {max(self._patience, 2) * 1000:.0f}"
                    )
                yield connection

    def give_space_back(self) -> None:
        """Shrink an SQLite file by its free pages. PostgreSQL's autovacuum sees to its own."""
        if self.location.path:
            with self._translating(), self._gate, self._engine.connect() as connection:
                # Only a script runs the first pragma to its end; `execute` would free one page.
                driver = connection.connection.driver_connection
                assert driver is not None
                driver.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE);")

    def close(self) -> None:
        """Close the idle connections. The next transaction opens another."""
        self._engine.dispose()

    def _prepare(self) -> None:
        path = self.location.path
        if self._ready and (path is None or _inode(path) == self._inodes[path]):
            return
        with self._gate:
            if path:
                self._prepare_file(path)
            with _transaction(self._engine, write=False) as connection:
                found = stored_revision(connection, self.location)
            if found != schema.REVISION and self.read_only:
                state = f"has the older format {found}" if found else "is empty"
                raise DatabaseError(f"{self.location} {state}. Open it once with permission to write.")
            if path and not self.read_only:
                self._choose_log_mode(new=found is None)
            if found != schema.REVISION:
                with _transaction(self._engine, write=True) as connection:
                    bring_up_to_date(connection, self.location)
            if path:
                self._inodes = {
                    file: _inode(file) for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm"))
                }
            self._ready = True

    def _prepare_file(self, path: Path) -> None:
        if path.exists():
            if self._inodes.get(path) != _inode(path):
                self._engine.dispose()
            return
        if not self._must_write:
            raise DatabaseNotFoundError(
                f"There is no database at {path}. Give its path with --db (or db=), or start a run."
            )
        for file, inode in self._inodes.items():
            # The log of a deleted database must not be taken for the new one's.
            if inode is not None and _inode(file) == inode:
                file.unlink(missing_ok=True)
        self._engine.dispose()
        path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite makes the file: closing a descriptor of our own would drop this process's locks on it.
        sqlite3.connect(path).close()

    def _choose_log_mode(self, *, new: bool) -> None:
        network = self.location.network_file_system
        deadline = time.monotonic() + self._patience
        while True:
            try:
                with self._engine.connect() as connection:
                    if new:
                        connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                    connection.exec_driver_sql(f"PRAGMA journal_mode = {'DELETE' if network else 'WAL'}")
                break
            except OperationalError as error:
                # A change of mode does not wait for the lock as other statements do.
                if not _is_locked(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
        if network and not self._inodes:
            _log.warning(
                "gradwatch: %s is on a network file system (%s), where SQLite's WAL mode is unsafe. "
                "Using its slower rollback journal. For many writers, use PostgreSQL.",
                self.location,
                network,
            )

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if _is_locked(cause):
                raise DatabaseLockedError(f"{self.location} is locked by another program.") from None
            self._ready = False
            reason = self.location.hide_password(str(cause).strip().partition("\n")[0])
            if type(cause) is sqlite3.DatabaseError:
                raise DatabaseError(
                    f"{self.location} is corrupt or no gradwatch database ({reason}), and was left "
                    "untouched. Check the path, or restore it from a backup."
                ) from None
            if isinstance(error, OperationalError | InterfaceError | sqlite3.OperationalError):
                raise DatabaseUnavailableError(f"{self.location} cannot be used: {reason}.") from None
            raise DatabaseError(f"{self.location} refused a query: {reason}.") from None
        except OSError as error:
            if self._ready:
                raise  # from the caller's own block, such as a log file that it reads
            raise DatabaseUnavailableError(f"{self.location} cannot be used: {error}.") from None


class MemoryConnector:
    """A scratch database with the same tables, for one thread at a time."""

    read_only = False

    def __init__(self) -> None:
        self._engine = memory_engine()
        self._gate = threading.RLock()
        with self.writing() as connection:
            schema.metadata.create_all(connection)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._gate, _transaction(self._engine, write=True) as connection:
            yield connection

    reading = writing


@contextmanager
def _transaction(engine: Engine, *, write: bool) -> Iterator[Connection]:
    with engine.connect() as connection:
        if engine.name == "sqlite":
            # A writer takes the lock at once: upgrading a read lock later fails instead of waiting.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        elif not write:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection
        connection.commit()


def _is_locked(error: BaseException | None) -> bool:
    if getattr(error, "sqlstate", None) == "55P03":  # PostgreSQL's lock_not_available
        return True
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


# A connection must not cross a fork: the child would believe that it holds the parent's SQLite locks,
# and would share its sockets. So SQLite's are closed first, and a server's are forgotten in the child.
_connectors: "weakref.WeakSet[Connector]" = weakref.WeakSet()
_held_for_fork: list[Connector] = []


def _before_fork() -> None:
    for connector in list(_connectors):
        if connector.location.path and connector._gate.acquire(timeout=1):
            _held_for_fork.append(connector)
            connector.close()


def _after_fork_in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._gate.release()


def _after_fork_in_child() -> None:
    _held_for_fork.clear()
    for connector in list(_connectors):
        connector._gate = threading.RLock()
        connector._engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
