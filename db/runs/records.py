"""Stores and reads records: images, texts, histograms and all else that is not one number."""

import io
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, LargeBinary, Row, literal, select
from sqlalchemy.exc import DatabaseError

from ...core.secrets import mask_text
from ..damage import is_damage, report_damage
from ..model import Record, Stepping
from ..schema import records
from ..series.codec import CorruptDataError, pack_json, unpack_json
from ..series.queries import Span, step_bounds
from .shared_blobs import blob_of

_CHECKSUM = "$crc32"  # of the blob, kept among the record's data
_ROWS_A_QUERY = 64
_PLACE = (records.c.kind, records.c.name, records.c.step, records.c.time)


def pack_record(record: Record) -> bytes:
    """The record's `data` column."""
    data = dict(record.data)
    if record.kind == "text":
        data["text"] = mask_text(data["text"])
    if record.blob:
        data[_CHECKSUM] = zlib.crc32(record.blob)
    return pack_json(data)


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
    serials = _serials(connection, run_id, kind, name, superseded, steps, last)
    return list(read_rows(connection, run_id, serials, blobs=blobs))


def _serials(
    connection: Connection,
    run_id: str,
    kind: str,
    name: str | None,
    superseded: bool,
    steps: Span,
    last: int | None,
) -> Sequence[int]:
    query = select(records.c.serial).where(
        records.c.run_id == run_id, records.c.kind == kind, records.c.step.between(*step_bounds(steps))
    )
    if name is not None:
        query = query.where(records.c.name == name)
    if not superseded:
        query = query.where(~records.c.superseded)
    query = query.order_by(records.c.step.desc(), records.c.attempt.desc(), records.c.serial.desc())
    return connection.scalars(query.limit(last)).all()[::-1]


def read_rows(
    connection: Connection, run_id: str, serials: Sequence[int], *, blobs: bool = True
) -> Iterator[Record]:
    """These records in this order, a few at a time. A damaged one is named and left out."""
    blob = records.c.blob if blobs else literal(b"", LargeBinary).label("blob")
    query = select(records.c.serial, *_PLACE, records.c.stepping, records.c.superseded, records.c.data, blob)
    for start in range(0, len(serials), _ROWS_A_QUERY):
        group = serials[start : start + _ROWS_A_QUERY]
        try:
            rows = {
                row.serial: row for row in connection.execute(query.where(records.c.serial.in_(group))).all()
            }
            found = [_unpack(connection, rows[serial], blobs) for serial in group]
        except (DatabaseError, CorruptDataError) as error:
            if isinstance(error, DatabaseError) and not is_damage(error):
                raise
            found = []
            if len(group) > 1:
                for serial in group:
                    found += read_rows(connection, run_id, [serial], blobs=blobs)
            else:
                kind, name, step, _ = connection.execute(
                    select(*_PLACE).where(records.c.serial == group[0])
                ).one()
                report_damage(f"the {kind} {name!r} at step {step} of run {run_id}")
        yield from found


def list_records(connection: Connection, run_id: str, kind: str) -> dict[str, list[int]]:
    """The steps at which each name has a current record of that kind."""
    query = select(records.c.name, records.c.step).where(
        records.c.run_id == run_id, records.c.kind == kind, ~records.c.superseded
    )
    found: dict[str, list[int]] = {}
    for name, step in connection.execute(query.order_by(records.c.name, records.c.step)):
        found.setdefault(name, []).append(step)
    return found


def read_latest(
    connection: Connection, run_id: str, kind: str, *, names: int, last: int | None
) -> list[Record]:
    query = select(records.c.name).where(
        records.c.run_id == run_id, records.c.kind == kind, ~records.c.superseded
    )
    serials = [
        serial
        for name in sorted(connection.scalars(query.distinct()))[:names]
        for serial in _serials(connection, run_id, kind, name, False, (None, None), last)
    ]
    return sorted(read_rows(connection, run_id, serials, blobs=False), key=lambda record: record.step)


def _unpack(connection: Connection, row: Row[*tuple[Any, ...]], with_blob: bool) -> Record:
    blob = blob_of(connection, row.kind, row.name, row.blob) if with_blob else b""
    data = unpack_json(row.data)
    checksum = data.pop(_CHECKSUM, None)
    if with_blob and not _is_whole(blob, checksum, data.get("format")):
        raise CorruptDataError("its checksum is wrong")
    return Record(row.kind, row.name, row.step, row.time, data, blob, Stepping(row.stepping), row.superseded)


def _is_whole(blob: bytes, checksum: int | None, image_format: object) -> bool:
    """The first release stored no checksum, but a PNG file has its own."""
    if checksum is not None or not blob or image_format != "png":
        return checksum in (None, zlib.crc32(blob))
    from PIL import Image

    try:
        Image.open(io.BytesIO(blob)).verify()
    except (OSError, SyntaxError):
        return False
    return True
