"""Streams everything that a run holds, for an export that can be read back exactly."""

import logging
from collections.abc import Iterator

from sqlalchemy import Connection, false, select

from .codec import CorruptDataError, unpack_json
from .model import Points, Record, Stepping
from .schema import attempts, chunks, records, series, tails
from .sealing import unpack_or_warn

# The attempt, whether it is superseded, and the points or the record.
Dumped = tuple[int, bool, Points | Record]

_log = logging.getLogger("gradwatch")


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
                if columns := unpack_or_warn(data, f"some points of run {run_id}"):
                    yield attempt, bool(gone), Points(names, **vars(columns))
        rows = select(records).where(records.c.run_id == run_id, records.c.attempt == attempt)
        for row in connection.execute(rows.order_by(records.c.serial).execution_options(yield_per=16)):
            try:
                content = unpack_json(row.data)
            except CorruptDataError as error:
                _log.warning("gradwatch: a record of run %s is damaged, and is left out (%s).", run_id, error)
                continue
            details = (content, row.blob, Stepping(row.stepping), row.superseded)
            yield attempt, row.superseded, Record(row.kind, row.name, row.step, row.time, *details)
