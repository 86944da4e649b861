"""Holds a run's newest points as tail rows, and decides when to seal them.

Sealing costs about as much for a few points of a series as for many. So a wide run's series form bands, each
with tails of its own: chunks stay long however wide the run is, and one band at a time is in memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, delete, func, select

from ..schema import BAND_SERIES, tails
from .codec import Columns, pack
from .sealing import append_chunks, unpack_or_warn

# Tails make a fold cheap, but each one slows the reading of a live run. These limit a band's tails.
_MAX_ROWS = 120
_MIN_SEAL_POINTS = 2**18
_POINTS_A_SERIES = 1024
_OVERDUE = 1.25

_of_run = tails.c.run_id == bindparam("run")
_of_band = (_of_run, tails.c.band == bindparam("which"))
_SIZES = select(tails.c.band, func.count(), func.sum(tails.c["count"])).where(_of_run).group_by(tails.c.band)
_READ = select(tails.c.attempt, tails.c.data).where(*_of_band).order_by(tails.c.serial)
_DELETE = delete(tails).where(*_of_band)
_INSERT = tails.insert()

_Parts = list[tuple[int, Columns]]  # with the attempt of each


@dataclass
class BandSize:
    rows: int = 0
    points: int = 0


def band_sizes(connection: Connection, run_id: str) -> dict[int, BandSize]:
    """What each band that has tails holds in them."""
    stored = connection.execute(_SIZES, {"run": run_id})
    return {band: BandSize(rows, int(points)) for band, rows, points in stored}


class Tails:
    """One run's tails during one transaction. It keeps `sizes` up to date."""

    def __init__(self, connection: Connection, run_id: str, sizes: dict[int, BandSize]) -> None:
        self._connection = connection
        self._run_id = run_id
        self._sizes = sizes
        self._unstored: dict[int, _Parts] = defaultdict(list)
        self._unstored_points = 0

    def add(self, attempt: int, columns: Columns, width: int) -> None:
        """`width` is the number of the run's series."""
        for band, part in _by_band(columns, width).items():
            self._unstored[band].append((attempt, part))
        self._unstored_points += len(columns)
        if self._unstored_points >= _limit(0, width):
            self.store(width)

    def store(self, width: int) -> None:
        """Write what is in memory. Bands that are due together take turns, to keep transactions short."""
        fullness = {band: self._fullness(band, width) for band in self._unstored}
        fullest = max(fullness, key=lambda band: max(fullness[band]), default=None)
        for band, (by_rows, by_points) in fullness.items():
            if by_points >= _OVERDUE or (band == fullest and max(by_rows, by_points) >= 1):
                self._seal(band)
        rows = []
        for band, parts in self._unstored.items():
            size = self._sizes.setdefault(band, BandSize())
            for attempt, columns in parts:
                place = {"run_id": self._run_id, "attempt": attempt, "band": band}
                rows.append({**place, "count": len(columns), "data": pack(columns)})
                size.rows += 1
                size.points += len(columns)
        if rows:
            self._connection.execute(_INSERT, rows)
        self._unstored.clear()
        self._unstored_points = 0

    def seal(self) -> None:
        """Move all tails, and what is in memory, into chunks."""
        for band in sorted(self._sizes.keys() | self._unstored.keys()):
            self._seal(band)
        self._unstored_points = 0

    def _fullness(self, band: int, width: int) -> tuple[float, float]:
        size = self._sizes.get(band) or BandSize()
        points = size.points + sum(len(columns) for _, columns in self._unstored[band])
        return size.rows / _MAX_ROWS, points / _limit(band, width)

    def _seal(self, band: int) -> None:
        stored: Sequence[Any] = ()
        if self._sizes.pop(band, None):
            which = {"run": self._run_id, "which": band}
            stored = self._connection.execute(_READ, which).all()
            self._connection.execute(_DELETE, which)
        fresh = self._unstored.pop(band, [])
        what = f"the newest points of run {self._run_id}"
        for attempt in sorted({attempt for attempt, _ in (*stored, *fresh)}):
            older = (unpack_or_warn(data, what) for owner, data in stored if owner == attempt)
            newer = (columns for owner, columns in fresh if owner == attempt)
            if columns := Columns.collect(chain(filter(None, older), newer)):
                append_chunks(self._connection, self._run_id, attempt, columns)


def _limit(band: int, width: int) -> int:
    """The points at which a band is sealed."""
    return max(_MIN_SEAL_POINTS, _POINTS_A_SERIES * min(width - band * BAND_SERIES, BAND_SERIES))


def _by_band(columns: Columns, width: int) -> dict[int, Columns]:
    if width <= BAND_SERIES:
        return {0: columns}
    bands = (columns.series // BAND_SERIES).astype(np.uint16)  # NumPy sorts 16-bit keys in linear time
    ends = np.bincount(bands).cumsum().tolist()
    ordered = columns[np.argsort(bands, kind="stable")]
    spans = enumerate(zip([0, *ends], ends, strict=False))
    return {band: ordered[start:end] for band, (start, end) in spans if end > start}
