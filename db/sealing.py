"""Turns a run's newest points into compressed chunks, one series a chunk."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, select, update

from . import envelope
from .codec import Columns, CorruptDataError, pack, unpack
from .model import Summary
from .schema import chunks, series, tails
from .summaries import as_row, merge, summarise, summary_columns

CHUNK_POINTS = 4096
# A shorter chunk has no outline, and is rewritten with the points that follow it.
_SETTLED_POINTS = 480

_log = logging.getLogger("gradwatch")


def seal(connection: Connection, run_id: str, fresh: Sequence[tuple[int, Columns]] = ()) -> None:
    """Move the run's tails into chunks, followed by `fresh`: (attempt, points) that are not stored yet."""
    by_attempt: dict[int, list[Columns]] = defaultdict(list)
    stored = select(tails.c.attempt, tails.c.data).where(tails.c.run_id == run_id).order_by(tails.c.serial)
    for attempt, data in connection.execute(stored).all():
        if columns := unpack_or_warn(data, f"the newest points of run {run_id}"):
            by_attempt[attempt].append(columns)
    connection.execute(delete(tails).where(tails.c.run_id == run_id))
    for attempt, columns in fresh:
        by_attempt[attempt].append(columns)
    for attempt in sorted(by_attempt):
        grouped = Columns.join(by_attempt.pop(attempt)).sorted_by_series().by_series()
        _append_chunks(connection, run_id, attempt, grouped)


def insert_chunks(
    connection: Connection,
    run_id: str,
    attempt: int,
    grouped: Mapping[int, Columns],
    *,
    superseded: bool = False,
) -> None:
    rows = [
        chunk_row(run_id, attempt, columns[start : start + CHUNK_POINTS], superseded=superseded)
        for columns in grouped.values()
        for start in range(0, len(columns), CHUNK_POINTS)
    ]
    if rows:
        connection.execute(chunks.insert(), rows)


def chunk_row(run_id: str, attempt: int, columns: Columns, *, superseded: bool = False) -> dict[str, Any]:
    outline = envelope.outline(columns.in_order()).tobytes() if len(columns) >= _SETTLED_POINTS else None
    return {
        "run_id": run_id,
        "series": int(columns.series[0]),
        "attempt": attempt,
        "superseded": superseded,
        **as_row(summarise(columns)),
        "outline": outline,
        "data": pack(columns),
    }


def store_summaries(connection: Connection, run_id: str, summaries: Mapping[int, Summary]) -> None:
    statement = update(series).where(series.c.run_id == run_id, series.c.number == bindparam("which"))
    connection.execute(statement, [{"which": number, **as_row(new)} for number, new in summaries.items()])


def unpack_or_warn(data: bytes, what: str) -> Columns | None:
    """One damaged row must not hide the rest of a run."""
    try:
        return unpack(data)
    except CorruptDataError as error:
        _log.warning("gradwatch: %s are damaged, and are left out (%s).", what, error)
        return None


def _append_chunks(connection: Connection, run_id: str, attempt: int, grouped: dict[int, Columns]) -> None:
    before = select(series.c.number, *summary_columns(series)).where(series.c.run_id == run_id)
    summaries = {
        number: merge([Summary(*old), summarise(grouped[number])])
        for number, *old in connection.execute(before)
        if number in grouped
    }
    store_summaries(connection, run_id, summaries)

    reopened = []
    for serial, number, data in _short_last_chunks(connection, run_id, attempt):
        if number in grouped and (earlier := unpack_or_warn(data, f"some points of run {run_id}")):
            grouped[number] = Columns.join([earlier, grouped[number]])
            reopened.append({"which": serial})
    if reopened:
        connection.execute(delete(chunks).where(chunks.c.serial == bindparam("which")), reopened)
    insert_chunks(connection, run_id, attempt, grouped)


def _short_last_chunks(connection: Connection, run_id: str, attempt: int) -> Sequence[Any]:
    # One index look-up a series, so that the cost does not grow with the run's length.
    other = chunks.alias()
    last = select(func.max(other.c.serial)).where(other.c.run_id == run_id, other.c.series == series.c.number)
    lasts = select(last.scalar_subquery()).select_from(series).where(series.c.run_id == run_id)
    return connection.execute(
        select(chunks.c.serial, chunks.c.series, chunks.c.data).where(
            chunks.c.serial.in_(lasts),
            chunks.c.attempt == attempt,
            chunks.c["count"] < _SETTLED_POINTS,
            ~chunks.c.superseded,
        )
    ).all()
