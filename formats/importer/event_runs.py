"""Bring one run up to date with its event files."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.errors import FormatError
from ...db.model import Batch, Points
from ..events.reader import EventReader, Position, Stretch
from ..naming import Origin, counts_epochs
from ..points import select
from .attachments import Restoration
from .destination import Destination, Progress
from .discovery import natural_order
from .report import ImportNote

_HEAD_BYTES = 24  # less than any event, and enough to hold the time at which the file was begun


@dataclass(frozen=True)
class EventFile:
    path: Path
    part: str  # its folder, relative to the run's
    origin: Origin
    key: str  # its path and a digest of its beginning, so that a new file of the same name is a new file
    size: int
    started: float


@dataclass
class _Cursor:
    position: Position = field(default_factory=Position)
    attempt: int | None = None
    first_step: int | None = None
    may_restart: bool = False  # it follows another file of its folder, and has shown only one step so far
    replaces: bool = False  # each series supersedes earlier attempts from its own first point


class BadFileError(Exception):
    """One file stopped its run's transaction, which can be tried again without it."""

    def __init__(self, path: Path, cause: Exception) -> None:
        self.path, self.cause = path, cause


def source_key(run_folder: Path) -> str:
    return f"events:{run_folder}"


def describe_file(path: Path, run_folder: Path, origin: Origin) -> EventFile:
    status = path.stat()
    stamp = re.search(r"tfevents\.(\d{9,10})\b", path.name)
    part = os.path.relpath(path.parent, run_folder)
    key = f"{part}/{path.name}#{_digest(path)}"
    return EventFile(path, part, origin, key, status.st_size, float(stamp[1]) if stamp else status.st_mtime)


def in_order_written(files: list[EventFile]) -> list[EventFile]:
    return sorted(files, key=lambda file: (file.started, natural_order(Path(file.path.name))))


def has_more(file: EventFile, progress: Progress) -> bool:
    return bool(file.size > progress.files.get(file.key, {}).get("position", {}).get("offset", 0))


def is_still_there(progress: Progress, run_folder: Path) -> bool:
    """False once the folder has been emptied and used again: what it holds then is another run."""
    for key, cursor in progress.files.items():
        name, _, digest = key.rpartition("#")
        try:
            if "position" in cursor and _digest(Path(os.path.normpath(run_folder / name))) == digest:
                return True
        except OSError:
            continue
    return False


class EventImport:
    def __init__(self, destination: Destination, on_bytes: Callable[[int], None]) -> None:
        self._run = destination
        self._on_bytes = on_bytes
        self.notes: list[ImportNote] = []
        self.unfinished: list[ImportNote] = []  # ends of files, which their writers may yet complete
        self.left_out: Counter[str] = Counter()

    def read(self, file: EventFile) -> None:
        stored = self._run.progress.files.get(file.key)
        cursor = _load(stored) if stored else _Cursor()
        reader = EventReader(file.path, cursor.position)
        restoration = Restoration(self._run)
        done = 0
        try:
            for stretch in reader.read():
                self._add(file, cursor, stretch, restoration)
                self._on_bytes(cursor.position.offset - done)
                done = cursor.position.offset
            restoration.close()
        except (OSError, FormatError) as error:
            raise BadFileError(file.path, error) from None
        self._on_bytes(file.size - done)
        if file.size >= _HEAD_BYTES:
            self._run.progress.files[file.key] = asdict(cursor)
        self._run.progress.origins[file.part] = asdict(file.origin)
        self._report(file.path, reader)

    def _report(self, path: Path, reader: EventReader) -> None:
        for damage in reader.damage:
            (self.notes if damage.end else self.unfinished).append(ImportNote(path, damage.message))
        if more := reader.damage_count - len(reader.damage):
            self.notes.append(ImportNote(path, f"{more:,} more corrupt record(s) were skipped"))
        self.notes += [ImportNote(path, note) for note in dict.fromkeys(self._run.notes)]
        self._run.notes.clear()
        self.left_out += reader.skipped

    def _add(self, file: EventFile, cursor: _Cursor, stretch: Stretch, restoration: Restoration) -> None:
        for attachment in stretch.attachments:
            restoration.apply(attachment)
        if stretch.restart is not None and not self._run.is_empty:
            self._resume(file, cursor, stretch.restart)
        stretch.points = _without_placeholder(stretch.points)
        if not stretch:
            return
        attempt = self._attempt(file, cursor, stretch)
        origin = replace(file.origin, verbatim=cursor.position.own)
        if stretch.config and not self._run.is_restored:  # an export's own config has exact types
            self._run.configure(stretch.config)
        points, tags = stretch.points, set(stretch.points.names)
        if len(points) or stretch.records:
            parts = self._run.progress.attempts[attempt]
            parts += [] if file.part in parts else [file.part]

        def in_epochs(tag: str) -> bool:
            first = (
                int(points.steps[(points.series == points.names.index(tag)).argmax()])
                if "epoch_" in tag
                else 0
            )
            return counts_epochs(tag, origin, first, tags)

        # Each call of `add_hparams` makes a folder, but their metrics are one series.
        part = f"{origin.label}*" if origin.label == "hparam" else file.part
        self._run.add_points(attempt, part, points, origin, in_epochs, supersede=cursor.replaces)
        # The weights' histograms in train/ keep their names, with which other folders' could clash.
        folder = f"{origin.label}/" if origin.label and origin.scope != "train" else ""
        records = [replace(record, name=folder + record.name) for record in stretch.records]
        self._run.add_records(attempt, records, supersede=cursor.replaces)

    def _attempt(self, file: EventFile, cursor: _Cursor, stretch: Stretch) -> int:
        """The attempt to write to. A folder's second file begins a new one, unless it has only one step."""
        attempts = self._run.progress.attempts
        if cursor.attempt is None:
            cursor.attempt = len(attempts) - 1 if attempts else self._run.begin_attempt(file.started)
            cursor.may_restart = file.part in attempts[-1]
        if cursor.may_restart and len(steps := stretch.points.steps):
            cursor.first_step = int(steps[0]) if cursor.first_step is None else cursor.first_step
            if (steps != cursor.first_step).any():
                cursor.may_restart = False
                latest = len(attempts) - 1
                cursor.attempt = (
                    self._run.begin_attempt(file.started) if file.part in attempts[-1] else latest
                )
        return cursor.attempt

    def _resume(self, file: EventFile, cursor: _Cursor, step: int) -> None:
        """The writer said that it went back to `step`: only this supersedes anything."""
        attempts = self._run.progress.attempts
        if not any(file.part in parts for parts in attempts):
            return  # TensorFlow 1 announces a first start in the same way
        cursor.attempt = (
            self._run.begin_attempt(file.started) if file.part in attempts[-1] else len(attempts) - 1
        )
        cursor.may_restart = False
        if file.origin.scope in (None, "train"):
            self._run.writer.append(cursor.attempt, Batch(rewind=step), supersede=False)
        else:  # an evaluation job's restart says nothing about the training's points
            cursor.replaces = True


def _without_placeholder(points: Points) -> Points:
    """Lightning logs `hp_metric = -1` only to make TensorBoard show the hyperparameters."""
    if "hp_metric" not in points.names:
        return points
    is_it = (points.series == points.names.index("hp_metric")) & (points.values == -1) & (points.steps == 0)
    return select(points, ~is_it)


def _load(stored: Mapping[str, Any]) -> _Cursor:
    return _Cursor(**{**stored, "position": Position(**stored["position"])})


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_HEAD_BYTES)).hexdigest()[:12]
