"""Keep a folder of event files in step with a live run, for `start(tensorboard=...)`."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ..db.model import Batch, Points, Record
from .events.reader import EventReader, Stretch
from .events.writer import EventWriter
from .points import select

_NEVER = np.iinfo(np.int64).max


class TensorBoardMirror:
    """Writes each batch as it arrives, from one thread. The folder is touched at the first write."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()  # the program may change its directory later
        self._writer: EventWriter | None = None
        self._config: Mapping[str, object] = {}
        self._earlier_ends: dict[str, int] = {}  # last steps of the series that this attempt has yet to log

    def write(self, batch: Batch) -> None:
        writer = self._writer or self._open()
        if batch.rewind is not None:
            writer.write_restart(batch.rewind)
            self._earlier_ends = _capped(self._earlier_ends, batch.rewind)
        if cuts := self._overlaps(batch.points):
            self._supersede(writer, cuts)
        restarted = batch.rewind is not None or bool(cuts)
        self._config = batch.config or self._config
        if self._config and (batch.config or restarted):  # a restart at step 0 drops the old copy
            writer.write_config(self._config, time.time())
        writer.write_points(batch.points)
        for record in batch.records:
            writer.write_record(record)
        writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    def _open(self) -> EventWriter:
        self._writer = EventWriter(self._folder)
        self._earlier_ends = self._last_steps()
        return self._writer

    def _overlaps(self, points: Points) -> dict[str, int]:
        """The series whose first new point is not past their old ones, with that point's step."""
        if not self._earlier_ends:
            return {}
        present, firsts = np.unique(points.series, return_index=True)
        cuts = {}
        for series, step in zip(present.tolist(), points.steps[firsts].tolist(), strict=True):
            end = self._earlier_ends.pop(points.names[series], None)
            if end is not None and step <= end:
                cuts[points.names[series]] = step
        return cuts

    def _supersede(self, writer: EventWriter, cuts: Mapping[str, int]) -> None:
        """TensorBoard can only drop all series from a step on, so what should stay is written again."""
        start = min(cuts.values())
        points: list[Points] = []
        records: list[Record] = []
        for stretch in self._replay():
            if stretch.restart is not None:
                points = [select(part, part.steps < stretch.restart) for part in points]
                records = [record for record in records if record.step < stretch.restart]
            part = stretch.points
            ends = np.array([cuts.get(name, _NEVER) for name in part.names], np.int64)
            points.append(select(part, (part.steps >= start) & (part.steps < ends[part.series])))
            records += [record for record in stretch.records if record.step >= start]
        writer.write_restart(start)
        for part in points:
            writer.write_points(part)
        for record in records:
            writer.write_record(record)

    def _last_steps(self) -> dict[str, int]:
        ends: dict[str, int] = {}
        for stretch in self._replay():
            if stretch.restart is not None:
                ends = _capped(ends, stretch.restart)
            highest = np.full(len(stretch.points.names), -_NEVER)
            np.maximum.at(highest, stretch.points.series, stretch.points.steps)
            for name, end in zip(stretch.points.names, highest.tolist(), strict=True):
                ends[name] = max(end, ends.get(name, end))
        return ends

    def _replay(self) -> Iterator[Stretch]:
        if self._writer:
            self._writer.flush()
        for path in sorted(self._folder.glob("*tfevents*")):
            if path.is_file():
                yield from EventReader(path).read()


def _capped(last_steps: Mapping[str, int], restart: int) -> dict[str, int]:
    return {name: min(step, restart - 1) for name, step in last_steps.items()}
