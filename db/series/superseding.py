"""Marks the part of earlier attempts that a resume replaces. Nothing is deleted.

Every function expects the earlier attempts' tails to be sealed. Those that return a value say whether
any point was superseded.
"""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection, Row, func, select, update

from ..model import Record, Stepping, Summary
from ..schema import attempts, chunks, records, series
from .sealing import chunk_row, store_summaries, unpack_or_warn
from .summaries import merge, summary_columns


def rewind(connection: Connection, run_id: str, attempt: int, step: int) -> bool:
    """Supersede everything that earlier attempts stepped automatically, from `step` on."""
    connection.execute(
        update(records)
        .where(records.c.run_id == run_id, records.c.attempt < attempt, records.c.step >= step)
        .where(records.c.stepping != int(Stepping.EXPLICIT))
        .values(superseded=True)
    )
    numbers = connection.scalars(select(series.c.number).where(series.c.run_id == run_id))
    return supersede_points(connection, run_id, attempt, dict.fromkeys(numbers, step), keep_explicit=True)


def supersede_points(
    connection: Connection,
    run_id: str,
    attempt: int,
    starts: Mapping[int, int],
    *,
    keep_explicit: bool = False,
) -> bool:
    """Supersede earlier attempts' points of each series number in `starts`, from its step on."""
    if not starts:
        return False
    reaching = select(chunks.c.serial, chunks.c.series, chunks.c.attempt, chunks.c.last_step).where(
        chunks.c.run_id == run_id,
        chunks.c.attempt < attempt,
        chunks.c.last_step >= min(starts.values()),
        ~chunks.c.superseded,
    )
    changed = {
        chunk.series
        for chunk in connection.execute(reaching.order_by(chunks.c.serial)).all()
        if chunk.series in starts
        and chunk.last_step >= starts[chunk.series]
        and _split(connection, run_id, chunk, starts[chunk.series], keep_explicit)
    }
    if changed:
        _summarise_again(connection, run_id, changed)
    return bool(changed)


def supersede_records(connection: Connection, run_id: str, attempt: int, new: Record) -> None:
    """If `new` is the attempt's first record of its name, supersede the earlier ones from its step on."""
    same = (records.c.run_id == run_id, records.c.kind == new.kind, records.c.name == new.name)
    if (
        connection.scalar(select(records.c.serial).where(*same, records.c.attempt == attempt).limit(1))
        is None
    ):
        earlier = (records.c.attempt < attempt, records.c.step >= new.step)
        connection.execute(update(records).where(*same, *earlier).values(superseded=True))


def catch_up(connection: Connection, run_id: str, attempt: int) -> bool:
    """Apply later attempts' resumes to `attempt`, whose journal arrived after they began."""
    later = select(attempts.c.number, attempts.c.rewound_to).where(
        attempts.c.run_id == run_id, attempts.c.number > attempt
    )
    changed = False
    for number, rewound_to in connection.execute(later).all():
        if rewound_to is not None:
            changed |= rewind(connection, run_id, number, rewound_to)
        firsts = (
            select(chunks.c.series, func.min(chunks.c.first_step))
            .where(chunks.c.run_id == run_id, chunks.c.attempt == number)
            .group_by(chunks.c.series)
        )
        starts = {row[0]: row[1] for row in connection.execute(firsts)}
        changed |= supersede_points(connection, run_id, number, starts)
    return changed


def _split(connection: Connection, run_id: str, chunk: Row[*tuple[int, ...]], step: int, keep: bool) -> bool:
    this = chunks.c.serial == chunk.serial
    data = connection.execute(select(chunks.c.data).where(this)).scalar_one()
    columns = unpack_or_warn(data, f"some points of run {run_id}")
    if columns is None:
        return False
    gone = columns.steps >= step
    if keep:
        gone &= columns.stepping != Stepping.EXPLICIT
    if gone.all():
        connection.execute(update(chunks).where(this).values(superseded=True))
    elif gone.any():
        connection.execute(update(chunks).where(this), chunk_row(run_id, chunk.attempt, columns[~gone]))
        connection.execute(chunks.insert(), chunk_row(run_id, chunk.attempt, columns[gone], superseded=True))
    return bool(gone.any())


def _summarise_again(connection: Connection, run_id: str, numbers: set[int]) -> None:
    parts: dict[int, list[Summary]] = defaultdict(list)
    current = select(chunks.c.series, *summary_columns(chunks)).where(
        chunks.c.run_id == run_id, ~chunks.c.superseded
    )
    for number, *fields in connection.execute(current.order_by(chunks.c.attempt, chunks.c.serial)):
        if number in numbers:
            parts[number].append(Summary(*fields))
    store_summaries(connection, run_id, {number: merge(parts[number]) for number in numbers})
