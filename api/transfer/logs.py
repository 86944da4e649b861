"""Imports logs and exports runs, as `gradwatch import`, `gradwatch export` and `--logdir` do."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ...core.errors import GradwatchError
from ...core.limits import check_name
from ...core.log import warn
from ...db.engine.location import Address
from ...db.store import Store
from ...formats.export import csv_file
from ...formats.export.exporters import EXPORTERS
from ...formats.export.output import runs_in
from ...formats.export.snapshot import Snapshot, take_snapshot
from ...formats.importer.importer import Importer, check_paths
from ...formats.importer.report import ImportedRun, ImportNote, ImportReport
from ...formats.text.model import Options
from ..runs.run_view import RunView, by_store

__all__ = [
    "EXPORT_FORMATS", "ImportNote", "ImportReport", "ImportedRun", "LogFollower", "export_runs",
    "import_logs", "points_csv",
]  # fmt: skip

EXPORT_FORMATS = tuple(EXPORTERS)
_POLL_SECONDS = 1.0
_PAUSE_PER_SECOND_WORKED = 4  # a folder too large to walk in a moment is walked less often


PathLike = str | os.PathLike[str]


def import_logs(
    *paths: PathLike,
    project: str | None = None,
    db: Address = None,
    step: str | None = None,
    decimal: Literal[".", ","] | None = None,
    align: bool = False,
    dates: Literal["dmy", "mdy"] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> ImportReport:
    """Read event files, text logs, other trackers' runs and exports, adding only what is new.

    Args:
        paths: Files, or folders to search.
        project: Where new runs go. By default an export's own project, or else "default".
        db: A path or a PostgreSQL URL. By default `$GRADWATCH_DB`, or else `./gradwatch.db`.
        step: The name of a text log's step column, where the file leaves that open.
        decimal: A text log's decimal mark, where the file leaves that open.
        align: Put evaluation rows that have a counter of their own at the training step before them.
        dates: Whether the day or the month comes first in a date such as 03/04/2024.
        progress: Called with the number of bytes read so far, and the total.

    Returns:
        The runs that changed, and notes. A file that cannot be read does not raise: it gets a note.

    Raises:
        GradwatchError: A path does not exist, or `project`, `decimal` or `dates` is not valid.
        DatabaseError: The database cannot be opened or written.

    Example:
        >>> report = gradwatch.import_logs("logs/", project="digits")
        >>> [run.name for run in report.runs]
    """
    store, importer = _open(paths, project, db, Options(step, decimal, align, dates), following=False)
    with closing(store):
        return importer.scan(progress)


class LogFollower:
    """Keeps importing logs that are still being written. It takes the arguments of `import_logs`."""

    def __init__(
        self,
        *paths: PathLike,
        project: str | None = None,
        db: Address = None,
        step: str | None = None,
        decimal: Literal[".", ","] | None = None,
        align: bool = False,
        dates: Literal["dmy", "mdy"] | None = None,
    ) -> None:
        self._store, self._importer = _open(
            paths, project, db, Options(step, decimal, align, dates), following=True
        )
        self._noted: set[ImportNote | Path] = set()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def poll(self, progress: Callable[[int, int], None] | None = None) -> ImportReport:
        """Import from the files that changed since the last call. Each note is reported once."""
        with closing(self._store):
            report = self._importer.scan(progress)
        notes = tuple(note for note in report.notes if note not in self._noted)
        passed_over = tuple(path for path in report.passed_over if path not in self._noted)
        self._noted.update(notes, passed_over)
        return replace(report, notes=notes, passed_over=passed_over)

    def start(self, on_report: Callable[[ImportReport], None] | None = None) -> None:
        """Poll from a background thread. `on_report` is called only for new runs and new notes."""
        self._stopping.clear()
        self._thread = threading.Thread(
            target=self._follow, args=(on_report,), name="gradwatch-follow", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Stop polling. A run that is half read is left as it was."""
        self._stopping.set()
        if self._thread:
            self._thread.join()
        self._store.close()

    def _follow(self, on_report: Callable[[ImportReport], None] | None) -> None:
        last_failure = None
        while not self._stopping.is_set():
            began = time.thread_time()
            try:
                report = self.poll(self._check_stopping)
                if on_report and (report.notes or any(run.created for run in report.runs)):
                    on_report(report)
                last_failure = None
            except _StoppedError:
                return
            except Exception as error:  # noqa: BLE001  (a locked or full database may recover)
                if str(error) != last_failure:
                    warn(f"importing failed, and will be tried again: {error}")
                last_failure = str(error)
            rest = _PAUSE_PER_SECOND_WORKED * (time.thread_time() - began)
            self._stopping.wait(min(max(_POLL_SECONDS, rest), 10 * _POLL_SECONDS))

    def _check_stopping(self, done: int, total: int) -> None:
        if self._stopping.is_set():
            raise _StoppedError


