"""One run, read whole for an export."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...core.errors import RunLookupError
from ...db.model import Attempt, Floats, Ints, Points, Record, RunInfo
from ...db.store import Store
from ..points import positions_by_key


@dataclass(frozen=True)
class ExportedSeries:
    """Points of one series, with all that the store knows of each."""

    steps: Ints
    values: Floats
    times: Floats
    attempts: Ints
    stepping: NDArray[np.uint8]
    superseded: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, which: NDArray[Any] | slice) -> Self:
        return type(self)(*(column[which] for column in vars(self).values()))

    def as_points(self, name: str) -> Points:
        return Points(
            [name], np.zeros(len(self), np.int64), self.steps, self.times, self.values, self.stepping
        )


@dataclass(frozen=True)
class Snapshot:
    info: RunInfo
    attempts: Sequence[Attempt]
    facts: Mapping[str, Any]
    meta: Mapping[str, Mapping[str, Any]]
    curves: Mapping[str, ExportedSeries]  # each ordered by step, and then as logged
    records: Sequence[tuple[int, Record]]  # with their attempts

    @property
    def size(self) -> int:
        return sum(map(len, self.curves.values()))


def take_snapshot(store: Store, run_id: str, names: Collection[str] | None = None) -> Snapshot:
    """With `names`, only those series and no records."""
    pieces: dict[str, list[ExportedSeries]] = defaultdict(list)
    records = []
    for attempt, superseded, content in store.dump(run_id):
        if isinstance(content, Record):
            records += [(attempt, content)] if names is None else []
            continue
        for name, curve in _curves(content, attempt, superseded):
            if names is None or name in names:
                pieces[name].append(curve)
    found = store.runs(id=run_id)  # read after the points, so that it knows each of their attempts
    if not found:
        raise RunLookupError(f"The run {run_id} has been deleted, so it cannot be exported.")
    meta = store.meta(run_id)
    curves = {name: _joined(pieces.pop(name)) for name in meta if name in pieces}
    return Snapshot(found[0], store.attempts(run_id), store.facts(run_id), meta, curves, records)


def _curves(points: Points, attempt: int, superseded: bool) -> Iterator[tuple[str, ExportedSeries]]:
    flags = np.full(len(points), attempt), points.stepping, np.full(len(points), superseded)
    whole = ExportedSeries(points.steps, points.values, points.times, *flags)
    for series, which in positions_by_key(points.series):
        yield points.names[series], whole[which]


def _joined(pieces: list[ExportedSeries]) -> ExportedSeries:
    curve = ExportedSeries(
        *map(np.concatenate, zip(*(vars(piece).values() for piece in pieces), strict=True))
    )
    return curve[np.lexsort((curve.attempts, curve.steps))]
