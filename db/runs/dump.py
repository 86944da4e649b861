"""Streams everything that a run holds, for an export that can be read back exactly."""

from collections.abc import Iterator

from sqlalchemy import Connection, false, select

from ..damage import report_damage
from ..model import Points, Record
from ..schema import attempts, chunks, records, series, tails
from ..series.sealing import unpack_or_warn
from .records import read_rows

# The attempt, whether it is superseded, and the points or the record.
Dumped = tuple[int, bool, Points | Record]


def dump_run(connection: Connection, run_id: str) -> Iterator[Dumped]:
    """Attempt by attempt, in the order stored, a few rows at a time."""
    names = connection.scalars(
        select(series.c.name).where(series.c.run_id == run_id).order_by(series.c.number)
    ).all()
    numbers = select(attempts.c.number).where(attempts.c.run_id == run_id).order_by(attempts.c.number)
    for attempt in connection.scalars(numbers).all():
        for table, flag in ((chunks, chunks.c.superseded), (tails, false())):
            query = select(flag, table.c.data).where(table.c.run_id == run_id, table.c.attempt == attempt)
            for gone, data in connection.execute(
                query.order_by(table.c.serial).execution_options(yield_per=64)
            ):
                columns = unpack_or_warn(data, f"some points of run {run_id}")
                if columns and columns.series.max() >= len(names):
                    report_damage(f"the list of the series of run {run_id}")
                elif columns:
                    yield attempt, bool(gone), Points(names, **vars(columns))
        which = select(records.c.serial).where(records.c.run_id == run_id, records.c.attempt == attempt)
        for record in read_rows(
            connection, run_id, connection.scalars(which.order_by(records.c.serial)).all()
        ):
            yield attempt, record.superseded, record