def export_runs(runs: Iterable[RunView], format: str, out: PathLike) -> int:
    """Write every point of the runs, and return how many that was.

    Args:
        runs: As `Database.runs` returns them.
        format: "tensorboard", "csv" or "json".
        out: A folder for "tensorboard", and otherwise a file.

    Raises:
        GradwatchError: `format` is unknown, or `out` cannot be written, is the database itself, or is an
            export of other runs.
        TypeError: One of `runs` is not a `RunView`.

    Example:
        >>> gradwatch.export_runs(gradwatch.open().runs("digits"), "csv", "digits.csv")
    """
    if format not in EXPORTERS:
        raise GradwatchError(f"format must be one of {', '.join(EXPORT_FORMATS)}, but got {format!r}.")
    path, count = Path(out).expanduser(), 0
    chosen = list(dict.fromkeys(runs))
    for given in chosen:
        if not isinstance(given, RunView):
            raise TypeError(f"runs must be as db.runs() gives them, but one is {given!r:.60}.")
    databases = [store.location.path for store in by_store(chosen)]
    if path.exists() and any(path.resolve() == Path(each or "/").resolve() for each in databases):
        raise GradwatchError(f"{out} is the database itself. Export to another path.")

    def snapshots() -> Iterator[Snapshot]:
        nonlocal count
        for snapshot in _snapshots(chosen):
            count += snapshot.size
            yield snapshot

    try:
        if others := sorted(runs_in(path) - {run.id for run in chosen}):
            raise GradwatchError(
                f"{out} is an export of other runs, such as {others[0]}, which this one would replace. "
                "Export to another path, or delete that file first."
            )
        EXPORTERS[format](snapshots(), path)
    except OSError as error:
        wanted = "folder" if format == "tensorboard" else "file"
        raise GradwatchError(
            f"{out} cannot be written: {error.strerror or error}. Give a {wanted} that you may write."
        ) from None
    return count


def points_csv(
    runs: Iterable[RunView],
    names: Collection[str] | None = None,
    about: Mapping[str, Mapping[str, object]] | None = None,
) -> Iterator[str]:
    """The CSV export of some series, or of all, in pieces to be joined or streamed."""
    return csv_file.pieces(_snapshots(list(runs), names), about)


def _snapshots(runs: Sequence[RunView], names: Collection[str] | None = None) -> Iterator[Snapshot]:
    return (take_snapshot(store, run.id, names) for run in runs for store in by_store([run]))


class _StoppedError(Exception):
    """Unwinds a pass when the follower is stopped."""


def _open(
    paths: Sequence[PathLike],
    project: str | None,
    db: Address,
    options: Options,
    *,
    following: bool,
) -> tuple[Store, Importer]:
    roots = check_paths(paths)
    if options.decimal not in (None, ".", ","):
        raise GradwatchError(f"decimal must be '.' or ',', but got {options.decimal!r}.")
    if options.dates not in (None, "dmy", "mdy"):
        raise GradwatchError(f"dates must be 'dmy' or 'mdy', but got {options.dates!r}.")
    try:
        project = None if project is None else check_name(project, "project")
    except ValueError as error:
        raise GradwatchError(str(error)) from None
    store = Store(db, create=True, keep_open=True)
    store.check()
    return store, Importer(store, roots, project, options, following=following)
