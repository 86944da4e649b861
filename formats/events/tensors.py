"""Numbers out of a `TensorProto`, in each of the ways that writers encode them."""

import math
from typing import Any

import numpy as np
from tensorboard.compat.proto import types_pb2 as types

from ...db.model import Floats

# For each type: how `tensor_content` is laid out, and the list field that holds the values otherwise.
_ENCODINGS = {
    types.DT_FLOAT: ("<f4", "float_val"),
    types.DT_DOUBLE: ("<f8", "double_val"),
    types.DT_HALF: ("<u2", "half_val"),
    types.DT_BFLOAT16: ("<u2", "half_val"),
    types.DT_BOOL: ("u1", "bool_val"),
    types.DT_INT8: ("i1", "int_val"),
    types.DT_INT16: ("<i2", "int_val"),
    types.DT_INT32: ("<i4", "int_val"),
    types.DT_INT64: ("<i8", "int64_val"),
    types.DT_UINT8: ("u1", "int_val"),
    types.DT_UINT16: ("<u2", "int_val"),
    types.DT_UINT32: ("<u4", "uint32_val"),
    types.DT_UINT64: ("<u8", "uint64_val"),
}
# These plugins store a number or an empty tensor that is no measurement.
_NOT_SCALARS = frozenset({"hparams", "mesh", "pr_curves", "histograms", "custom_scalars", "gradwatch"})


def scalar_of(value: Any) -> float | None:
    """The one number in a `Summary.Value`, or None if it holds something else."""
    kind = value.WhichOneof("value")
    if kind == "simple_value":
        return float(value.simple_value)
    if kind != "tensor" or value.metadata.plugin_data.plugin_name in _NOT_SCALARS:
        return None
    if any(size != 1 for size in shape_of(value.tensor)):
        return None
    numbers = numbers_of(value.tensor)
    return None if numbers is None else float(numbers[0])


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple(dimension.size for dimension in tensor.tensor_shape.dim)


def numbers_of(tensor: Any) -> Floats | None:
    """The tensor's values, flat; None unless they are real numbers and as many as its shape says."""
    if tensor.dtype not in _ENCODINGS:
        return None
    layout, list_field = _ENCODINGS[tensor.dtype]
    content = tensor.tensor_content
    if len(content) % np.dtype(layout).itemsize:
        return None
    stored = np.frombuffer(content, layout) if content else np.array(getattr(tensor, list_field))
    if len(stored) != math.prod(shape_of(tensor)[:64]):
        return None
    with np.errstate(invalid="ignore"):  # signalling NaNs
        if list_field == "half_val":
            bits = stored.astype(np.int64).astype(np.uint32)
            if (bits > 0xFFFF).any():  # PyTorch writes the bits of a float32 here
                stored = bits.view(np.float32)
            elif tensor.dtype == types.DT_HALF:
                stored = bits.astype(np.uint16).view(np.float16)
            else:
                stored = (bits << np.uint32(16)).view(np.float32)
        return stored.astype(np.float64)
