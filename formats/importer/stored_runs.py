"""Import the runs that other trackers keep in their own folders and databases."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...core.errors import FormatError
from ...core.limits import MAX_NAME_LENGTH, storable
from ...core.secrets import mask_text
from ...db.model import Ending, NewRun, new_id
from ..json_text import BrokenJsonError
from ..naming import Origin
from ..stores.model import About, StoredRun
from ..stores.readers import checking, read_runs
from .destination import Destination, RaceError, Target
from .report import ImportNote
from .scan import Found, Scan


def import_stores(scan: Scan, files: Sequence[Found]) -> None:
    runs: list[tuple[StoredRun, Found]] = []
    for file in files:
        try:
            with checking():
                runs += [(run, file) for run in read_runs(file.path, f"{file.size} {file.modified}")]
        except (OSError, FormatError) as error:
            _skip(scan, file, error)
    left = {file.path: file.size for file in files}
    for run, file in sorted(runs, key=lambda pair: pair[0].about.started):
        try:
            while True:
                with suppress(RaceError):
                    _import_run(scan, run, file)
                    break
        except (OSError, FormatError) as error:
            _skip(scan, file, error)
        scan.advance(left.pop(file.path, 0))
    scan.advance(sum(left.values()))


def _skip(scan: Scan, file: Found, error: Exception) -> None:
    if scan.is_being_written(file):
        scan.again.add(file.path)
    if not (scan.is_being_written(file) and (isinstance(error, BrokenJsonError) or not file.size)):
        scan.skip(file.path, error)


def _import_run(scan: Scan, run: StoredRun, file: Found) -> None:
    about, finder = run.about, scan.finder
    stamp = hashlib.sha256(run.stamp.encode(errors="replace")).hexdigest()[:16]
    target = next(iter(finder.find(run.source)), None)
    if target is None:
        project = finder.project or _name(about.project or "default")
        target = Target(
            NewRun(new_id(), project, _name(about.name), about.started, source=storable(run.source))
        )
    elif target.trashed or target.progress().files.get(run.part, {}).get("stamp") == stamp:
        scan.add_unchanged(target)
        return
    with finder.writing(target) as destination:
        entry = destination.progress.files.setdefault(run.part, {"cursor": {}})
        if "attempt" not in entry:
            entry["attempt"] = destination.begin_attempt(about.started)
        stretches = run.read(entry["cursor"])
        while True:
            with checking():
                if (stretch := next(stretches, None)) is None:
                    break
            in_epochs = stretch.in_epochs.__contains__
            destination.add_points(entry["attempt"], "", stretch.points, Origin(), in_epochs)
            destination.add_records(entry["attempt"], stretch.records)
            scan.advance(0)
        entry["stamp"] = stamp
        _describe(destination, about, entry["attempt"], is_new=target.stored is None)
    scan.add(destination.result())
    scan.notes += [ImportNote(file.path, note) for note in (*run.notes, *destination.notes)]
    scan.left_out += run.left_out


def _describe(destination: Destination, about: About, attempt: int, *, is_new: bool) -> None:
    """The name, tags and notes are set once, since they may be edited here afterwards."""
    if is_new:
        name, group = _name(about.name), about.group and _name(about.group)
        tags = list(dict.fromkeys(_name(mask_text(tag)) for tag in about.tags if tag))
        destination.target = Target(replace(destination.target.run, name=name))  # it may have been renamed
        notes = storable(mask_text(about.notes))
        destination.writer.edit(name=name, group_name=group, tags=tags, notes=notes)
    destination.configure(about.config)
    destination.is_restored = True
    if about.status != "imported":
        error = about.error and storable(mask_text(about.error))
        destination.endings[attempt] = Ending(about.status, about.ended or 0.0, error)


def _name(text: str) -> str:
    return storable(text)[:MAX_NAME_LENGTH]
