"""What one pass over the files has to do, and has done."""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import FormatError
from ..settings import SETTINGS_FILES, USUAL_SETTINGS_FILES, read_settings
from .destination import RunFinder, Target
from .report import ImportedRun, ImportNote, ImportReport

OnProgress = Callable[[int, int], None]
_WRITER_PAUSE = 60.0  # seconds; a followed file that has been still for longer is taken to be complete


@dataclass(frozen=True)
class Found:
    path: Path
    root: Path  # the path that the user gave
    size: int
    modified: float

    @property
    def asked_for(self) -> bool:
        return self.path == self.root

    def run_name(self, place: Path) -> tuple[str, Path]:
        """Name a run as TensorBoard does, by its path from the root. Also return the folder above."""
        if place != self.root and place.is_relative_to(self.root):
            return place.relative_to(self.root).as_posix(), self.root
        return place.name or os.sep, place.parent


@dataclass
class Scan:
    finder: RunFinder
    following: bool
    on_progress: OnProgress | None = None
    total_bytes: int = 0
    notes: list[ImportNote] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    again: set[Path] = field(default_factory=set)  # to be looked at next time, even if they have not changed
    _runs: dict[str, ImportedRun] = field(default_factory=dict)
    _read_as_settings: set[Path] = field(default_factory=set)
    _done_bytes: int = 0

    def is_being_written(self, file: Found) -> bool:
        return self.following and time.time() - file.modified < _WRITER_PAUSE

    def advance(self, count: int) -> None:
        self._done_bytes = min(self._done_bytes + count, self.total_bytes)
        if self.on_progress:
            self.on_progress(self._done_bytes, self.total_bytes)

    def add(self, run: ImportedRun) -> None:
        if earlier := self._runs.get(run.id):
            records = dict(Counter(earlier.records) + Counter(run.records))
            run = ImportedRun(
                run.id, run.project, run.name, earlier.created, earlier.points + run.points, records
            )
        self._runs[run.id] = run

    def add_unchanged(self, target: Target) -> None:
        if not target.trashed:
            self.add(ImportedRun(target.run.id, target.run.project, target.run.name, created=False))

    def skip(self, path: Path, reason: str | Exception) -> None:
        if isinstance(reason, OSError):
            self.again.add(path)  # try again: mending a permission does not change the file's time
            reason = f"it cannot be read ({reason.strerror or reason})"
        self.notes.append(ImportNote(path, str(reason), skipped=True))

    def settings_beside(self, folder: Path) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for path in (folder / name for name in (*USUAL_SETTINGS_FILES, *SETTINGS_FILES)):
            try:
                if path.is_file():
                    settings |= read_settings(path)
                    self._read_as_settings.add(path)
            except (OSError, FormatError) as error:
                self.skip(path, error)
        return settings

    def report(self) -> ImportReport:
        notes = tuple(dict.fromkeys(self.notes))
        passed_over = tuple(path for path in self.passed_over if path not in self._read_as_settings)
        return ImportReport(tuple(self._runs.values()), notes, passed_over, dict(self.left_out))
