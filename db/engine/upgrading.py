"""Recognises a database's format, creates the tables and migrates older formats."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import (
    Column,
    Connection,
    MetaData,
    PrimaryKeyConstraint,
    String,
    Table,
    func,
    inspect,
    select,
)

from ...core.errors import DatabaseError
from .. import schema
from .location import Location

MIGRATIONS = Path(__file__).parent.parent / "migrations"
_ADVISORY_LOCK = 0x67726164

_version = Table(
    schema.VERSION_TABLE,
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name=f"{schema.VERSION_TABLE}_pkc"),
)


def stored_revision(connection: Connection, location: Location) -> str | None:
    """Return the database's format, or None if it is empty. Refuse one that is foreign or newer."""
    tables = inspect(connection).get_table_names()
    if not tables:
        return None
    found = connection.scalar(select(_version.c.version_num)) if _version.name in tables else None
    if found is None:
        raise DatabaseError(
            f"{location} is another program's database (it has the table {tables[0]!r}), and was left "
            "untouched. Give gradwatch a database of its own."
        )
    if not (found.isdigit() and int(found) <= int(schema.REVISION)):
        raise DatabaseError(
            f"{location} was written by a newer gradwatch (format {found}; this one reads up to "
            f"{schema.REVISION}), and was left untouched. Upgrade gradwatch."
        )
    return str(found)


def bring_up_to_date(connection: Connection, location: Location) -> None:
    """Create or migrate the tables. The caller's write transaction makes this atomic."""
    if location.path is None:
        connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    found = stored_revision(connection, location)  # again: another process may have come first
    if found is None:
        # Importing Alembic would double the time that `start` takes. A test keeps both ways equal.
        schema.metadata.create_all(connection, checkfirst=False)
        _version.create(connection)
        connection.execute(_version.insert().values(version_num=schema.REVISION))
    elif found != schema.REVISION:
        if location.path:
            _back_up(location.path, found)
        migrate(connection)


def migrate(connection: Connection) -> None:
    """Run every migration that the database has not had."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": schema.VERSION_TABLE})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


def _back_up(path: Path, revision: str) -> None:
    backup = path.with_name(f"{path.name}.format-{revision}.backup")
    partial = backup.with_name(f"{backup.name}.partial")
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(partial)) as target:
        source.backup(target)
    partial.replace(backup)
