"""Keeps what live runs' tails hold, so that a read decodes only the folds since the last one."""

import threading
from collections.abc import Callable, Mapping, Sized
from contextlib import suppress
from typing import Generic, TypeVar

import numpy as np
from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, select

from ..model import Summary
from ..schema import BAND_SERIES, tails
from .codec import Columns
from .sealing import unpack_or_warn
from .summaries import merge, summarise

_MAX_POINTS = 3_000_000  # about 100 MB
_MAX_SUMMARIES = 100_000  # about 40 MB
_MAX_BANDS = 1024

_of_band = (tails.c.run_id == bindparam("run"), tails.c.band == bindparam("which"))
_LIST = select(tails.c.serial, tails.c["count"]).where(*_of_band).order_by(tails.c.serial)
_READ = select(tails.c.data).where(*_of_band, tails.c.serial >= bindparam("first")).order_by(tails.c.serial)

T = TypeVar("T", bound=Sized)


class TailCache:
    """Summaries are kept apart from the points, since those of a wide run fit where its points do not."""

    def __init__(self) -> None:
        self._points = _PerBand(Columns.join([]), _add_points, _MAX_POINTS)
        self._summaries = _PerBand[Mapping[int, Summary]]({}, _add_summaries, _MAX_SUMMARIES)

    def points(self, connection: Connection, run_id: str, number: int) -> Columns:
        """One series' unsealed points."""
        columns = self._points.of_band(connection, run_id, number // BAND_SERIES)
        start, end = np.searchsorted(columns.series, [number, number + 1])
        return columns[start:end]

    def summaries(self, connection: Connection, run_id: str, band: int) -> Mapping[int, Summary]:
        """Those of a band's unsealed points, by series number."""
        return self._summaries.of_band(connection, run_id, band)


class _PerBand(Generic[T]):
    """Something worked out from each band's tails, which `add` extends by newer ones."""

    def __init__(self, empty: T, add: Callable[[T, list[Columns]], T], capacity: int) -> None:
        self._empty = empty
        self._add = add
        self._lock = threading.Lock()
        # Each band's rows (serial and count), and what was worked out from them.
        self._bands: LRUCache[tuple[str, int], tuple[list[tuple[int, ...]], T]] = LRUCache(
            capacity, lambda held: len(held[1]) + capacity // _MAX_BANDS
        )

    def of_band(self, connection: Connection, run_id: str, band: int) -> T:
        which = {"run": run_id, "which": band}
        rows = [tuple(row) for row in connection.execute(_LIST, which)]
        with self._lock:
            known, digest = self._bands.pop((run_id, band), ([], self._empty))
            if rows[: len(known)] != known:
                known, digest = [], self._empty
            if len(rows) > len(known):
                blobs = connection.scalars(_READ, {**which, "first": rows[len(known)][0]})
                new = [unpack_or_warn(data, f"the newest points of run {run_id}") for data in blobs]
                digest = self._add(digest, list(filter(None, new)))
            with suppress(ValueError):  # it is larger than the whole cache
                if rows:
                    self._bands[run_id, band] = (rows, digest)
            return digest


def _add_points(old: Columns, new: list[Columns]) -> Columns:
    return Columns.join([old, *new]).sorted_by_series()


def _add_summaries(old: Mapping[int, Summary], new: list[Columns]) -> Mapping[int, Summary]:
    newer = Columns.join(new).by_series()
    return {**old} | {number: merge([old.get(number, Summary()), summarise(own)]) for number, own in newer}
