"""Makes the SQLAlchemy engine for each back end."""

import os
import sqlite3
from pathlib import Path

from sqlalchemy import Engine, NullPool, QueuePool, StaticPool, create_engine

from ..errors import DatabaseError
from .location import Location


def make_engine(location: Location, *, read_only: bool, patience: float) -> Engine:
    """`patience` is how many seconds SQLite waits for another writer's lock."""
    path = location.path
    if path is None:
        return _server_engine(location)
    if read_only:
        # No pool: whether the file may be read as immutable has to be decided afresh each time.
        return create_engine("sqlite://", creator=lambda: _open_to_read(path, patience), poolclass=NullPool)
    synchronous = "FULL" if location.network_file_system else "NORMAL"

    def open_to_write() -> sqlite3.Connection:
        connection = _connect(f"{path.as_uri()}?mode=rw", patience)
        connection.execute(f"PRAGMA synchronous = {synchronous}")
        connection.execute("PRAGMA journal_size_limit = 8388608")
        return connection

    return create_engine("sqlite://", creator=open_to_write, poolclass=QueuePool, max_overflow=-1)


def memory_engine() -> Engine:
    """A private database that lasts as long as the engine."""
    return create_engine("sqlite://", creator=lambda: _connect(":memory:", 0), poolclass=StaticPool)


def may_write(path: Path) -> bool:
    """SQLite needs to write the folder too, for its log."""
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _connect(uri: str, patience: float) -> sqlite3.Connection:
    # With no isolation level the driver begins no transaction of its own, so DDL can be part of ours.
    return sqlite3.connect(uri, uri=True, timeout=patience, isolation_level=None, check_same_thread=False)


def _open_to_read(path: Path, patience: float) -> sqlite3.Connection:
    # To read a closed WAL database SQLite would create its -wal and -shm files. A read-only folder
    # refuses that, and elsewhere files owned by a reader could lock the database's owner out.
    closed = not any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-journal"))
    mode = "immutable=1" if closed and not may_write(path) else "mode=ro"
    return _connect(f"{path.as_uri()}?{mode}", patience)


def _server_engine(location: Location) -> Engine:
    defaults = {"connect_timeout": 5, "keepalives_idle": 30, "application_name": "gradwatch"}
    options = {key: value for key, value in defaults.items() if key not in location.url.query}
    try:
        return create_engine(location.url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
    except ImportError:
        raise DatabaseError(
            f"{location} needs a PostgreSQL driver. Install gradwatch with its `postgres` extra."
        ) from None
