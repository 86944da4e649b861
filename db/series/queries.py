"""Reads points and summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, func, select

from ...core.limits import MAX_STEP
from ...core.log import warn
from ...core.names import DIAGNOSTIC_SCOPES
from ..model import Series, Summary
from ..schema import BAND_SERIES, chunks, in_groups, series, tails
from . import reducing
from .codec import Columns
from .sealing import unpack_or_warn
from .summaries import merge, summary_columns
from .tail_cache import TailCache

Span = tuple[float | None, float | None]

_READ_WHOLE = 100_000  # points; a longer series is never held whole just to be reduced
_CHUNK_KEEPS = 128


_FIND = select(series.c.number, series.c["count"]).where(
    series.c.run_id == bindparam("run"), series.c.name == bindparam("name"), series.c.attempt.is_not(None)
)
_in_range = (
    chunks.c.run_id == bindparam("run"),
    chunks.c.series == bindparam("number"),
    chunks.c.last_step >= bindparam("low"),
    chunks.c.first_step <= bindparam("high"),
)
_place = (chunks.c.attempt, chunks.c.serial)
_ALL_DATA = select(*_place, chunks.c.superseded, chunks.c.data).where(*_in_range)
_DATA = _ALL_DATA.where(~chunks.c.superseded)
_COUNT = select(func.sum(chunks.c["count"])).where(*_in_range, ~chunks.c.superseded)
# An outline holds only a few non-finite points, so a chunk with scattered ones is read whole.
_outline_serves = (
    chunks.c.outline.is_not(None)
    & (chunks.c.first_step >= bindparam("low"))
    & (chunks.c.last_step <= bindparam("high"))
    & ((chunks.c.nonfinite == 0) | (chunks.c.nonfinite == chunks.c["count"]))
)
_OUTLINES = select(*_place, chunks.c.outline).where(*_in_range, ~chunks.c.superseded, _outline_serves)
_DATA_WITHOUT_OUTLINE = _DATA.where(~_outline_serves)


@dataclass(frozen=True)
class SeriesEntry:
    """What is known of a series without reading its points."""

    meta: dict[str, Any]
    summary: Summary


def list_series(
    connection: Connection,
    cache: TailCache,
    run_ids: Sequence[str],
    names: Sequence[str] | None,
    diagnostics: bool,
) -> dict[str, dict[str, SeriesEntry]]:
    """For each run, its series by name. No chunk is read."""
    found: dict[str, dict[str, SeriesEntry]] = {run_id: {} for run_id in run_ids}
    query = select(series.c.run_id, series.c.number, series.c.name, series.c.meta, *summary_columns(series))
    query = query.where(series.c.attempt.is_not(None)).order_by(series.c.run_id, series.c.number)
    if not diagnostics:
        query = query.where(
            *(func.substr(series.c.name, 1, len(scope) + 1) != f"{scope}/" for scope in DIAGNOSTIC_SCOPES)
        )
    for group in in_groups(run_ids):
        banded = select(tails.c.run_id, tails.c.band).where(tails.c.run_id.in_(group)).distinct()
        live = {(run_id, band) for run_id, band in connection.execute(banded)}
        newest: dict[tuple[str, int], Mapping[int, Summary]] = {}
        for wanted in [None] if names is None else in_groups(names):
            chosen = query if wanted is None else query.where(series.c.name.in_(wanted))
            for run_id, number, name, meta, *fields in connection.execute(
                chosen.where(series.c.run_id.in_(group))
            ).all():
                summary = Summary(*fields)
                if (band := (run_id, number // BAND_SERIES)) in live:
                    if band not in newest:
                        newest[band] = cache.summaries(connection, *band)
                    summary = merge([summary, newest[band].get(number, Summary())])
                found[run_id][name] = SeriesEntry(meta, summary)
    return found


def list_meta(connection: Connection, run_id: str) -> dict[str, dict[str, Any]]:
    """Each series' name with its meta, without so much as a tail being read."""
    query = select(series.c.name, series.c.meta).where(
        series.c.run_id == run_id, series.c.attempt.is_not(None)
    )
    return {row.name: row.meta for row in connection.execute(query.order_by(series.c.number))}


