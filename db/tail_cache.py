"""Keeps live runs' tails decoded, so that reading a series decodes only the folds since the last read."""

import threading

import numpy as np
from sqlalchemy import Connection, bindparam, select

from .codec import Columns
from .schema import tails
from .sealing import unpack_or_warn

_MAX_POINTS = 3_000_000  # about 100 MB
_MAX_RUNS = 1024

_of_run = tails.c.run_id == bindparam("run")
_LIST = select(tails.c.serial, tails.c["count"]).where(_of_run).order_by(tails.c.serial)
_READ = select(tails.c.data).where(_of_run, tails.c.serial >= bindparam("first")).order_by(tails.c.serial)


class TailCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[str, tuple[list[tuple[int, ...]], Columns]] = {}  # least recently used first

    def of_run(self, connection: Connection, run_id: str) -> Columns:
        """The run's unsealed points, grouped by series."""
        rows = [tuple(row) for row in connection.execute(_LIST, {"run": run_id})]
        with self._lock:
            known, columns = self._runs.pop(run_id, ([], Columns.join([])))
            if rows[: len(known)] != known:
                known, columns = [], Columns.join([])
            if len(rows) > len(known):
                blobs = connection.scalars(_READ, {"run": run_id, "first": rows[len(known)][0]})
                new = [unpack_or_warn(data, f"the newest points of run {run_id}") for data in blobs]
                columns = Columns.join([columns, *filter(None, new)]).sorted_by_series()
            if rows:
                self._runs[run_id] = (rows, columns)
            while len(self._runs) > _MAX_RUNS or sum(len(c) for _, c in self._runs.values()) > _MAX_POINTS:
                del self._runs[next(iter(self._runs))]
            return columns

    def of_series(self, connection: Connection, run_id: str, number: int) -> Columns:
        columns = self.of_run(connection, run_id)
        start, end = np.searchsorted(columns.series, [number, number + 1])
        return columns[start:end]
