"""The two shapes of answer: binary columns, and JSON parts that are sent only when they changed."""

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from starlette.responses import Response

Columns = Mapping[str, NDArray[Any]]


def columns_response(items: Sequence[tuple[Mapping[str, Any], Columns]]) -> Response:
    """The length of a JSON header, the header, then each item's columns as little-endian float64.

    JSON has no NaN or infinity and is slow to parse. These columns are used in place as typed arrays.
    """
    described = [
        {**fields, "columns": {name: each.size for name, each in own.items()}} for fields, own in items
    ]
    header = json.dumps(described).encode()
    header += b" " * (-(len(header) + 4) % 8)  # a Float64Array must start at a multiple of 8
    data = [np.asarray(column, "<f8").tobytes() for _, own in items for column in own.values()]
    body = b"".join([struct.pack("<I", len(header)), header, *data])
    # Floats hardly compress, and trying takes longer than reading them did.
    return Response(body, media_type="application/octet-stream", headers={"Content-Encoding": "identity"})


def changed_parts(parts: Mapping[str, Any], have: Mapping[str, Any], **rest: Any) -> Response:
    """Send the parts whose digest is not the one in `have`, and every part's digest."""
    digests = {name: f"{zlib.crc32(json.dumps(part).encode()):x}" for name, part in parts.items()}
    changed = {name: part for name, part in parts.items() if have.get(name) != digests[name]}
    return Response(json.dumps({"parts": changed, "digests": digests, **rest}), media_type="application/json")
