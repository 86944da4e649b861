"""Transactions on one database, with the driver's errors put in the user's words."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from ...core.errors import DatabaseError, DatabaseNotFoundError, DatabaseUnavailableError
from ...core.log import warn
from .. import schema
from .location import Location, may_write
from .postgres import Server, is_lock_timeout
from .sqlite_file import LogInUseError, sqlite_file
from .upgrading import bring_up_to_date, stored_revision
from .wal import Driver, log_files

T = TypeVar("T")

_COPY_PAUSE = 0.2  # seconds; a file that changes within these is being copied over


class DatabaseLockedError(DatabaseUnavailableError):
    """Another writer holds the lock, which is normal for a short while."""


class DiskFullError(DatabaseUnavailableError):
    """There is no room for the write."""


class DamagedError(DatabaseError):
    """SQLite found a page that cannot be right."""


class Connector:
    """Checks the database's format when first used, and again after a failure or if its file has changed."""

    def __init__(
        self, location: Location, *, create: bool, read_only: bool, timeout: float, keep_open: bool = False
    ) -> None:
        """`timeout` is how many seconds to wait for a lock. With `keep_open`, `close` must be called."""
        self.location = location
        path = location.path
        self._creates = create and not read_only
        self.read_only = read_only or bool(not create and path and path.exists() and not may_write(path))
        self._timeout = timeout
        self._keep_open = keep_open
        self._checked: object = None  # the state of the file when its format was last checked
        self._left: object = None  # the state in which a migration of ours left it, even one that failed
        self._warned = False
        if path:
            self._file = sqlite_file(path)
        else:
            self._server = Server(location)

    def read(self, query: Callable[[Connection], T]) -> T:
        """Run `query` in `reading`, and again if the file was being copied over meanwhile."""
        deadline = time.monotonic() + self._timeout
        while True:
            before = self._state()
            try:
                with self.reading() as connection:
                    return query(connection)
            except Exception:  # half a file can fail in any way
                if before and before == self._state() and abs(time.time() - before[-1] / 1e9) < _COPY_PAUSE:
                    time.sleep(_COPY_PAUSE)
                if self._state() in (before, self._left) or time.monotonic() > deadline:
                    raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one moment of the database."""
        with self._translating():
            self._prepare()
            with self._reading() as connection:
                yield connection

    @contextmanager
    def writing(self, *, fold: bool = False) -> Iterator[Connection]:
        """A transaction that is committed if the block ends without an exception. A `fold` must be brief."""
        if self.read_only:
            raise DatabaseError(f"{self.location} is open read-only, so nothing in it can be changed.")
        with self._translating():
            self._prepare()
            with self._writing(fold=fold) as connection:
                yield connection

    @contextmanager
    def writing_on_a_full_disk(self) -> Iterator[Connection]:
        """For SQLite: a transaction that needs no room, and that a crash must not interrupt."""
        driver = self._file.writing_on_a_full_disk(local=self.location.is_local, timeout=self._timeout)
        with self._translating(), _transaction(driver, write=True) as connection:
            yield connection

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Use one connection for all the writes in the block."""
        before, self._keep_open = self._keep_open, True
        try:
            yield
        finally:
            self._keep_open = before
            if self.location.path and not before:
                self._file.close()

    def checkpoint(self) -> None:
        """While SQLite is kept open: move its log into the file, unless a reader is in the way."""
        if self.location.path:
            with self._translating():
                self._file.checkpoint(min(self._timeout, 1))

    def identity(self) -> object:
        """Differs once another SQLite file has been moved to the path."""
        return self._state()[:1]

    def close(self) -> None:
        """The next transaction opens another connection."""
        if self.location.path is None:
            self._server.close()
        elif self._keep_open:
            self._file.close()

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        if self.location.path is None:
            with self._server.reading() as connection:
                yield connection
            return
        driver = self._file.reading(
            local=self.location.is_local, read_only=self.read_only, timeout=self._timeout
        )
        with _transaction(driver, write=False) as connection:
            before = self._state()
            yield connection
            if before != (after := self._state()) and before[:1] == after[:1]:
                raise DatabaseUnavailableError(f"{self.location} was overwritten while it was being read.")

    def _writing(self, *, fold: bool = False) -> AbstractContextManager[Connection]:
        if self.location.path is None:
            return self._server.writing(self._timeout, fold=fold)
        if not (self.location.is_local or self._warned) and self._creates:
            self._warned = True
            warn(
                f"{self.location} is on a network file system ({self.location.file_system}), or one that "
                "is not known to be local. SQLite's WAL mode is unsafe there, so its slower rollback "
                "journal is used. For many writers, use PostgreSQL."
            )
        driver = self._file.writing(
            local=self.location.is_local, timeout=self._timeout, keep_open=self._keep_open
        )
        return _transaction(driver, write=True)

    def _state(self) -> tuple[int, ...]:
        """An SQLite file's inode, size and time. Empty for a server, or if there is no file."""
        with suppress(OSError):
            if self.location.path:
                status = self.location.path.stat()
                return status.st_ino, status.st_size, status.st_mtime_ns
        return ()

    def _prepare(self) -> None:
        path, state = self.location.path, self._state()
        if state == self._checked:
            return
        if path and not state and self._creates:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(0o644, exist_ok=False)
        found = None
        if not path or (state and state[1]):
            with self._reading() as connection:
                found = stored_revision(connection, self.location)
                if not path and (self._creates or found is None):
                    self._server.check_encoding(connection)
        if path and found is None and not self._creates:
            raise DatabaseNotFoundError(
                f"There is no database at {path}. Give its path with --db (or db=), or start a run."
            )
        if found != schema.REVISION:
            if self.read_only:
                what = f"has the older format {found}" if found else "is empty"
                raise DatabaseError(f"{self.location} {what}. Open it once with permission to write.")
            try:
                with self._writing() as connection:
                    bring_up_to_date(connection, self.location)
            finally:
                self._left = self._state() if found else None
            state = self._state()
        self._checked = state

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            raise self._in_users_words(error) from None
        except LogInUseError:
            raise DatabaseUnavailableError(
                f"{self.location} is in use on the machine that holds it, in a mode (WAL) that cannot be "
                "shared with this one. It can be written from here once the runs there have ended."
            ) from None
        except BlockingIOError:
            raise DatabaseLockedError(f"{self.location} is locked by another program.") from None
        except OSError as error:
            if not self._is_about_the_file(error):
                raise  # from the caller's own block, such as a log file that it reads
            self._checked = None
            raise DatabaseUnavailableError(f"{self.location} cannot be used: {error.strerror}.") from None

    def _is_about_the_file(self, error: OSError) -> bool:
        path = self.location.path
        return path is not None and Path(error.filename or "") in (path, *log_files(path), *path.parents)

    def _in_users_words(self, error: DBAPIError | sqlite3.Error) -> DatabaseError:
        cause = error.orig if isinstance(error, DBAPIError) else error
        code = getattr(cause, "sqlite_errorcode", 0)
        if is_lock_timeout(cause) or code & 0xFF in (
            sqlite3.SQLITE_BUSY,
            sqlite3.SQLITE_LOCKED,
            sqlite3.SQLITE_PROTOCOL,
        ):
            return DatabaseLockedError(f"{self.location} is locked by another program.")
        self._checked = None
        reason = self.location.hide_password(str(cause).strip().partition("\n")[0])
        if type(cause) is sqlite3.DatabaseError:
            return DamagedError(
                f"{self.location} is corrupt or no gradwatch database ({reason}), and was left "
                "untouched. Check the path, or restore it from a backup."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN):
            return DiskFullError(f"{self.location} cannot be written: its disk is full.")
        dropped = getattr(error, "connection_invalidated", False)
        if dropped or isinstance(error, OperationalError | InterfaceError | sqlite3.OperationalError):
            return DatabaseUnavailableError(f"{self.location} cannot be used: {reason}.")
        return DatabaseError(f"{self.location} refused a query: {reason}.")


