"""Give each row of a batch its sample weight, and catch those that are none without waiting for a device."""

import math

from ..arrays import Array, HostPart, Ops, Part
from .labels import BatchError
from .shapes import Shape


def row_weights(ops: Ops, weights: Array, lead: Shape) -> tuple[Array, Part]:
    """Give a float64 weight for each row, and a part for `check_weights`."""
    shape, rows = tuple(weights.shape), math.prod(lead)
    fitting = [_without_ones(lead[:axes]) for axes in range(1, len(lead) + 1)]
    if _without_ones(shape) not in (*fitting, (rows,)):
        each = f"{lead[:1]} or {lead}" if len(lead) > 1 else lead
        raise ValueError(
            f"weights must have one value an example, token or pixel, shaped {each}, but is shaped {shape}. "
            "For class weights, pass class_weights[targets]."
        )
    values = ops.flatten(ops.cast(weights, "float64"))
    good = (values >= 0) & (values < math.inf)
    return _repeated(ops, ops.where(good, values, 0.0), rows), {"bad": ops.total(~good)}


def check_weights(part: HostPart) -> None:
    if part["bad"]:
        raise BatchError(
            f"weights must be finite and 0 or more, but {int(part['bad'])} of a batch's are not."
        )


def _repeated(ops: Ops, values: Array, rows: int) -> Array:
    times = rows // values.shape[0]
    return (
        values if times == 1 else ops.flatten(values[:, None] * ops.cast(ops.arange(times) >= 0, "float64"))
    )


def _without_ones(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
