"""The one door to a database, for everything but the trackers' journals."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from ..errors import DatabaseUnavailableError
from . import catalog, series_queries
from .connection import Connector, MemoryConnector
from .copying import Outcome, copy_run
from .dump import Dumped, dump_run
from .journal.recovery import LeftOver, deliver, left_overs
from .location import Address, Location, locate
from .model import Attempt, NewRun, Record, RunInfo, Series
from .run_writer import RunWriter
from .series_queries import SeriesEntry, Span
from .tail_cache import TailCache


class Store:
    """Safe to share between threads. Each method is one transaction."""

    def __init__(
        self, db: Address | Location, *, create: bool = False, read_only: bool = False, patience: float = 30.0
    ) -> None:
        """`patience` is how many seconds a write waits for another writer."""
        self.location = db if isinstance(db, Location) else locate(db)
        self.connector = Connector(self.location, create=create, read_only=read_only, patience=patience)
        # Recovery happens on the way to a read, which should not hang on a locked database.
        self._recoverer = Connector(
            self.location, create=create, read_only=read_only, patience=min(patience, 3)
        )
        self._tails = TailCache()
        self._recovering = threading.Lock()
        self._delivered: dict[str, tuple[bool | None, object]] = {}
        self._overlays: dict[str, tuple[MemoryConnector, TailCache]] = {}

    def check(self) -> None:
        """Open the database now, so that a missing, foreign or newer one is an error here."""
        with self.connector.reading():
            pass

    def close(self) -> None:
        self.connector.close()
        self._recoverer.close()

    # Journals

    def recover(self) -> None:
        """Take in the journals of dead runs: into the database, or into memory if it cannot be written."""
        with self._recovering:
            abandoned = [j for j in left_overs(self.location.journal_folders) if j.is_abandoned()]
            for run_id in self._overlays.keys() - {journal.header.run.id for journal in abandoned}:
                del self._overlays[run_id]  # someone who may write has delivered it
            for journal in abandoned:
                if self._delivered.get(journal.header.token) != (journal.alive, journal.state):
                    self._take_in(journal)
                    self._delivered[journal.header.token] = (journal.alive, journal.state)

    def deliver_journals(self, folders: Sequence[Path] | None = None) -> list[NewRun]:
        """Fold every journal whose writer is not certainly at work, and return their runs."""
        delivered = {}
        for journal in left_overs(folders or self.location.journal_folders):
            if not journal.alive or journal.is_abandoned():
                deliver(self.connector, journal)
                delivered[journal.header.run.id] = journal.header.run
        return list(delivered.values())

    def _take_in(self, journal: LeftOver) -> None:
        run_id = journal.header.run.id
        if not self.connector.read_only and run_id not in self._overlays:
            with suppress(DatabaseUnavailableError):
                return deliver(self._recoverer, journal)
        if run_id not in self._overlays:
            overlay = MemoryConnector()
            with self.connector.reading() as source, overlay.writing() as target:
                if catalog.list_attempts(source, run_id):
                    copy_run(source, target, run_id)
            self._overlays[run_id] = (overlay, TailCache())
        return deliver(self._overlays[run_id][0], journal, delete=False)

    # Reading

    def runs(self, *, trashed: bool = False, **equal: str | None) -> list[RunInfo]:
        """The runs with the given `id`, `project`, `name` or `source`, oldest first."""
        with self.connector.reading() as connection:
            found = catalog.list_runs(connection, trashed=trashed, **equal)
        for run_id, (overlay, _) in list(self._overlays.items()):
            with overlay.reading() as connection:
                overlaid = catalog.list_runs(connection, trashed=trashed, **equal)
            found = sorted(
                [*(r for r in found if r.id != run_id), *overlaid], key=lambda r: (r.created, r.number, r.id)
            )
        return found

    def projects(self) -> list[str]:
        if self._overlays:
            return list(dict.fromkeys(run.project for run in sorted(self.runs(), key=lambda r: -r.updated)))
        with self.connector.reading() as connection:
            return catalog.list_projects(connection)

    def revision(self) -> tuple[float, ...]:
        with self.connector.reading() as connection:
            return (*catalog.revision(connection), len(self._delivered))

    def attempts(self, run_id: str) -> list[Attempt]:
        with self._reading(run_id)[0] as connection:
            return catalog.list_attempts(connection, run_id)

    def live_writer(self, run_id: str) -> Mapping[str, Any] | None:
        with self._reading(run_id)[0] as connection:
            return catalog.live_writer(connection, run_id)

    def facts(self, run_id: str) -> dict[str, Any]:
        with self._reading(run_id)[0] as connection:
            return catalog.read_facts(connection, run_id)

    def meta(self, run_id: str) -> dict[str, dict[str, Any]]:
        with self._reading(run_id)[0] as connection:
            return series_queries.list_meta(connection, run_id)

    def list_series(
        self, run_ids: Sequence[str], names: Sequence[str] | None = None, *, diagnostics: bool = True
    ) -> dict[str, dict[str, SeriesEntry]]:
        with self.connector.reading() as connection:
            found = series_queries.list_series(connection, self._tails, run_ids, names, diagnostics)
        for run_id, (overlay, tails) in list(self._overlays.items()):
            if run_id in found:
                with overlay.reading() as connection:
                    found |= series_queries.list_series(connection, tails, [run_id], names, diagnostics)
        return found

    def series(
        self,
        run_id: str,
        name: str,
        *,
        superseded: bool = False,
        max_points: int | None = None,
        steps: Span = (None, None),
    ) -> Series | None:
        transaction, tails = self._reading(run_id)
        with transaction as connection:
            return series_queries.read_series(
                connection, tails, run_id, name, superseded=superseded, max_points=max_points, steps=steps
            )

    def records(
        self,
        run_id: str,
        kind: str,
        name: str | None = None,
        *,
        superseded: bool = False,
        steps: Span = (None, None),
        blobs: bool = True,
        last: int | None = None,
    ) -> list[Record]:
        with self._reading(run_id)[0] as connection:
            return series_queries.read_records(
                connection, run_id, kind, name, superseded=superseded, steps=steps, blobs=blobs, last=last
            )

    def record_steps(self, run_id: str, kind: str) -> dict[str, list[int]]:
        with self._reading(run_id)[0] as connection:
            return series_queries.list_records(connection, run_id, kind)

    def dump(self, run_id: str) -> Iterator[Dumped]:
        with self._reading(run_id)[0] as connection:
            yield from dump_run(connection, run_id)

    def cached(self, name: str, run_ids: Sequence[str]) -> dict[str, tuple[int, Any]]:
        """What `cache` stored for these runs: the revision that it was worked out from, and the value."""
        with self.connector.reading() as connection:
            return catalog.read_cache(connection, run_ids, name)

    def _reading(self, run_id: str) -> tuple[AbstractContextManager[Connection], TailCache]:
        connector, tails = self._overlays.get(run_id) or (self.connector, self._tails)
        return connector.reading(), tails

    # Writing

    @contextmanager
    def writing(self, run: NewRun) -> Iterator[RunWriter]:
        """Append to a run, creating it if need be. An exception leaves the database as it was."""
        with self.connector.writing() as connection:
            writer = RunWriter(connection, run)
            yield writer
            writer.close()

    def cache(self, name: str, entries: Mapping[str, tuple[int, Any]]) -> None:
        """Keep derived JSON values, by run id with the run's revision, if the database can take them now."""
        stored = {run_id: entry for run_id, entry in entries.items() if run_id not in self._overlays}
        if stored and not self.connector.read_only:
            with suppress(DatabaseUnavailableError), self._recoverer.writing() as connection:
                catalog.write_cache(connection, name, stored)

    def edit(self, run_ids: Sequence[str], **values: Any) -> int:
        with self.connector.writing() as connection:
            return catalog.edit_runs(connection, run_ids, **values)

    def delete(self, run_ids: Sequence[str]) -> None:
        """Remove runs for good, and give their space back."""
        with self.connector.writing() as connection:
            catalog.delete_runs(connection, run_ids)
        # A journal that is kept in case its writer comes back would make the run again at the next reading.
        gone = set(run_ids)
        for journal in left_overs(self.location.journal_folders):
            if journal.header.run.id in gone and journal.is_abandoned():
                journal.files.delete()
        self.connector.give_space_back()

    def empty_trash(self, older_than: float) -> None:
        with self.connector.reading() as connection:
            due = catalog.trashed_before(connection, time.time() - older_than)
        if due:
            self.delete(due)

    def copy_from(self, source: "Store", run_id: str) -> Outcome:
        with source._reading(run_id)[0] as reading, self.connector.writing() as writing:
            return copy_run(reading, writing, run_id)