def read_series(
    connection: Connection,
    cache: TailCache,
    run_id: str,
    name: str,
    *,
    superseded: bool,
    max_points: int | None,
    steps: Span,
) -> Series | None:
    """None if the run has no such series."""
    found = connection.execute(_FIND, {"run": run_id, "name": name}).first()
    if found is None:
        return None
    number, sealed = found
    low, high = step_bounds(steps)
    where = {"run": run_id, "number": number, "low": low, "high": high}
    if max_points and not superseded and sealed > (whole_up_to := max(_READ_WHOLE, 2 * max_points)):
        count = sealed if steps == (None, None) else int(connection.scalar(_COUNT, where) or 0)
        if count > whole_up_to:
            return _read_reduced(
                connection, name, where, count, cache.points(connection, run_id, number), max_points
            )
    query = _ALL_DATA if superseded else _DATA

    what = f"some points of {name!r} in run {run_id}"
    parts = [
        ((attempt, serial), gone, columns)
        for attempt, serial, gone, data in connection.execute(query, where)
        if (columns := unpack_or_warn(data, what))
    ]
    parts.sort(key=lambda part: part[0])
    parts.append(((2**31, 0), False, cache.points(connection, run_id, number)))
    if steps != (None, None):
        parts = [(place, gone, c[(c.steps >= low) & (c.steps <= high)]) for place, gone, c in parts]

    flags = np.repeat([gone for _, gone, _ in parts], [len(columns) for _, _, columns in parts])
    columns = Columns.join([*(columns for _, _, columns in parts), Columns.join([])])  # always a copy
    order = _step_order(columns.steps)
    if flags.any():  # a rewind moves what it supersedes to later chunks, so their order is not the one logged
        attempts = np.repeat([place[0] for place, _, _ in parts], [len(c) for _, _, c in parts])
        order = np.lexsort((columns.times, attempts, columns.steps))
    columns, flags = columns[order], flags[order]
    if max_points and len(columns) > max_points:
        return _reduced(name, reducing.weigh(columns), flags, max_points)
    return Series(name, columns.steps, columns.values, columns.times, flags)


def _read_reduced(
    connection: Connection, name: str, where: Mapping[str, Any], count: int, newest: Columns, max_points: int
) -> Series:
    """Reduce a long series a chunk at a time, so that memory depends on `max_points` alone."""
    what = f"some points of {name!r} in run {where['run']}"

    def in_range(columns: Columns) -> reducing.Weighted:
        return reducing.weigh(
            columns[(columns.steps >= where["low"]) & (columns.steps <= where["high"])].in_order()
        )

    pieces = [((2**31, 0), in_range(newest).tobytes())]
    # Outlines serve once they alone hold as many points as were asked for.
    if by_outline := count >= max_points * reducing.OUTLINE_STRETCH / 2:
        pieces += [
            ((attempt, serial), data) for attempt, serial, data in connection.execute(_OUTLINES, where)
        ]
    query = _DATA_WITHOUT_OUTLINE if by_outline else _DATA
    for attempt, serial, _, data in connection.execute(query.execution_options(yield_per=16), where):
        if columns := unpack_or_warn(data, what):
            # A chunk at the edge of a range, or with scattered non-finite values, keeps more than its share.
            share = max(2 * max_points * len(columns) // count, _CHUNK_KEEPS if by_outline else 16)
            pieces.append(((attempt, serial), reducing.reduce(in_range(columns), share)[1].tobytes()))
    points = np.frombuffer(
        b"".join(piece for _, piece in sorted(pieces) if _is_whole(piece, what)), reducing.WEIGHTED
    )
    return _reduced(name, points[_step_order(points["step"])], np.zeros(len(points), bool), max_points)


def step_bounds(steps: Span) -> tuple[int, int]:
    low, high = (-np.inf if steps[0] is None else steps[0]), (np.inf if steps[1] is None else steps[1])
    edge = MAX_STEP * 512  # beyond any step, and within an int64
    return int(np.ceil(np.clip(float(low), -edge, edge))), int(np.floor(np.clip(float(high), -edge, edge)))


def _step_order(steps: Any) -> Any:
    return slice(None) if (steps[1:] >= steps[:-1]).all() else np.argsort(steps, kind="stable")


def _is_whole(outline: bytes, what: str) -> bool:
    if damaged := len(outline) % reducing.WEIGHTED.itemsize:
        warn(f"{what} are damaged, and are left out.")
    return not damaged


def _reduced(name: str, points: reducing.Weighted, flags: Any, max_points: int) -> Series:
    keep, kept = reducing.reduce(points, max_points)
    step, value, time, count, mean = (kept[key].copy() for key in ("step", "value", "time", "count", "mean"))
    return Series(name, step, value, time, flags[keep], count, mean)