class MemoryConnector:
    """A scratch database with the same tables, for one thread at a time."""

    read_only = False

    def __init__(self) -> None:
        self._driver = sqlite3.connect(
            ":memory:", isolation_level=None, check_same_thread=False, factory=Driver
        )
        self._mutex = threading.RLock()
        with self.writing() as connection:
            schema.metadata.create_all(connection)

    def read(self, query: Callable[[Connection], T]) -> T:
        with self.reading() as connection:
            return query(connection)

    @contextmanager
    def writing(self, *, fold: bool = False) -> Iterator[Connection]:
        with self._mutex, _transaction(nullcontext(self._driver), write=True) as connection:
            yield connection

    reading = writing


# One engine serves every SQLite connection, so that each statement is compiled once in a process.
_next = threading.local()
_sqlite = create_engine("sqlite://", creator=lambda: _next.driver, poolclass=NullPool)


@contextmanager
def _transaction(opening: AbstractContextManager[Driver], *, write: bool) -> Iterator[Connection]:
    with opening as driver:
        _next.driver = driver
        try:
            with _sqlite.connect() as connection:
                # A writer takes the lock at once: upgrading a read lock later fails instead of waiting.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                if write:  # a commit fails after a read that has stepped around damage
                    connection.commit()
        finally:
            _next.driver = None
            driver.rollback()  # after Ctrl-C, SQLAlchemy only closes the connection
