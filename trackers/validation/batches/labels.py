"""Turn targets into class indices, and catch those that are none without waiting for their device."""

import math

from ..arrays import Array, HostPart, Ops, Part
from ..options import Options
from .shapes import FIRST, LAST

IGNORED = -1

_ONE_HOT_TOLERANCE = 0.05  # smoothed labels in half precision


class BatchError(ValueError):
    """A target is no class, or a weight is none. It is the user's to mend, wherever it comes to light."""


def one_hot_axis(ops: Ops, targets: Array) -> int:
    """Find the axis along which targets add up to 1. This waits for the device, once in a pass."""
    values = ops.cast(targets[:1], "float32")
    last, first = (
        float(ops.total(abs(sums - 1) <= _ONE_HOT_TOLERANCE)) / math.prod(sums.shape)
        for sums in (ops.sum(values), ops.sum(ops.channels_last(values)))
    )
    return FIRST if first > last else LAST


def decode_labels(
    ops: Ops, targets: Array, classes: int, ignore_index: int | None, wanted: Array | None, *, one_hot: bool
) -> tuple[Array, Part]:
    """Give int64 labels with IGNORED for those to skip, and a part for `check_labels`.

    Rows that are not `wanted` are skipped whatever their targets.
    """
    values = ops.cast(targets, "float32" if one_hot else "float64")
    if one_hot:
        labels, found = ops.argmax(values), ops.sum(values)
        good = (abs(found - 1) <= _ONE_HOT_TOLERANCE) & (ops.min(values) >= 0)
        first = values[:, 0]
    else:
        labels, found, first = ops.cast(values, "int64"), values, values
        good = (ops.cast(labels, "float64") == values) & (labels >= 0) & (labels < classes)
    bad = ~good
    if ignore_index is not None and not (one_hot and ignore_index in (0, 1)):
        kept = first != ignore_index
        good, bad = good & kept, bad & kept
    if one_hot and ignore_index is not None:
        good = good & (labels != ignore_index)
    if wanted is not None:
        wanted = wanted if len(good.shape) == 1 else wanted[:, None]
        good, bad = good & wanted, bad & wanted
    bad, found = ops.flatten(bad), ops.flatten(found)
    # The size of the largest and its sign name an offender, in shapes that do not depend on the values.
    offenders = ops.where(bad, found, 0.0)
    name = "sum" if one_hot else "label"
    check = {"bad": ops.total(bad), name: ops.max(offenders), "least": ops.min(offenders)}
    return ops.where(good, labels, IGNORED), check


def check_labels(options: Options, classes: int, part: HostPart) -> None:
    """Raise when the host learns of a bad target: at once from a CPU, a few batches later from a GPU."""
    if not part["bad"]:
        return
    example = float(part.get("label", part.get("sum", 0.0))) or float(part["least"])
    if "sum" in part:
        raise BatchError(
            f"{options.call} read the targets as one-hot, as they have the shape of the outputs, but a "
            f"row of them adds up to {example:g} or has a negative entry. Pass the outputs first; "
            'for several labels an example, use validation("multilabel").'
        )
    allowed = "0 or 1" if classes == 2 else f"whole numbers from 0 to {classes - 1}"
    raise BatchError(
        f"{options.call} needs targets that are {allowed}, but got the label {example:.12g}. Number the "
        f"classes from 0, or pass a label to be skipped as ignore_index (now {options.ignore_index})."
    )
