"""Turns a run's newest points into compressed chunks, one series a chunk."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, select, update

from ...core.log import warn
from ..model import Summary
from ..schema import chunks, series
from . import reducing
from .codec import Columns, CorruptDataError, pack, unpack
from .summaries import as_row, merge, summarise, summary_columns

CHUNK_POINTS = 4096
# A shorter chunk has no outline, and is rewritten with the points that follow it.
_SETTLED_POINTS = 480

_in_span = (series.c.run_id == bindparam("run"), series.c.number.between(bindparam("low"), bindparam("high")))
_SUMMARIES = select(series.c.number, *summary_columns(series)).where(*_in_span)
# One index look-up a series, so that the cost does not grow with the run's length.
_other = chunks.alias()
_last = select(func.max(_other.c.serial)).where(
    _other.c.run_id == series.c.run_id, _other.c.series == series.c.number
)
_SHORT_LAST_CHUNKS = select(chunks.c.serial, chunks.c.series, chunks.c.data).where(
    chunks.c.serial.in_(select(_last.scalar_subquery()).select_from(series).where(*_in_span)),
    chunks.c.attempt == bindparam("attempt"),
    chunks.c["count"] < bindparam("settled"),
    ~chunks.c.superseded,
)


def append_chunks(connection: Connection, run_id: str, attempt: int, columns: Columns) -> None:
    """Add points to their series' chunks and summaries."""
    span = {"run": run_id, "low": int(columns.series.min()), "high": int(columns.series.max())}
    before = {number: fields for number, *fields in connection.execute(_SUMMARIES, span)}
    found = connection.execute(_SHORT_LAST_CHUNKS, {**span, "attempt": attempt, "settled": _SETTLED_POINTS})
    short = {number: (serial, data) for serial, number, data in found}
    summaries, reopened, rows = {}, [], []
    for number, own in columns.by_series():
        summaries[number] = merge([Summary(*before[number]), summarise(own)])
        earlier = (
            unpack_or_warn(short[number][1], f"some points of run {run_id}") if number in short else None
        )
        if earlier:
            reopened.append({"which": short[number][0]})
        rows += _chunk_rows(run_id, attempt, Columns.join([earlier, own]) if earlier else own)
    store_summaries(connection, run_id, summaries)
    if reopened:
        connection.execute(delete(chunks).where(chunks.c.serial == bindparam("which")), reopened)
    connection.execute(chunks.insert(), rows)


def insert_superseded(connection: Connection, run_id: str, attempt: int, columns: Columns) -> None:
    rows = [
        row for _, own in columns.by_series() for row in _chunk_rows(run_id, attempt, own, superseded=True)
    ]
    if rows:
        connection.execute(chunks.insert(), rows)


def chunk_row(run_id: str, attempt: int, columns: Columns, *, superseded: bool = False) -> dict[str, Any]:
    outline = reducing.outline(columns.in_order()).tobytes() if len(columns) >= _SETTLED_POINTS else None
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
        warn(f"{what} are damaged, and are left out ({error}).")
        return None


def _chunk_rows(
    run_id: str, attempt: int, columns: Columns, *, superseded: bool = False
) -> list[dict[str, Any]]:
    return [
        chunk_row(run_id, attempt, columns[start : start + CHUNK_POINTS], superseded=superseded)
        for start in range(0, len(columns), CHUNK_POINTS)
    ]
