"""The count, the loss and custom metrics: values that the user supplies, weighted by what they stand for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from .arrays import Array, Ops, Part
from .report import Report
from .shapes import Shape, squeezed
from .tallies.base import SumTally

LOSS = "loss"


@dataclass(frozen=True)
class Rows:
    """What a batch counts: examples, or their pixels or tokens."""

    lead: Shape
    real: int  # how much of the first axis is no sampler's padding
    counted: Array | None = None  # (real rows, cells a row); None where nothing can be ignored
    cell_shapes: tuple[Shape, ...] = ()  # shapes with a value for each of an example's several outputs

    @property
    def real_rows(self) -> int:
        return self.real * math.prod(self.lead[1:])


@dataclass(frozen=True)
class Supplied:
    """A batch's loss and custom values, on its device."""

    ops: Ops
    rows: Rows
    values: dict[str, Array]
    count: int | None
    scored: bool  # whether the task's own metrics saw this batch
    has_outputs: bool


class Averages(SumTally[Supplied]):
    """A name's sum and weight are kept apart, so that a short batch counts for no more than it holds."""

    def reduce(self, chunk: Supplied) -> Iterator[Part]:
        ops, rows = chunk.ops, chunk.rows
        counted = None if rows.counted is None else ops.count(rows.counted) > 0
        count = ops.adopt(float(rows.real_rows)) if counted is None else ops.total(counted)
        given = count if chunk.count is None else ops.adopt(chunk.count * rows.real / rows.lead[0])
        part = {"with outputs" if chunk.has_outputs else "loss alone": count if chunk.scored else given}
        for name, values in chunk.values.items():
            flat = ops.flatten(ops.cast(values, "float64"))
            if name == LOSS and flat.shape[0] == 1:
                weights = ops.flatten(ops.cast(given, "float64"))
            else:
                flat, weights = _weigh(ops, name, flat, tuple(values.shape), rows, counted)
            # The mean loss of a batch with no token to count is NaN, and must not spoil the rest.
            part[f"sum/{name}"] = ops.sum(ops.where(weights > 0, flat * weights, 0.0))
            part[f"weight/{name}"] = ops.sum(weights)
        yield part

    @property
    def count(self) -> int:
        """A loss that came in an update of its own is about examples that have been counted already."""
        return round(float(self.sums.get("with outputs", self.sums.get("loss alone", 0))))

    def report(self, report: Report) -> None:
        for key, total in self.sums.items():
            kind, _, name = key.partition("/")
            if kind == "sum":
                report.metrics[name] = float(total / self.sums[f"weight/{name}"])
                report.error_bounds.pop(name, None)
        report.metrics["count"] = self.count


def _weigh(
    ops: Ops, name: str, flat: Array, shape: Shape, rows: Rows, counted: Array | None
) -> tuple[Array, Array]:
    """Give the values that are no padding, and the weight of each."""
    size, lead = flat.shape[0], rows.lead
    short = squeezed(shape)
    by_rows = short in (lead[: len(short)], (math.prod(lead),)) or shape == lead
    if not by_rows and shape not in rows.cell_shapes:
        raise ValueError(_wrong_shape(name, shape, lead))
    real = size * rows.real // lead[0]
    flat = flat[:real]
    if not real:
        return flat, flat
    if counted is None:
        weights = ops.cast(ops.arange(real) >= 0, "float64") * (rows.real_rows / real)
    elif by_rows:
        weights = ops.cast(ops.count(ops.reshape(counted, (real, -1))), "float64")
    else:
        weights = ops.flatten(ops.cast(rows.counted, "float64")) * (rows.real_rows / real)
    # A sentence's loss is a mean over its tokens, but its custom score, an exact match say, is its own.
    if name != LOSS and by_rows:
        weights = ops.cast(weights > 0, "float64")
    return flat, weights


def _wrong_shape(name: str, shape: Shape, lead: Shape) -> str:
    if name == LOSS:
        return (
            f"loss must be the batch's mean, or one value an example, shaped {lead}, but is shaped {shape}."
        )
    advice = "Check that outputs and targets do not broadcast."
    if math.prod(shape) == 1:
        advice = "Leave out the mean: it is taken over the whole set."
    return (
        f"metrics[{name!r}] must return one value an example, shaped {lead}, but returned {shape}. {advice}"
    )
