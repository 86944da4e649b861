"""The run that an import writes to, and what it remembers of its files between imports."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import FormatError
from ...core.limits import MAX_CONFIG_BYTES, MAX_NAME_LENGTH, MAX_SERIES, storable
from ...core.secrets import mask_secrets, mask_text, secrets_in
from ...db.model import Batch, Ending, NewRun, Points, Record, RunInfo, new_id
from ...db.runs import catalog
from ...db.runs.writer import RunWriter
from ...db.store import Store
from ..export.document import PROGRESS_FACT
from ..limits import LARGEST_STEP
from ..naming import Origin, assign_names
from ..points import select
from ..settings import settings_in_name
from .report import ImportedRun


class RaceError(Exception):
    """Another import got to the run first. Looking again finds what is still to do."""


@dataclass
class Progress:
    """Stored with the run, in the same transaction as its data."""

    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # how far each was read
    origins: dict[str, dict[str, Any]] = field(default_factory=dict)  # by folder
    names: dict[str, dict[str, str]] = field(default_factory=dict)  # by part, then by tag
    attempts: list[list[str]] = field(default_factory=list)  # the parts that wrote in each


@dataclass(frozen=True)
class Target:
    """A run of the database, or one that would be made."""

    run: NewRun
    stored: Mapping[str, Any] | None = None  # its progress when it was looked up; None if it is new
    trashed: bool = False

    def progress(self) -> Progress:
        return Progress(**json.loads(json.dumps(self.stored or {})))


class RunFinder:
    """Finds the runs that came from a source, and names new ones."""

    def __init__(self, store: Store, project: str | None, *, revive: bool) -> None:
        """Without `revive`, a run that the user deleted stays deleted."""
        self.store, self.project, self.revive = store, project, revive
        self._considered: set[str] = set()
        self._exact: set[str] = set()  # the ids of new runs that have kept the names that they came with

    def find(self, source: str) -> list[Target]:
        """The runs that came from a source, newest first. One path may have held several runs in turn."""
        found = []
        for trashed in (False,) if self.revive else (False, True):
            for run in reversed(
                self.store.runs(source=storable(source), project=self.project, trashed=trashed)
            ):
                found.append(
                    Target(_identity(run, source), self.store.facts(run.id).get(PROGRESS_FACT, {}), trashed)
                )
        self._considered.update(target.run.id for target in found)
        return found

    def with_id(self, run_id: str, source: str) -> Target | None:
        return next((target for target in self.find(source) if target.run.id == run_id), None)

    def new(
        self,
        source: str,
        name: str,
        above: Path,
        created: float,
        project: str | None = None,
        *,
        exact: bool = False,
    ) -> Target:
        """A new run. If its name is taken, as version_0 often is, the folders `above` it are put in front.

        Runs whose names are `exact`, as an export's are, may share one.
        """
        project = self.project or project or "default"
        longer = ["/".join((*above.parts[-depth:], name)) for depth in range(1, min(len(above.parts), 3))]
        again = self.store.runs(source=storable(source), project=project)
        names = [name, *([] if again else longer)]
        number = 1
        while True:
            for candidate in names:
                candidate = storable(candidate)[-MAX_NAME_LENGTH:]
                taken = {run.id for run in self.store.runs(project=project, name=candidate)}
                if taken <= (self._exact if exact else set()):
                    run = NewRun(new_id(), project, candidate, created, source=storable(source))
                    self._exact |= {run.id} if exact else set()
                    return Target(run)
            number += 1
            names = [f"{name} ({number})"]

    @contextmanager
    def writing(self, target: Target) -> Iterator["Destination"]:
        """One transaction: the run gets all that is added, with the progress to match, or nothing."""
        with self.store.writing(target.run) as writer:
            if catalog.read_facts(writer.connection, target.run.id).get(PROGRESS_FACT) != target.stored:
                raise RaceError
            if target.stored is None:
                run = target.run
                rivals = catalog.list_runs(writer.connection, project=run.project, source=run.source)
                if not self._considered.issuperset(rival.id for rival in rivals):
                    raise RaceError
            destination = Destination(writer, target)
            yield destination
            destination.close()


class Destination:
    def __init__(self, writer: RunWriter, target: Target) -> None:
        self.writer, self.target = writer, target
        self.progress = target.progress()
        self.notes: list[str] = []
        self.is_restored = False  # an export or another tracker has described the run
        self.endings: dict[int, Ending] = {}  # of the attempts whose ends are known
        self._points = 0
        self._records: Counter[str] = Counter()
        self._config: dict[str, Any] = {}
        self._secrets: set[str] = set()  # of the config, which a text may repeat
        self._ends: dict[int, float] = {}

    @property
    def is_empty(self) -> bool:
        return not self.progress.attempts

    def result(self) -> ImportedRun:
        run = self.target.run
        return ImportedRun(
            run.id, run.project, run.name, self.target.stored is None, self._points, dict(self._records)
        )

    def begin_attempt(self, started: float) -> int:
        number = self.writer.begin_attempt(f"import-{new_id()}", started)
        # Count the stored attempts, not only the imported ones: a training may have resumed the run.
        self.progress.attempts += [[] for _ in range(len(self.progress.attempts), number + 1)]
        self._ends[number] = started
        return number

    def configure(self, config: Mapping[str, Any]) -> None:
        self._secrets.update(secrets_in(config))
        if len(json.dumps(self._config | dict(config))) > MAX_CONFIG_BYTES:
            self.notes.append(
                f"its settings were skipped, being over the limit of {MAX_CONFIG_BYTES:,} bytes"
            )
        else:
            self._config |= config

    def name(self, part: str, tags: Sequence[str], origin: Origin) -> dict[str, str]:
        """Name the tags that are new, and return those. A tag keeps its name for good."""
        known = self.progress.names.setdefault(part, {})
        new = [tag for tag in tags if tag not in known]
        if not new:
            return {}
        taken = [name for names in self.progress.names.values() for name in names.values()]
        if len(taken) + len(new) > MAX_SERIES:
            raise FormatError(f"its run would have more than {MAX_SERIES:,} series, which is the limit")
        names = assign_names(new, origin, taken, known)
        known |= names
        return names

    def add_points(
        self,
        attempt: int,
        part: str,
        points: Points,
        origin: Origin,
        in_epochs: Callable[[str], bool],
        *,
        supersede: bool = False,
    ) -> None:
        """`points` are named by their tags."""
        possible = (points.steps >= -LARGEST_STEP) & (points.steps <= LARGEST_STEP)
        if not possible.all():
            self.notes.append("points with steps beyond 2**62 were skipped")
            points = select(points, possible)
        if not len(points):
            return
        definitions = {
            name: ({} if origin.verbatim else {"tag": tag}) | ({"axis": "epoch"} if in_epochs(tag) else {})
            for tag, name in self.name(part, points.names, origin).items()
        }
        named = replace(points, names=[self.progress.names[part][tag] for tag in points.names])
        self.writer.append(attempt, Batch(named, definitions=definitions), supersede=supersede)
        self._points += len(points)
        self._reached(attempt, float(np.max(points.times)))

    def add_records(self, attempt: int, records: Sequence[Record], *, supersede: bool = False) -> None:
        if records:
            named = list(map(self._as_stored, records))
            self.writer.append(attempt, Batch(records=named), supersede=supersede)
            self._records.update(record.kind for record in records)
            self._reached(attempt, max(record.time for record in records))

    def close(self) -> None:
        connection, run_id = self.writer.connection, self.writer.run_id
        config = None
        if self.target.stored is None and not self._config and not self.is_restored:
            self._config, group = settings_in_name(self.target.run.name)
            self.writer.edit(group_name=group)
        if self._config:
            (run,) = catalog.list_runs(connection, id=run_id)
            config = {**run.config, **mask_secrets(self._config)}
        self.writer.append(
            0, Batch(config=config, facts={PROGRESS_FACT: asdict(self.progress)}), supersede=False
        )
        for attempt in catalog.list_attempts(connection, run_id):
            if ending := self.endings.get(attempt.number):
                ended = ending.time or self._ends.get(attempt.number, attempt.started)
                self.writer.end_attempt(attempt.number, replace(ending, time=ended))
            elif attempt.number in self._ends:
                ended = max(self._ends[attempt.number], attempt.ended or 0)
                self.writer.end_attempt(
                    attempt.number, Ending("imported", min(ended, time.time()), attempt.error)
                )

    def _as_stored(self, record: Record) -> Record:
        if record.kind == "text":
            text = mask_text(record.data["text"], self._secrets)
            record = replace(record, data={**record.data, "text": text})
        return replace(record, name=storable(record.name)[:MAX_NAME_LENGTH])

    def _reached(self, attempt: int, moment: float) -> None:
        self._ends[attempt] = max(moment, self._ends.get(attempt, moment))


def _identity(run: RunInfo, source: str) -> NewRun:
    return NewRun(run.id, run.project, run.name, run.created, source=source)
