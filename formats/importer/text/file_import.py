"""Import one text log, block by block, from where the last import of it ended."""

import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ....core.errors import FormatError
from ....db.model import Floats
from ...naming import looks_like_metric
from ...points import as_seconds
from ...text.blocks import Block, is_unchanged, last_lines, read_blocks
from ...text.model import Context, NotALogError, Options, TextRun, TextSeries
from ...text.readers import read_text
from .. import event_runs
from ..destination import RaceError, Target
from ..scan import Found, Scan
from . import appending
from .appending import Difference, TextLog
from .bookmarks import SHORTEST_BYTES, Bookmark, RunMark
from .placement import Home, Place, Placement, homes, named_series

_RATE = re.compile(r"(?<![a-z])lr(?![a-z])|learning.rate", re.IGNORECASE)


class DivergedError(Exception):
    """A later block disagrees with the run that the first ones seemed to continue."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id


class FileImport:
    def __init__(
        self,
        scan: Scan,
        file: Found,
        options: Options,
        placement: Placement,
        refused: frozenset[str] = frozenset(),
    ) -> None:
        """`refused` has the ids of runs that the file is known not to continue."""
        self._scan, self._finder, self._file, self._placement = scan, scan.finder, file, placement
        self.refused = refused
        self._mark = Bookmark(options)
        self._find = cache(self._finder.find)
        self._place: Place | None = None
        self.notes: list[str] = []
        self.done = 0  # bytes

    def run(self) -> None:
        file, scan = self._file, self._scan
        with file.path.open("rb") as stream:
            if file.size > SHORTEST_BYTES and not self.refused:
                self._resume(stream)
            growing = scan.is_being_written(file)
            for block in read_blocks(stream, file.size, self._mark.position, growing=growing):
                self._import_block(block, stream)
                scan.advance(block.end - self.done)
                self.done = block.end
        if growing and self.done < file.size:
            scan.again.add(file.path)

    def _resume(self, stream: BinaryIO) -> None:
        for target, member in self._earlier("", [*homes(self._file.path), *self._families()]):
            stored = target.progress().files.get(member, {}).get("bookmarks", {}).get(str(self._file.path))
            mark = Bookmark.load(stored) if stored else None
            if mark is None or mark.options != self._mark.options or mark.position.offset > self._file.size:
                continue
            targets = [self._target(run) for run in mark.runs.values()]
            if all(targets) and is_unchanged(stream, mark.position):
                self._mark, self.done = mark, mark.position.offset
                self._scan.advance(self.done)
                for each in filter(None, targets):
                    self._scan.add_unchanged(each)
                return

    def _families(self) -> list[Home]:
        """The homes that a tool's own layout may have given the file."""
        path = self._file.path
        return [Home(above, "*") for above in path.parents[1:6] if {"vis_data", "plots"} & set(path.parts)]

    def _import_block(self, block: Block, stream: BinaryIO) -> None:
        file, mark = self._file, self._mark
        mark.carry.lines = block.line
        context = Context(mark.options, file.modified, mark.carry, list(block.notes))
        runs = read_text(file.path, block.text, context)
        if not mark.runs:
            if not file.asked_for and not any(map(_is_training_log, runs)):
                raise NotALogError
            self._place = self._placement.place(file.path, runs)
            mark.scope, mark.metric = self._place.scope, self._place.metric
            if self._place.scope == "test" and self._place.named == file.path.with_suffix(""):
                context.notes.append("its name says that it holds test results, so they are under test/")
            if block.end < file.size and block.after and (elapsed := self._last_elapsed(stream, block)):
                mark.began = file.modified - elapsed
        several = len({*mark.runs, *(run.key for run in runs)}) > 1
        for run in runs:
            while True:
                with suppress(RaceError):
                    self._import_run(run, block, several=several)
                    break
        self.notes += [note for note in dict.fromkeys(context.notes) if note not in self.notes]
        if block.after:
            mark.position = block.after
            # One JSON document is never appended to, and a short log is read again.
            if (
                block.end > SHORTEST_BYTES
                and mark.carry.syntax not in (None, "JSON list")
                and "" in mark.runs
            ):
                self._save_bookmark()

    def _last_elapsed(self, stream: BinaryIO, first: Block) -> float:
        """A log with no clock of its own ended when its file was last written, so its end dates its start."""
        assert first.after is not None
        text = last_lines(stream, self._file.size, first.after.encoding)
        context = Context(self._mark.options, self._file.modified, copy.deepcopy(self._mark.carry))
        try:
            return max(map(_longest_elapsed, read_text(self._file.path, text, context)), default=0.0)
        except FormatError:
            return 0.0  # reported when that block is read

    def _import_run(self, run: TextRun, block: Block, *, several: bool) -> None:
        file, mark, known = self._file, self._mark, self._mark.runs.get(run.key)
        place = self._place = self._place or self._placement.place(file.path, [run])
        named = named_series(run, replace(place, metric=mark.metric))
        began = file.modified - _longest_elapsed(run) if mark.began is None or several else mark.began
        log = TextLog(
            [replace(each, times=_times(each, began, file.modified)) for each in named],
            run.config,
            known.member if known else place.home.member,
            known.counts if known else {},
            mark.scope,
            run.name if several else None,
            block.open_ended,
            is_summary=file.path.suffix == ".json"
            and not block.line
            and all(len(s.steps) == 1 for s in named),
        )
        if known:
            target = self._target(known)
            if target is None or (difference := appending.compare(self._finder.store, target, log)) is None:
                raise DivergedError(known.id)
        else:
            target, log, difference = self._choose(run, log, place, several=several)
        if target.trashed or difference.is_empty(log):
            self._scan.add_unchanged(target)
        else:
            with self._finder.writing(target) as destination:
                appending.append(destination, log, difference)
                if place.folder and not known and not several:
                    for folder in dict.fromkeys((place.folder, file.path.parent)):
                        destination.configure(self._scan.settings_beside(folder))
            self._scan.add(destination.result())
            self.notes += destination.notes
        mark.began = began if any(each.elapsed is not None for each in named) and not several else None
        counts = mark.runs.setdefault(
            run.key, RunMark(target.run.id, target.run.source or "", log.member)
        ).counts
        for each in named:
            counts[appending.count_key(each)] = counts.get(appending.count_key(each), 0) + len(each.steps)

    def _choose(
        self, run: TextRun, log: TextLog, place: Place, *, several: bool
    ) -> tuple[Target, TextLog, Difference]:
        """The run that has this file's points, or else its neighbours' run, or else a new one."""
        store, path = self._finder.store, self._file.path
        self._find = cache(self._finder.find)  # one look at each source, while other imports may add runs
        found = self._earlier(run.key, [place.home, *([] if run.family else homes(path))])
        earlier = [(target, member) for target, member in found if member in target.progress().files]
        attempts = [(target, replace(log, member=member)) for target, member in earlier]
        if neighbour := self._neighbour(run.key, log, place, several=several):
            twin = None if log.is_summary or run.family else appending.twin_of(log, neighbour.progress())
            attempts.append((neighbour, replace(log, member=twin or log.member)))
        for target, each in attempts:
            if target.run.id not in self.refused and (difference := appending.compare(store, target, each)):
                return target, each, difference
        named, home = place.named, place.home
        if run.family and earlier:  # a checkpoint that disagrees is left over from another training
            named = path.parent
        elif neighbour and not earlier:
            named, home = path.with_suffix(""), Home(path, path.name)
            log = replace(log, member=home.member)
        name, above = self._file.run_name(named)
        if run.name and (several or run.family or run.key):
            name, above = run.name, path.parent if run.family else named
            if name.isdecimal() and not run.recognised:  # a position in a list, not a name
                name = f"{named.name}/{name}"
        if earlier:
            self.notes.append(
                f"it does not continue the run {earlier[0][0].run.name!r}, so it became a new run"
            )
        exact = log.series[0].origin.verbatim
        return (
            self._finder.new(home.source(run.key), name, above, log.started, exact=exact),
            log,
            Difference(),
        )

    def _earlier(self, key: str, possible: list[Home]) -> Iterator[tuple[Target, str]]:
        """Each run that the file may have gone to, with what the file would be called there."""
        for home in dict.fromkeys(possible):
            targets = self._find(home.source(key))
            for target in targets + ([] if key else self._event_runs(home.path)):
                members = target.progress().files if home.member == "*" else [home.member]
                yield from ((target, member) for member in members)

    def _neighbour(self, key: str, log: TextLog, place: Place, *, several: bool) -> Target | None:
        """The newest run of the file's home, unless the file has had its say in it."""
        events = self._event_runs(place.folder) if place.folder and not several and not key else []
        for target in events + self._find(place.home.source(key)):
            files = target.progress().files
            if {entry.get("label") for entry in files.values()} == {log.label}:
                return None if log.member in files else target
        return None

    def _event_runs(self, folder: Path) -> list[Target]:
        found = self._find(event_runs.source_key(folder)) if folder.is_dir() else []
        return [target for target in found if event_runs.is_still_there(target.progress(), folder)]

    def _target(self, run: RunMark) -> Target | None:
        return self._finder.with_id(run.id, run.source)

    def _save_bookmark(self) -> None:
        """It may lag behind the runs, since points that they already have are passed over."""
        owner, stored = self._mark.runs[""], {str(self._file.path): asdict(self._mark)}
        target = self._target(owner)
        entry = target.progress().files.get(owner.member) if target and not target.trashed else None
        if target and entry is not None:
            with suppress(RaceError), self._finder.writing(target) as destination:
                bookmarks = entry.get("bookmarks", {}) | stored
                destination.progress.files[owner.member] = entry | {"bookmarks": bookmarks}


def _longest_elapsed(run: TextRun) -> float:
    return max((float(each.elapsed.max()) for each in run.series if each.elapsed is not None), default=0.0)


def _times(series: TextSeries, began: float, modified: float) -> Floats:
    if series.times is not None:
        return series.times
    return (
        np.full(len(series.steps), modified) if series.elapsed is None else as_seconds(began + series.elapsed)
    )


def _is_training_log(run: TextRun) -> bool:
    """What is met in a folder may be a data set or a config, so it must show that it is a log."""
    has_rows = any(len(series.steps) > 1 for series in run.series)
    tags = [series.tag if has_rows else _RATE.sub("", series.tag) for series in run.series]
    return run.recognised or any(map(looks_like_metric, tags)) + has_rows + run.counted >= 2
