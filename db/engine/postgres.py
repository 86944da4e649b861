"""Transactions on a PostgreSQL server, directly or through a pooler such as PgBouncer."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, text
from sqlalchemy.exc import DBAPIError

from ...core.descriptors import reserve_standard_streams
from ...core.errors import DatabaseError
from .location import Location

# A fold takes milliseconds. If its node dies inside one, the server hears no end of the connection, and
# would keep the run locked for hours.
_FOLD_SECONDS = 15
_FOLD_NAME = "gradwatch fold"
# The server's timeout for idle transactions does not run while it waits for the rest of a statement.
_END_DEAD_FOLDS = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = :name "
    "AND datname = current_database() AND wait_event_type = 'Client' "
    "AND now() - state_change > make_interval(secs => :seconds)"
)


class Server:
    def __init__(self, location: Location) -> None:
        self._location = location
        defaults: dict[str, Any] = {
            "connect_timeout": 5,
            "keepalives_idle": 30,
            "application_name": "gradwatch",
        }
        options = {key: value for key, value in defaults.items() if key not in location.url.query}
        options["client_encoding"] = "utf8"
        if location.url.get_driver_name() == "psycopg":
            options["prepare_threshold"] = None  # a pooler may give each transaction another connection
        try:
            self._engine = create_engine(
                location.url, connect_args=options, pool_pre_ping=True, hide_parameters=True
            )
        except ImportError:
            raise DatabaseError(
                f"{location} needs a PostgreSQL driver. Install gradwatch with its `postgres` extra."
            ) from None
        _engines.add(self._engine)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._transaction() as connection:
            yield connection.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def writing(self, timeout: float, *, fold: bool) -> Iterator[Connection]:
        try:
            with self._transaction() as connection:
                wait = f"SET LOCAL lock_timeout = {max(timeout, 2) * 1000:.0f}"
                as_a_fold = (
                    f"; SET LOCAL idle_in_transaction_session_timeout = '{_FOLD_SECONDS}s'"
                    f"; SET LOCAL application_name = '{_FOLD_NAME}'"
                )
                connection.exec_driver_sql(wait + as_a_fold * fold)
                yield connection
        except DBAPIError as error:
            if is_lock_timeout(error.orig):
                with suppress(DBAPIError), self._transaction() as connection:
                    connection.execute(_END_DEAD_FOLDS, {"name": _FOLD_NAME, "seconds": _FOLD_SECONDS})
            raise

    def check_encoding(self, connection: Connection) -> None:
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise DatabaseError(
                f"{self._location} has the encoding {encoding}, which cannot hold every name. Make a "
                "database with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0."
            )

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        reserve_standard_streams()
        with self._engine.connect() as connection:
            yield connection
            connection.commit()


def is_lock_timeout(error: BaseException | None) -> bool:
    return getattr(error, "sqlstate", None) == "55P03"


def _after_fork_in_child() -> None:
    """The child must not speak on its parent's sockets."""
    for engine in list(_engines):
        engine.dispose(close=False)


_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
