"""Import the event files of one pass, run by run."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..naming import Origin
from . import event_runs
from .attachments import identity_in
from .destination import RaceError, Target
from .event_runs import BadFileError, EventFile, EventImport
from .grouping import Grouping, Membership
from .previews import Previews
from .scan import Found, Scan


class _NoDataError(Exception):
    """Rolls back a run that would be empty."""


class EventScan:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._previews = Previews()
        self._grouping = Grouping(self._previews)
        self._known = cache(self._find)

    def run(self, files: Sequence[Found]) -> None:
        membership = cache(self._membership)
        runs: dict[Path, list[tuple[Found, Origin]]] = defaultdict(list)
        for file in files:
            if self._scan.is_being_written(file) and self._is_undecided(file):
                self._scan.advance(file.size)
                continue
            member = membership(file.path.parent)
            runs[member.run_folder].append((file, member.origin))
        for folder, members in runs.items():
            self._import_run(folder, members)

    def _is_undecided(self, file: Found) -> bool:
        """A folder's tags say which run it belongs to, so one that has none yet must wait."""
        folder = file.path.parent
        return file.path in self._previews.event_files(folder) and not self._previews.preview(folder).has_data

    def _find(self, folder: Path) -> Target | None:
        targets = self._scan.finder.find(event_runs.source_key(folder))
        return next((each for each in targets if event_runs.is_still_there(each.progress(), folder)), None)

    def _membership(self, folder: Path) -> Membership:
        """A folder stays with the run that it first went to, whatever has appeared around it since."""
        judged = self._grouping.membership(folder)
        for owner in dict.fromkeys((judged.run_folder, folder, folder.parent)):
            target = self._known(owner)
            if target and (origin := target.progress().origins.get(os.path.relpath(folder, owner))):
                return Membership(owner, Origin(**origin))
        return judged

    def _import_run(self, folder: Path, members: list[tuple[Found, Origin]]) -> None:
        found = {file.path: file for file, _ in members}
        files = []
        for file, origin in members:
            try:
                files.append(event_runs.describe_file(file.path, folder, origin))
            except OSError as error:
                self._scan.skip(file.path, error)
        files = event_runs.in_order_written(files)
        target = self._known(folder)
        while files:
            try:
                return self._write(
                    target or self._new(folder, files[0], found[files[0].path]), folder, files, found
                )
            except BadFileError as error:
                self._scan.skip(error.path, error.cause)
                files = [file for file in files if file.path != error.path]
            except RaceError:
                target = self._find(folder)
        return None

    def _new(self, folder: Path, first: EventFile, found: Found) -> Target:
        name, above = found.run_name(folder)
        exported = identity_in(self._previews.preview(first.path.parent).attachments)
        source = event_runs.source_key(folder)
        if exported is None:
            return self._scan.finder.new(source, name, above, first.started)
        target = self._scan.finder.new(
            source, exported.name, above, exported.created, exported.project, exact=True
        )
        return Target(replace(target.run, group=exported.group, tags=exported.tags))

    def _write(self, target: Target, folder: Path, files: list[EventFile], found: dict[Path, Found]) -> None:
        scan, progress = self._scan, target.progress()
        due = [] if target.trashed else [file for file in files if event_runs.has_more(file, progress)]
        scan.advance(sum(file.size for file in files) - sum(file.size for file in due))
        if not due:
            scan.add_unchanged(target)
            return
        settings = scan.settings_beside(folder)
        try:
            with scan.finder.writing(target) as destination:
                reading = EventImport(destination, scan.advance)
                for file in due:
                    reading.read(file)
                if destination.is_empty:
                    raise _NoDataError
                destination.configure(settings)  # last, as it keeps the types that event files lose
            scan.add(destination.result())
        except _NoDataError:
            damaged = {note.path for note in (*reading.notes, *reading.unfinished)}
            for path in (file.path for file in due if file.path not in damaged):
                scan.skip(path, "it holds no scalars, histograms, images, text or hyperparameters")
        scan.notes += reading.notes
        scan.notes += [note for note in reading.unfinished if not scan.is_being_written(found[note.path])]
        scan.left_out += reading.left_out
