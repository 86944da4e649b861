"""Where a database and its journals are."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ..errors import DatabaseError

Address = str | os.PathLike[str] | None

_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs|cifs|smb|afs|afp|webdav|lustre|gpfs|beegfs|ceph|panfs|wekafs|9p|drvfs|virtiofs"
    r"|fuse\.(sshfs|glusterfs|gcsfuse|s3fs|rclone|juicefs|ceph|drive|blobfuse|mountpoint)"
)
_SECRET_OPTIONS = ("password", "sslpassword")


@dataclass(frozen=True)
class Location:
    """An SQLite file (`path`) or a PostgreSQL server. `str()` of it never shows a password."""

    url: URL
    path: Path | None

    def __str__(self) -> str:
        if self.path:
            return str(self.path)
        shown = self.url.set(drivername="postgresql").difference_update_query(_SECRET_OPTIONS)
        return shown.render_as_string(hide_password=True)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def hide_password(self, text: str) -> str:
        """Remove this database's passwords from a driver's message."""
        for secret in (self.url.password, *(self.url.query.get(key) for key in _SECRET_OPTIONS)):
            if isinstance(secret, str) and secret:
                text = text.replace(secret, "***")
        return text

    @cached_property
    def network_file_system(self) -> str | None:
        """The kind of network file system that holds the file, if it is on one."""
        if self.path is None:
            return None
        if self.path.drive.startswith("\\\\"):
            return "smb"
        mounts = [m for m in psutil.disk_partitions(all=True) if self.path.is_relative_to(m.mountpoint)]
        # Of two mounts on one point the later is on top, and `max` takes the first that it meets.
        nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
        return str(nearest.fstype) if nearest and _NETWORK_FILE_SYSTEMS.match(nearest.fstype) else None

    @cached_property
    def journal_folders(self) -> tuple[Path, ...]:
        """The folders that may hold this database's journals, the preferred one first."""
        identity = self.path or f"{self.url.host}:{self.url.port or 5432}/{self.url.database}"
        options = sorted(self.url.difference_update_query(_SECRET_OPTIONS).query.items())
        local = _state_folder() / hashlib.sha256(os.fsencode(f"{identity}{options}")).hexdigest()[:16]
        if self.path is None:
            return (local,)
        beside = self.path.with_name(f"{self.path.name}-journals")
        return (local, beside) if self.network_file_system else (beside, local)


def locate(db: Address) -> Location:
    """Resolve a `db` argument: a path or a URL, else `$GRADWATCH_DB`, else `./gradwatch.db`."""
    if db is not None and not isinstance(db, str | os.PathLike):
        raise TypeError(f"db must be a path or a URL, but got {type(db).__name__}.")
    address = os.fspath(db or os.environ.get("GRADWATCH_DB") or "gradwatch.db")
    if "://" not in address:
        return _locate_file(address)
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise DatabaseError(
            "The database URL cannot be read. Write it as postgresql://user:password@host:port/name."
        ) from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        return _locate_file(url.database or ":memory:")
    if backend not in ("postgresql", "postgres"):
        raise DatabaseError(f"{backend}:// is not supported. Give a file's path or a postgresql:// URL.")
    if url.host and "@" in url.host:
        raise DatabaseError("The database URL has an @ in its password. Write that as %40.")
    return Location(url if "+" in url.drivername else url.set(drivername="postgresql+psycopg"), None)


def _locate_file(address: str) -> Location:
    if address == ":memory:":
        raise DatabaseError("An in-memory database would lose the run. Give a file, or use enabled=False.")
    path = Path(address).expanduser().resolve()
    if path.is_dir():
        raise DatabaseError(f"{path} is a folder. Give a database file, such as {path / 'gradwatch.db'}.")
    return Location(URL.create("sqlite", database=str(path)), path)


def _state_folder() -> Path:
    if chosen := os.environ.get("GRADWATCH_JOURNAL"):
        return Path(chosen).expanduser().resolve()
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA")
    # Unlike Path.expanduser, this does not raise for a user with no home, as in many containers.
    home = os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(state or home).absolute() / "gradwatch" / "journals"
