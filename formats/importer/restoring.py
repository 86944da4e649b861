"""Restore the runs of a JSON export."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.errors import FormatError
from ...core.limits import check_name
from ...db.engine.connection import MemoryConnector
from ...db.model import Attempt, Batch, Ending, NewRun, Status
from ...db.runs import catalog
from ...db.runs.copying import copy_run
from ...db.runs.writer import RunWriter
from ...db.store import Store
from ..decoding import decode
from ..export import document
from ..json_text import parse_json
from .report import ImportedRun, ImportNote
from .scan import Found, Scan


def restore_export(scan: Scan, file: Found) -> None:
    try:
        export = parse_json(decode(file.path.read_bytes()))
        with document.checking():
            if export["version"] > document.VERSION:
                raise FormatError("a newer gradwatch exported it. Upgrade gradwatch to read it")
            runs = list(export["runs"])
    except (OSError, FormatError) as error:
        scan.skip(file.path, error)
        runs = []
    for number, stored in enumerate(runs, 1):
        try:
            with document.checking():
                _restore(scan, stored)
        except FormatError as error:
            scan.notes.append(ImportNote(file.path, f"run {number} of {len(runs)} was skipped: {error}"))
    scan.advance(file.size)


def describe(writer: RunWriter, stored: Mapping[str, Any]) -> None:
    """Give a run the exported config, facts, series meta and notes."""
    meta = {
        check_name(name, "a series name"): dict(each)
        for name, each in document.read_mapping(stored["meta"]).items()
    }
    facts = document.read_mapping(stored["facts"])
    facts.pop(document.PROGRESS_FACT, None)
    writer.append(0, Batch(definitions=meta, facts=facts), supersede=False)
    writer.edit(config=document.read_mapping(stored["config"]), notes=str(stored["notes"]))


def add_curves(writer: RunWriter, curves: Mapping[str, Any], attempts: int, *, superseded: bool) -> int:
    count = 0
    for name, stored in curves.items():
        curve = document.read_curve(stored, attempts, superseded=superseded)
        for attempt in np.unique(curve.attempts).tolist():
            points = curve[curve.attempts == attempt].as_points(check_name(name, "a series name"))
            if superseded:
                writer.append_superseded(attempt, points)
            else:
                writer.append(attempt, Batch(points), supersede=False)
        count += len(curve)
    return count


def set_history(writer: RunWriter, attempts: Sequence[Attempt]) -> None:
    """Give the attempts their exported ends and steps. Call this last, since new points change those."""
    for attempt in attempts:
        # The copy of a live run has no process, so it cannot be running.
        status: Status = "imported" if attempt.status == "running" else attempt.status
        writer.end_attempt(attempt.number, Ending(status, attempt.ended or attempt.started, attempt.error))
        kept = ("ended", "first_step", "last_step", "rewound_to", "dropped")
        writer.update_attempt(attempt.number, **{key: getattr(attempt, key) for key in kept})
        config = {} if attempt is attempts[-1] else {"config": attempt.config}  # the last has the run's own
        writer.update_attempt(attempt.number, environment={**attempt.environment, **config})


def _restore(scan: Scan, stored: Mapping[str, Any]) -> None:
    store, project = scan.finder.store, scan.finder.project
    run = document.read_identity(stored)
    run = replace(run, project=project or run.project)
    present = store.runs(id=run.id) or store.runs(id=run.id, trashed=True)
    if present and project not in (None, present[0].project):  # a copy was asked for
        run = replace(run, id="c" + hashlib.sha256(f"{run.id} {project}".encode()).hexdigest()[:11])
        present = store.runs(id=run.id) or store.runs(id=run.id, trashed=True)
    if present:
        if store.runs(id=run.id) or (scan.finder.revive and store.edit([run.id], trashed=None)):
            scan.add(
                ImportedRun(run.id, present[0].project, present[0].name, False, _catch_up(store, run, stored))
            )
        return
    with store.writing(run) as writer:
        raced = catalog.list_attempts(writer.connection, run.id)
        points, records = (0, {}) if raced else _write(writer, stored)
    scan.add(ImportedRun(run.id, run.project, run.name, not raced, points, records))


def _catch_up(store: Store, run: NewRun, stored: Mapping[str, Any]) -> int:
    """Take a later export of a run that is there, if it holds all that the database does. Return the gain."""
    scratch = MemoryConnector()
    with scratch.writing() as connection:
        writer = RunWriter(connection, run)
        _write(writer, stored)
        writer.close()
    before = _size(store, run.id)
    with scratch.reading() as source, store.connector.writing() as target:
        outcome = copy_run(source, target, run.id)
    exported = sum(len(curve["steps"]) for curve in stored["series"].values())
    if outcome == "diverged" and exported > before:
        raise FormatError(
            f"it has {exported:,} points, and does not continue the database's copy of {run.name!r}, which "
            f"has {before:,}. Import it into another project, or delete that copy first"
        )
    return max(_size(store, run.id) - before, 0)


def _size(store: Store, run_id: str) -> int:
    return sum(entry.summary.count for entry in store.list_series([run_id])[run_id].values())


def _write(writer: RunWriter, stored: Mapping[str, Any]) -> tuple[int, Mapping[str, int]]:
    attempts = document.read_attempts(stored)
    for attempt in attempts:
        writer.begin_attempt(f"export-{attempt.number}", attempt.started)
    describe(writer, stored)
    points = add_curves(writer, stored["superseded"], len(attempts), superseded=True)
    points += add_curves(writer, stored["series"], len(attempts), superseded=False)
    kinds: Counter[str] = Counter()
    for number, record in (document.read_record(each, len(attempts)) for each in stored["records"]):
        writer.append(number, Batch(records=[record]), supersede=False)
        kinds[record.kind] += 1
    set_history(writer, attempts)
    return points, dict(kinds)
