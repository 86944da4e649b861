"""Reads points, summaries and records."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, LargeBinary, bindparam, func, literal, select

from . import envelope
from .catalog import in_groups
from .codec import Columns, CorruptDataError, unpack_json
from .limits import MAX_STEP
from .model import Record, Series, Stepping, Summary
from .schema import BAND_SERIES, chunks, records, series, tails
from .sealing import unpack_or_warn
from .summaries import merge, summary_columns
from .tail_cache import TailCache

Span = tuple[float | None, float | None]

_DIAGNOSTIC_SCOPES = (
    "grad_norm/", "weight_norm/", "update_ratio/", "dead_units/", "optim/", "time/", "gpu/", "system/"
)  # fmt: skip

_log = logging.getLogger("gradwatch")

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
            *(func.substr(series.c.name, 1, len(scope)) != scope for scope in _DIAGNOSTIC_SCOPES)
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
    low, high = _bounds(steps)
    where = {"run": run_id, "number": number, "low": low, "high": high}
    outlines: Sequence[Any] = ()
    if max_points and not superseded:
        # Outlines serve once they alone hold as many points as were asked for.
        enough = max_points * envelope.OUTLINE_STRETCH / 2
        if sealed >= enough and (steps == (None, None) or (connection.scalar(_COUNT, where) or 0) >= enough):
            outlines = connection.execute(_OUTLINES, where).all()
    query = _ALL_DATA if superseded else _DATA_WITHOUT_OUTLINE if outlines else _DATA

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
    if outlines:
        pieces = [((attempt, serial), outline) for attempt, serial, outline in outlines]
        pieces += [(place, envelope.weigh(columns).tobytes()) for place, _, columns in parts]
        joined = b"".join(piece for _, piece in sorted(pieces) if _is_whole(piece, what))
        points = np.frombuffer(joined, envelope.WEIGHTED)
        order = _step_order(points["step"])
        return _reduced(name, points[order], np.zeros(len(points), bool), max_points or 0)

    flags = np.repeat([gone for _, gone, _ in parts], [len(columns) for _, _, columns in parts])
    columns = Columns.join([*(columns for _, _, columns in parts), Columns.join([])])  # always a copy
    order = _step_order(columns.steps)
    if flags.any():  # a rewind moves what it supersedes to later chunks, so their order is not the one logged
        attempts = np.repeat([place[0] for place, _, _ in parts], [len(c) for _, _, c in parts])
        order = np.lexsort((columns.times, attempts, columns.steps))
    columns, flags = columns[order], flags[order]
    if max_points and len(columns) > max_points:
        return _reduced(name, envelope.weigh(columns), flags, max_points)
    return Series(name, columns.steps, columns.values, columns.times, flags)


def read_records(
    connection: Connection,
    run_id: str,
    kind: str,
    name: str | None,
    *,
    superseded: bool,
    steps: Span,
    blobs: bool,
    last: int | None,
) -> list[Record]:
    blob = records.c.blob if blobs else literal(b"", LargeBinary)
    fields = (records.c.name, records.c.step, records.c.time, records.c.stepping, records.c.superseded)
    query = select(*fields, records.c.data, blob).where(
        records.c.run_id == run_id, records.c.kind == kind, records.c.step.between(*_bounds(steps))
    )
    if name is not None:
        query = query.where(records.c.name == name)
    if not superseded:
        query = query.where(~records.c.superseded)
    query = query.order_by(records.c.step.desc(), records.c.attempt.desc(), records.c.serial.desc()).limit(
        last
    )
    found = []
    for named, step, time, stepping, gone, data, content in reversed(connection.execute(query).all()):
        try:
            found.append(
                Record(kind, named, step, time, unpack_json(data), content, Stepping(stepping), gone)
            )
        except CorruptDataError as error:
            _log.warning(
                "gradwatch: a record of %r in run %s is damaged, and is left out (%s).", named, run_id, error
            )
    return found


def list_records(connection: Connection, run_id: str, kind: str) -> dict[str, list[int]]:
    """The steps at which each name has a current record of that kind."""
    query = select(records.c.name, records.c.step).where(
        records.c.run_id == run_id, records.c.kind == kind, ~records.c.superseded
    )
    found: dict[str, list[int]] = {}
    for name, step in connection.execute(query.order_by(records.c.name, records.c.step)):
        found.setdefault(name, []).append(step)
    return found


def _bounds(steps: Span) -> tuple[int, int]:
    low, high = (-np.inf if steps[0] is None else steps[0]), (np.inf if steps[1] is None else steps[1])
    edge = MAX_STEP * 512  # beyond any step, and within an int64
    return int(np.ceil(np.clip(float(low), -edge, edge))), int(np.floor(np.clip(float(high), -edge, edge)))


def _step_order(steps: Any) -> Any:
    return slice(None) if (steps[1:] >= steps[:-1]).all() else np.argsort(steps, kind="stable")


def _is_whole(outline: bytes, what: str) -> bool:
    if damaged := len(outline) % envelope.WEIGHTED.itemsize:
        _log.warning("gradwatch: %s are damaged, and are left out.", what)
    return not damaged


def _reduced(name: str, points: envelope.Weighted, flags: Any, max_points: int) -> Series:
    keep, kept = envelope.reduce(points, max_points)
    step, value, time, count, mean = (kept[key].copy() for key in ("step", "value", "time", "count", "mean"))
    return Series(name, step, value, time, flags[keep], count, mean)
