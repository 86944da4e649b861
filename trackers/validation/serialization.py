"""Tallies as bytes, for other ranks. Plain numbers only: nothing received is ever unpickled."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .arrays import HostPart

Addressed = tuple[int, HostPart]  # a part, and the number of the tally that takes it


def pack(header: dict[str, Any], parts: Iterable[Addressed]) -> bytes:
    """Write one line of JSON that describes the arrays, and then their bytes."""
    index, data = [], []
    for address, part in parts:
        arrays = {name: np.asarray(array) for name, array in part.items()}
        index.append([address, {name: [array.dtype.str, array.shape] for name, array in arrays.items()}])
        data += [array.tobytes() for array in arrays.values()]
    return b"".join([json.dumps([header, index]).encode(), b"\n", *data])


def unpack(message: bytes) -> tuple[dict[str, Any], list[Addressed]]:
    at = message.index(b"\n") + 1
    header, index = json.loads(message[:at])
    parts: list[Addressed] = []
    for address, described in index:
        part = {}
        for name, (dtype, shape) in described.items():
            part[name] = np.frombuffer(message, dtype, math.prod(shape), at).reshape(shape).copy()
            at += part[name].nbytes
        parts.append((address, part))
    return header, parts
