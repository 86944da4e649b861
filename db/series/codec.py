"""Packs columns of points into bytes: differences, split into byte planes, compressed with zstd."""

import json
import struct
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import zstandard
from numpy.typing import NDArray

from ..model import Floats, Ints

_HEADER = struct.Struct("<BBIQ")  # format, bytes a value, points, one bit for each plane that is stored
_FORMAT = 1
_KINDS = (np.int64, np.int64, np.float64, np.float64, np.uint8)  # of the columns
_COLUMNS = len(_KINDS)
_OWN_BLOCK_FROM = 256  # points; from here on a plane pays for an entropy table of its own


class CorruptDataError(Exception):
    """Stored bytes fail their checksum or have the wrong shape."""


@dataclass(frozen=True)
class Columns:
    """Points in the order logged. `series` holds each one's series number within its run."""

    series: Ints
    steps: Ints
    times: Floats
    values: Floats
    stepping: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, which: slice | NDArray[Any]) -> Self:
        return type(self)(
            self.series[which], self.steps[which], self.times[which], self.values[which], self.stepping[which]
        )

    def is_in_order(self) -> bool:
        return not np.count_nonzero(self.steps[1:] < self.steps[:-1])

    def in_order(self) -> Self:
        """Sort by step, keeping the order logged within each."""
        return self if self.is_in_order() else self[np.argsort(self.steps, kind="stable")]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls.collect(())
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @classmethod
    def collect(cls, parts: Iterable[Self]) -> Self:
        """`join` for parts that are made one by one. It holds none of them, which halves the memory."""
        buffers = [bytearray() for _ in _KINDS]
        for part in parts:
            for buffer, kind, column in zip(buffers, _KINDS, vars(part).values(), strict=True):
                buffer.extend(np.ascontiguousarray(column, kind).data)
        return cls(*map(np.frombuffer, buffers, _KINDS))

    def sorted_by_series(self) -> Self:
        """Group the points by series, keeping the order within each."""
        return self[self._series_order()]

    def by_series(self) -> Iterator[tuple[int, Self]]:
        """Each series' number and points."""
        order, counts = self._series_order(), np.bincount(self.series)
        numbers = np.flatnonzero(counts)
        start = 0
        for number, end in zip(numbers.tolist(), counts[numbers].cumsum().tolist(), strict=True):
            yield number, self[order[start:end]]
            start = end

    def _series_order(self) -> Ints:
        small = len(self) and self.series.max() < 2**16  # NumPy sorts 16-bit keys in linear time
        return np.argsort(self.series.astype(np.uint16) if small else self.series, kind="stable")


class _Contexts(threading.local):
    """zstd contexts are costly to make, and not safe to share between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Contexts()


def pack(columns: Columns) -> bytes:
    """Values survive bit for bit, and times to the microsecond."""
    count = len(columns)
    bits = np.ascontiguousarray(columns.values).view(np.int64)
    with np.errstate(all="ignore"):
        narrow = columns.values.astype(np.float32)
        is_narrow = np.array_equal(narrow.astype(np.float64).view(np.int64), bits)
        microseconds = np.rint(columns.times * 1e6).astype(np.int64)
    stored_values = narrow.view(np.int32) if is_narrow else bits
    table = np.array([columns.series, columns.steps, microseconds, stored_values, columns.stepping], np.int64)
    first = table[:, 0].astype("<i8").tobytes()
    zigzag = np.subtract(table[:, 1:], table[:, :-1]).astype("<i8", copy=False)
    # Zigzag: small differences of either sign get high bytes of zero, and planes of zeros are left out.
    signs = np.right_shift(zigzag, 63, out=table[:, 1:])
    zigzag <<= 1
    zigzag ^= signs
    used = np.flatnonzero(np.bitwise_or.reduce(zigzag, axis=1).view(np.uint8)).tolist()
    planes = zigzag.view(np.uint8).reshape(_COLUMNS, count - 1, 8)

    header = _HEADER.pack(_FORMAT, 4 if is_narrow else 8, count, sum(1 << plane for plane in used))
    stream = _zstd.compressor.compressobj(size=len(header) + len(first) + len(used) * (count - 1))
    parts = [stream.compress(header + first)]
    for plane in used:
        parts.append(stream.compress(planes[plane // 8, :, plane % 8].tobytes()))
        if count >= _OWN_BLOCK_FROM:
            parts.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    parts.append(stream.flush())
    return b"".join(parts)


def unpack(data: bytes) -> Columns:
    """The inverse of `pack`."""
    raw = _decompress(data)
    try:
        version, width, count, mask = _HEADER.unpack_from(raw)
        if version != _FORMAT:
            raise ValueError(f"unknown format {version}")
        used = [plane for plane in range(_COLUMNS * 8) if mask >> plane & 1]
        first = np.frombuffer(raw, "<i8", _COLUMNS, _HEADER.size)
        stored = np.frombuffer(raw, np.uint8, offset=_HEADER.size + first.nbytes).reshape(
            len(used), count - 1
        )
    except (struct.error, ValueError) as error:
        raise CorruptDataError(str(error)) from None
    table = np.zeros((_COLUMNS, count), "<i8")
    planes = table.view(np.uint8).reshape(_COLUMNS, count, 8)
    for plane, content in zip(used, stored, strict=True):
        planes[plane // 8, 1:, plane % 8] = content
    changing = {plane // 8 for plane in used}
    for number, row in enumerate(table):
        if number in changing:
            row[:] = (row.view("<u8") >> 1).view("<i8") ^ -(row & 1)
            row[0] = first[number]
            np.cumsum(row, out=row)
        else:
            row[:] = first[number]
    series, steps, microseconds, bits, stepping = table
    values = (
        bits.astype(np.int32).view(np.float32).astype(np.float64) if width == 4 else bits.view(np.float64)
    )
    return Columns(series, steps, microseconds / 1e6, values, stepping.astype(np.uint8))


def pack_json(data: Mapping[str, Any]) -> bytes:
    return _zstd.compressor.compress(json.dumps(data, separators=(",", ":")).encode())


def unpack_json(data: bytes) -> dict[str, Any]:
    return dict(json.loads(_decompress(data)))


def _decompress(data: bytes) -> bytes:
    try:
        if zstandard.frame_content_size(data) > 2**30:
            raise CorruptDataError("its stated size is impossible")
        return _zstd.decompressor.decompress(data)
    except (zstandard.ZstdError, TypeError) as error:
        raise CorruptDataError(str(error)) from None
