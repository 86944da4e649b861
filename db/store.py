"""All reads and writes of a database, apart from a live run's folds."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection

from ..core.errors import DatabaseUnavailableError
from .engine.connection import Connector, MemoryConnector
from .engine.location import Address, Location, locate
from .journal.recovery import LeftOverJournal, deliver, left_overs
from .model import Attempt, NewRun, Record, RunInfo, Series
from .runs import catalog
from .runs import records as record_queries
from .runs.copying import Outcome, copy_run
from .runs.deleting import delete_runs
from .runs.dump import Dumped, dump_run
from .runs.merging import sync_run
from .runs.writer import RunWriter
from .series import queries as series_queries
from .series.queries import SeriesEntry, Span
from .series.tail_cache import TailCache

T = TypeVar("T")


class Store:
    """Safe to share between threads.

    Each read sees one moment of the database. It includes dead runs' journals once `recover` has been called,
    even if the database cannot be written. A damaged value is left out with a warning. A database that
    cannot be used raises `DatabaseError`.
    """

    def __init__(
        self,
        db: Address | Location,
        *,
        create: bool = False,
        read_only: bool = False,
        timeout: float = 30.0,
        keep_open: bool = False,
    ) -> None:
        """`timeout` is the seconds to wait for a lock. `keep_open` is for many writes, and needs `close`."""
        self.location = db if isinstance(db, Location) else locate(db)
        connect = partial(Connector, self.location, create=create, read_only=read_only, keep_open=keep_open)
        self.connector = connect(timeout=timeout)
        # Recovery happens on the way to a read, which should not hang on a locked database.
        self._recoverer = connect(timeout=min(timeout, 3))
        self._tails = TailCache()
        self._file = self.connector.identity()
        self._recovering = threading.Lock()
        self._delivered: dict[str, tuple[bool | None, object]] = {}
        self._overlays: dict[str, tuple[MemoryConnector, TailCache]] = {}

    def check(self) -> None:
        """Open the database now, so that a missing, foreign or newer one is an error here."""
        self.connector.read(lambda connection: None)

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
            if self._file != (file := self.connector.identity()):
                self._file = file  # another has taken its place, and may lack what was delivered
                self._delivered.clear()
                self._overlays.clear()
            for journal in abandoned:
                if self._delivered.get(journal.header.token) != (journal.alive, journal.state):
                    self._take_in(journal)
                    self._delivered[journal.header.token] = (journal.alive, journal.state)

    def deliver_journals(self, folders: Sequence[Path] | None = None, *, delete: bool = True) -> list[NewRun]:
        """Fold every journal whose writer is not certainly at work, and return their runs."""
        delivered = {}
        for journal in left_overs(folders or self.location.journal_folders):
            if not journal.alive or journal.is_abandoned():
                deliver(self.connector, journal, delete=delete)
                delivered[journal.header.run.id] = journal.header.run
        return list(delivered.values())

    def deliver(self, journal: LeftOverJournal) -> None:
        """Fold one journal, unless it is as it was the last time."""
        if self._delivered.get(journal.header.token) != (journal.alive, journal.state):
            deliver(self.connector, journal)
            self._delivered[journal.header.token] = (journal.alive, journal.state)

    def _take_in(self, journal: LeftOverJournal) -> None:
        run_id = journal.header.run.id
        if not self.connector.read_only and run_id not in self._overlays:
            with suppress(DatabaseUnavailableError), self._recoverer.kept_open():
                return deliver(self._recoverer, journal)
        if run_id not in self._overlays:
            overlay = MemoryConnector()
            with self.connector.reading() as source, overlay.writing() as target:
                if catalog.has_run(source, run_id):
                    copy_run(source, target, run_id)
            self._overlays[run_id] = (overlay, TailCache())
        return deliver(self._overlays[run_id][0], journal, delete=False)

    # Reading

    def runs(self, *, trashed: bool = False, **equal: str | None) -> list[RunInfo]:
        """The runs with the given `id`, `project`, `name` or `source`, oldest first."""

        def query(connection: Connection) -> list[RunInfo]:
            return catalog.list_runs(connection, trashed=trashed, **equal)

        found = self.connector.read(query)
        for run_id, (overlay, _) in list(self._overlays.items()):
            overlaid = overlay.read(query)
            found = sorted(
                [*(r for r in found if r.id != run_id), *overlaid], key=lambda r: (r.created, r.number, r.id)
            )
        return found

    def projects(self) -> list[str]:
        """The one with the latest activity comes first."""
        return list(dict.fromkeys(run.project for run in sorted(self.runs(), key=lambda run: -run.updated)))

    def started_as(self, project: str, name: str) -> list[RunInfo]:
        """The runs that have that name, or had it before they were renamed, oldest first."""
        renamed = self.connector.read(partial(catalog.renamed_from, project=project, name=name))
        found = [*self.runs(project=project, name=name), *(run for i in renamed for run in self.runs(id=i))]
        return sorted(found, key=lambda run: (run.created, run.number))

    def revision(self) -> tuple[float, ...]:
        """A cheap value that differs after any change to any run."""
        return (*self.connector.read(catalog.revision), len(self._delivered))

    def attempts(self, run_id: str) -> list[Attempt]:
        """Oldest first. Empty if there is no such run."""
        return self._read(run_id, catalog.list_attempts)

    def environments(self, run_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """The latest attempt's environment of each run that exists, by id."""
        return self._read_many(
            run_ids, lambda connection, _, ids: catalog.latest_environments(connection, ids)
        )

    def live_writer(self, run_id: str) -> Mapping[str, Any] | None:
        """The process that is certainly still writing the run, if there is one."""
        return self._read(run_id, catalog.live_writer)

    def facts(self, run_id: str) -> dict[str, Any]:
        """The run's facts by name. Empty if there is no such run."""
        return self._read(run_id, catalog.read_facts)

    def meta(self, run_id: str) -> dict[str, dict[str, Any]]:
        """Each series that has points, with its meta. No point is read."""
        return self._read(run_id, series_queries.list_meta)

    def list_series(
        self, run_ids: Sequence[str], names: Sequence[str] | None = None, *, diagnostics: bool = True
    ) -> dict[str, dict[str, SeriesEntry]]:
        """For each id, its series by name, with summaries. No chunk is read.

        `names` limits the series. Without `diagnostics`, those that gradwatch makes itself are left out.
        """
        query = partial(series_queries.list_series, names=names, diagnostics=diagnostics)
        return self._read_many(run_ids, query)

    def series(
        self,
        run_id: str,
        name: str,
        *,
        superseded: bool = False,
        max_points: int | None = None,
        steps: Span = (None, None),
    ) -> Series | None:
        """Real points, ordered by step and then as logged. None if the run has no such series.

        With `max_points`, the result and the memory used are bounded, and the ends, the extremes and the
        non-finite values are kept. `steps` is an inclusive range, in which None leaves an end open.
        """
        connector, tails = self._source(run_id)
        return connector.read(
            lambda connection: series_queries.read_series(
                connection, tails, run_id, name, superseded=superseded, max_points=max_points, steps=steps
            )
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
        """Records of a kind, ordered by step. `last` bounds the result to so many from the end."""
        options: dict[str, Any] = {"superseded": superseded, "steps": steps, "blobs": blobs, "last": last}
        return self._read(run_id, partial(record_queries.read_records, kind=kind, name=name, **options))

    def record_steps(self, run_id: str, kind: str) -> dict[str, list[int]]:
        """The steps of each name's current records. No record is read."""
        return self._read(run_id, partial(record_queries.list_records, kind=kind))

    def latest_records(self, run_id: str, kind: str, *, names: int, last: int | None) -> list[Record]:
        """The `last` current records of each of a kind's first `names` names, by step and without blobs."""
        return self._read(run_id, partial(record_queries.read_latest, kind=kind, names=names, last=last))

    def dump(self, run_id: str) -> Iterator[Dumped]:
        """All the run's points and records, superseded ones too, a few at a time in one transaction."""
        with self._source(run_id)[0].reading() as connection:
            yield from dump_run(connection, run_id)

    def _read(self, run_id: str, query: Callable[[Connection, str], T]) -> T:
        return self._source(run_id)[0].read(lambda connection: query(connection, run_id))

    def _read_many(
        self, run_ids: Sequence[str], query: Callable[[Connection, TailCache, Sequence[str]], dict[str, T]]
    ) -> dict[str, T]:
        found = self.connector.read(lambda connection: query(connection, self._tails, run_ids))
        for run_id in self._overlays.keys() & set(run_ids):
            found |= self._read(
                run_id, lambda connection, one: query(connection, self._source(one)[1], [one])
            )
        return found

    def _source(self, run_id: str) -> tuple[Connector | MemoryConnector, TailCache]:
        return self._overlays.get(run_id) or (self.connector, self._tails)

    # Writing

    @contextmanager
    def writing(self, run: NewRun) -> Iterator[RunWriter]:
        """Append to a run, creating it if need be. An exception leaves the database as it was."""
        with self.connector.writing() as connection:
            writer = RunWriter(connection, run)
            yield writer
            writer.close()

    def edit(self, run_ids: Sequence[str], **values: Any) -> int:
        """Set columns of these runs, and return how many of them exist."""
        with self.connector.writing() as connection:
            return catalog.edit_runs(connection, run_ids, **values)

    def delete(self, run_ids: Sequence[str]) -> None:
        """Remove runs for good, and give their space back."""
        delete_runs(self.connector, run_ids)
        # A journal that is kept in case its writer comes back would make the run again at the next reading.
        gone = set(run_ids)
        for journal in left_overs(self.location.journal_folders):
            if journal.header.run.id in gone and journal.is_abandoned():
                journal.files.delete()

    def empty_trash(self, older_than: float) -> None:
        """Delete the runs that have been in the trash for more than so many seconds."""
        if due := self.connector.read(partial(catalog.trashed_before, moment=time.time() - older_than)):
            self.delete(due)

    def copy_from(self, source: "Store", run_id: str) -> Outcome:
        """Bring this database's copy of a run up to date with that of `source`."""
        with source._source(run_id)[0].reading() as reading, self.connector.writing() as writing:
            return sync_run(reading, writing, run_id)
