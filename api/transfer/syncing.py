"""Brings runs into a database from left-over journals, or from another database."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import DatabaseError
from ...db.engine.location import Address, locate
from ...db.store import Store


@dataclass(frozen=True)
class Synced:
    """What became of one run: delivered, copied, updated, unchanged, or diverged and so left alone."""

    id: str
    project: str
    name: str
    outcome: str


def sync(source: Address = None, *, db: Address = None) -> list[Synced]:
    """Deliver `db`'s left-over journals, those in the folder `source`, or the runs of the database `source`.

    Doing it again adds only what is new. Names, tags and notes edited in `db` are kept.
    """
    if source is None:
        location = locate(db)
        has_journals = any(any(folder.glob("*.journal")) for folder in location.journal_folders)
        return _deliver(Store(location, create=has_journals, keep_open=True), None)
    if "://" not in os.fspath(source) and Path(source).is_dir():
        if not any(Path(source).glob("*.journal")):
            raise DatabaseError(
                f"{source} holds no journals. Give a database, or a folder of .journal files."
            )
        return _deliver(Store(db, create=True, keep_open=True), [Path(source)])
    return _copy(Store(source, read_only=True), Store(db, create=True, keep_open=True))


def _deliver(target: Store, folders: list[Path] | None) -> list[Synced]:
    with closing(target):
        target.check()
        delivered = target.deliver_journals(
            folders, delete=not any(_serves_another(f, target) for f in folders or ())
        )
        return [Synced(run.id, run.project, run.name, "delivered") for run in delivered]


def _serves_another(folder: Path, target: Store) -> bool:
    """Whether these are the journals of a database beside them, which has yet to get them too."""
    folder = folder.resolve()
    database = folder.with_name(folder.name.removesuffix("-journals") or folder.name)
    return database.is_file() and database != target.location.path


def _copy(source: Store, target: Store) -> list[Synced]:
    if source.location == target.location:
        raise DatabaseError(
            f"{source.location} is both the source and the target. Name the target with --db."
        )
    with closing(source), closing(target):
        source.check()
        source.recover()
        return [
            Synced(run.id, run.project, run.name, target.copy_from(source, run.id)) for run in source.runs()
        ]
