"""Decode scalar events by the thousand.

A writer's events differ only in their time, step, tag and value. So one event is taken apart, and all others
of its length whose remaining bytes are the same are read as the columns of a matrix. Whatever fits no such
layout is left for protobuf.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from google.protobuf.message import DecodeError
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

from ...db.model import Floats, Ints
from .framing import Block
from .tensors import scalar_of

_FEWEST_ROWS = 16  # below this, protobuf is quicker
_MOST_LAYOUTS = 12  # tried for each length
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5

Matrix = NDArray[np.uint8]


@dataclass(frozen=True)
class TagPoints:
    """One value from each of several events."""

    rows: Ints  # the events' positions in the block
    series: Ints
    steps: Ints
    times: Floats
    values: Floats


@dataclass
class _Layout:
    time: slice | None = None
    step: slice | None = None
    values: list[tuple[slice, slice]] = field(default_factory=list)  # where each tag and its number lie

    def fixed_bits(self, length: int) -> Matrix:
        mask = np.full(length, 0xFF, np.uint8)
        for hole in (self.time, *(part for pair in self.values for part in pair)):
            mask[hole or slice(0)] = 0
        mask[self.step or slice(0)] = 0x80  # a varint's continuation bits
        return mask


def decode_scalars(block: Block, tags: dict[str, int]) -> tuple[list[TagPoints], Ints]:
    """Return what could be read in bulk, and the positions of the other events. New tags join `tags`."""
    data = np.frombuffer(block.data, np.uint8)
    columns: list[TagPoints] = []
    unread = np.ones(len(block.starts), bool)
    lengths, counts = np.unique(block.lengths, return_counts=True)
    for length in lengths[(counts >= _FEWEST_ROWS) & (lengths > 0)].tolist():
        rows = np.flatnonzero(block.lengths == length)
        matrix = sliding_window_view(data, length)[block.starts[rows]]
        for _ in range(_MOST_LAYOUTS):
            if len(rows) < _FEWEST_ROWS:
                break
            layout = _learn(matrix[0].tobytes())
            if layout is None:
                rows, matrix = rows[1:], matrix[1:]
                continue
            alike = ~((matrix ^ matrix[0]) & layout.fixed_bits(length)).any(axis=1)
            try:
                columns += _read(layout, matrix[alike], rows[alike], tags)
                unread[rows[alike]] = False
            except UnicodeDecodeError:
                break  # protobuf will name the event at fault
            rows, matrix = rows[~alike], matrix[~alike]
    return columns, np.flatnonzero(unread)


def _read(layout: _Layout, matrix: Matrix, rows: Ints, tags: dict[str, int]) -> list[TagPoints]:
    times = _floats(matrix[:, layout.time]) if layout.time else np.zeros(len(rows))
    steps = np.zeros(len(rows), np.uint64)
    for place, digits in enumerate(matrix[:, layout.step or slice(0)].T):
        steps |= (digits & 0x7F).astype(np.uint64) << np.uint64(7 * place)
    return [
        TagPoints(
            rows, _tag_ids(matrix[:, tag], tags), steps.view(np.int64), times, _floats(matrix[:, number])
        )
        for tag, number in layout.values
    ]


def _floats(columns: Matrix) -> Floats:
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return np.ascontiguousarray(columns).view(f"<f{columns.shape[1]}")[:, 0].astype(np.float64)


def _tag_ids(text: Matrix, tags: dict[str, int]) -> Ints:
    """Number the distinct rows, refining the grouping by eight bytes at a time."""
    padded = np.zeros((len(text), -(-text.shape[1] // 8) * 8), np.uint8)
    padded[:, : text.shape[1]] = text
    groups = np.zeros(len(text), np.int64)
    for words in padded.view(np.uint64).T:
        if (words != words[0]).any():
            distinct, ranks = np.unique(words, return_inverse=True)
            refined = groups * len(distinct) + ranks
            groups = np.unique(refined, return_inverse=True)[1] if groups.any() else ranks
    examples = np.empty(int(groups.max()) + 1, np.int64)
    examples[groups] = np.arange(len(text))
    ids = [tags.setdefault(text[row].tobytes().decode(), len(tags)) for row in examples.tolist()]
    return np.array(ids, np.int64)[groups]


def _learn(payload: bytes) -> _Layout | None:
    """The layout of an event that holds float32 or float64 scalars and nothing else."""
    try:
        values = Event.FromString(payload).summary.value
    except (DecodeError, UnicodeDecodeError):
        return None
    if not values or any(scalar_of(value) is None for value in values):
        return None
    try:
        event = _unique_fields(payload, slice(0, len(payload)))
        layout = _Layout(event.pop((1, _FIXED64), None), event.pop((2, _VARINT), None))
        summary = event.pop((5, _BYTES))
        for value, (_, span) in zip(values, _fields(payload, summary), strict=True):
            parts = _unique_fields(payload, span)
            if value.HasField("simple_value"):
                number = parts[2, _FIXED32]
            else:
                number = _number_in_tensor(payload, parts[8, _BYTES], value.tensor.dtype)
            layout.values.append((parts[1, _BYTES], number))
    except (KeyError, ValueError):
        return None
    return None if event else layout


def _number_in_tensor(payload: bytes, tensor: slice, dtype: int) -> slice:
    width, list_field = {1: (4, 5), 2: (8, 6)}[dtype]  # DT_FLOAT in float_val, DT_DOUBLE in double_val
    parts = _unique_fields(payload, tensor)
    (number,) = (span for (key, _), span in parts.items() if key in (4, list_field))  # 4: tensor_content
    if number.stop - number.start != width:
        raise ValueError("not one number")
    return number


def _unique_fields(payload: bytes, message: slice) -> dict[tuple[int, int], slice]:
    fields = list(_fields(payload, message))
    if len(dict(fields)) != len(fields):
        raise ValueError("a field is repeated")
    return dict(fields)


def _fields(payload: bytes, message: slice) -> Iterator[tuple[tuple[int, int], slice]]:
    """Each field's number and wire type, and where its content lies, in a message that protobuf accepted."""
    position = message.start
    while position < message.stop:
        key, start = _varint(payload, position)
        if key & 7 == _VARINT:
            position = _varint(payload, start)[1]
        elif key & 7 == _BYTES:
            length, start = _varint(payload, start)
            position = start + length
        else:
            position = start + {_FIXED64: 8, _FIXED32: 4}[key & 7]
        yield (key >> 3, key & 7), slice(start, position)


def _varint(payload: bytes, position: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(payload[position : position + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, position + place + 1
    raise ValueError("an unfinished varint")
