"""The TFRecord container: length (8 bytes), its checksum (4), payload, its checksum (4).

A block's records are found and checked with array operations, not one by one. Headers are recognised by their
own checksum, so the same search that frames a sound file finds its way past damage in a broken one.
"""

import functools
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ...db.model import Ints
from ..limits import MAX_RECORD_BYTES

HEADER_BYTES = 12
BLOCK_BYTES = 2 * 2**20
_OVERHEAD = HEADER_BYTES + 4
_MASK_DELTA = 0xA282EAD8
_ALL_ONES = 0xFFFFFFFF
_POLYNOMIAL = 0x82F63B78

Words = NDArray[np.uint32]


@dataclass(frozen=True)
class Block:
    """Whole records with sound checksums."""

    data: bytes
    offset: int  # of `data` in the file
    starts: Ints  # of the payloads in `data`
    lengths: Ints
    end: int  # where in the file to go on


@dataclass(frozen=True)
class Damage:
    """Bytes that could not be read."""

    offset: int
    message: str
    end: int | None = None  # where in the file to go on; None at its end, which a writer may yet complete


def frame(payload: bytes) -> bytes:
    """Wrap one payload as a record."""
    length = struct.pack("<Q", len(payload))
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def starts_with_record(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and _checksum(head[:8]) == head[8:HEADER_BYTES]


def read_blocks(file: BinaryIO, offset: int = 0, block_bytes: int = BLOCK_BYTES) -> Iterator[Block | Damage]:
    """Read from `offset` to the file's present end, holding one block or one large record at a time."""
    size = os.fstat(file.fileno()).st_size
    while offset < size:
        file.seek(offset)
        data = file.read(min(block_bytes, size - offset))
        if len(data) < HEADER_BYTES:
            yield _truncated(offset)
            return
        if not starts_with_record(data):
            found = _next_header(file, offset, size, block_bytes)
            yield _bad_header(offset, found, found)
            offset = found or size
            continue
        length = int.from_bytes(data[:8], "little")
        end = offset + length + _OVERHEAD
        if length > MAX_RECORD_BYTES:
            message = (
                f"the record at byte {offset} claims {length:,} bytes; the limit is {MAX_RECORD_BYTES:,}"
            )
            yield Damage(offset, message, end if end <= size else None)
        elif end > size:
            yield _truncated(offset)
        elif end > offset + len(data):
            yield from _large_record(file, offset, length)
        else:
            heads, lengths = _chain(data)
            end = offset + int(heads[-1] + lengths[-1]) + _OVERHEAD
            yield from _checked(data, offset, heads, lengths, end)
        offset = end


def _truncated(offset: int) -> Damage:
    return Damage(offset, f"truncated inside the record at byte {offset}; the records before it were read")


def _bad_header(offset: int, next_record: int | None, end: int | None) -> Damage:
    lost = (
        "nothing after it can be read" if next_record is None else f"{next_record - offset:,} bytes skipped"
    )
    return Damage(offset, f"corrupt record at byte {offset} (bad length checksum); {lost}", end)


def _bad_payload(offset: int, end: int) -> Damage:
    return Damage(offset, f"corrupt record at byte {offset} (bad data checksum); it was skipped", end)


def _large_record(file: BinaryIO, offset: int, length: int) -> Iterator[Block | Damage]:
    file.seek(offset + HEADER_BYTES)
    payload, end = file.read(length), offset + length + _OVERHEAD
    if _checksum(payload) == file.read(4):
        yield Block(payload, offset + HEADER_BYTES, np.array([0]), np.array([length]), end)
    else:
        yield _bad_payload(offset, end)


def _chain(data: bytes) -> tuple[Ints, Ints]:
    """The whole records from the start of `data`, which holds at least one. Damage leaves gaps."""
    heads, lengths = _headers(data)
    ends = heads + lengths + _OVERHEAD
    following = np.searchsorted(heads, ends)
    has_next = np.append(ends <= len(data), False)[following]
    # The next header found is the next record's, except where a payload itself holds records.
    breaks = np.flatnonzero(~has_next | (following != np.arange(1, len(heads) + 1)))
    pieces, first = [], 0
    while True:
        last = int(breaks[np.searchsorted(breaks, first)])
        pieces.append(np.arange(first, last + 1))
        if not has_next[last]:
            chosen = np.concatenate(pieces)
            return heads[chosen], lengths[chosen]
        first = int(following[last])


def _headers(data: bytes) -> tuple[Ints, Ints]:
    """Every position that holds a length below 2**32 and that length's checksum."""
    if len(data) < HEADER_BYTES:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    zero = np.frombuffer(data, np.uint8) == 0
    count = len(data) - HEADER_BYTES + 1
    pairs = zero[:-1] & zero[1:]
    quads = pairs[:-2] & pairs[2:]
    heads = np.flatnonzero(quads[4 : 4 + count] & ~quads[8 : 8 + count])
    words = _words(data)
    lengths = words[heads]
    low, high = _length_tables()
    sound = low[lengths & 0xFFFF] ^ high[lengths >> 16] == _unmask(words[heads + 8])
    return heads[sound], lengths[sound].astype(np.int64)


def _next_header(file: BinaryIO, offset: int, size: int, block_bytes: int) -> int | None:
    for start in range(offset + 1, size, block_bytes):
        file.seek(start)
        heads, _ = _headers(file.read(block_bytes + HEADER_BYTES))
        if len(heads):
            return start + int(heads[0])
    return None


def _checked(data: bytes, offset: int, heads: Ints, lengths: Ints, end: int) -> Iterator[Block | Damage]:
    starts = heads + HEADER_BYTES
    stops = starts + lengths
    gapless = (stops[:-1] + 4 == heads[1:]).all()
    if gapless and _all_sound(data[: end - offset], np.concatenate((heads + 8, stops))):
        yield Block(data, offset, starts, lengths, end)
        return
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    sound = np.array([_checksum(data[start:stop]) == data[stop : stop + 4] for start, stop in spans])
    yield Block(data, offset, starts[sound], lengths[sound], end)
    for head in heads[~sound].tolist():
        yield _bad_payload(offset + head, end)
    for before in np.flatnonzero(stops[:-1] + 4 != heads[1:]).tolist():
        yield _bad_header(offset + int(stops[before]) + 4, offset + int(heads[before + 1]), end)


def _all_sound(data: bytes, checksums: Ints) -> bool:
    """Check every checksum in one pass of the CRC instruction.

    Each is replaced by the four bytes that, if it is right, return the CRC register to its first state.
    The CRC of the whole is then that of no bytes at all: 0.
    """
    patched = bytearray(data)
    words = _words(patched)
    words[checksums] = _unmask(words[checksums]) ^ np.uint32(_reset_word())
    return _crc(bytes(patched)) == 0


@functools.cache
def _reset_word() -> int:
    register = _ALL_ONES
    for _ in range(32):  # run the register backwards through four bytes
        register = (register ^ _POLYNOMIAL) << 1 | 1 if register >> 31 else register << 1
    return register ^ _ALL_ONES


@functools.cache
def _length_tables() -> tuple[Words, Words]:
    """A CRC is linear, so a length's is the XOR of its low and high halves' entries."""
    of_zero = _crc(bytes(8))
    by_byte = [
        np.array([_crc(struct.pack("<Q", value << shift)) ^ of_zero for value in range(256)], np.uint32)
        for shift in (0, 8, 16, 24)
    ]
    low, high = (np.bitwise_xor.outer(by_byte[i + 1], by_byte[i]).ravel() for i in (0, 2))
    return low ^ np.uint32(of_zero), high


def _words(data: bytes | bytearray) -> Words:
    """The 32-bit word that starts at each byte."""
    return np.ndarray((len(data) - 3,), "<u4", data, strides=(1,))


def _unmask(stored: Words) -> Words:
    rotated = stored - np.uint32(_MASK_DELTA)
    return np.asarray((rotated >> 17) | (rotated << 15), np.uint32)


def _checksum(data: bytes) -> bytes:
    crc = _crc(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL_ONES)


def _crc(data: bytes) -> int:
    library: Any = google_crc32c  # its functions are not annotated
    return int(library.value(data))
