"""Check one batch and put it in the form that the tallies take. A batch that raises has added nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .arrays import Array, Ops, Part, ops_for
from .averages import LOSS, Rows, Supplied
from .labels import IGNORED, decode_labels
from .options import Options
from .padding import Padding
from .shapes import Layout, Shape, find_layout, squeezed


@dataclass(frozen=True)
class Table:
    """The real rows of a batch's outputs, and their targets or labels."""

    layout: Layout
    outputs: Array
    targets: Array
    label_check: Part | None


class Intake:
    """Reads the batches of one pass."""

    def __init__(self, options: Options, loader: Any, warn: Callable[[str, str], None]) -> None:
        self._options, self._warn = options, warn
        # A loss may come in an update of its own, which is then no further batch of the shard.
        self.padding, self._loss_padding = Padding(loader), Padding(loader)
        self._width: int | None = None

    def read(
        self, outputs: Any, targets: Any, supplied: dict[str, Any], count: Any
    ) -> tuple[Supplied, Table | None] | None:
        """Give the loss and custom values, and the outputs if the task scores them. None if empty."""
        task = self._options.task
        count = _check_count(count)
        if task and outputs is not None and targets is None:
            raise ValueError(
                f"{self._options.call} got outputs without targets. Call update(outputs, targets)."
            )
        if outputs is None and not supplied:
            raise ValueError(
                "update() got neither outputs nor a loss. Call update(outputs, targets, loss=loss)."
            )
        ops = ops_for(*((outputs, targets) if task else ()), *supplied.values())
        values = {name: _adopt(ops, _called(name), value) for name, value in supplied.items()}
        table = None
        if task and outputs is not None:
            found = self._tabulate(ops, _adopt(ops, "outputs", outputs), _adopt(ops, "targets", targets))
            if found is None:
                return None
            table, rows = found
        else:
            rows = self._count_rows(ops, outputs, targets, values, count)
        if not math.prod(rows.lead):
            return None
        if 0 < rows.real < rows.lead[0] and LOSS in values and math.prod(values[LOSS].shape) == 1:
            self._warn(
                "padded-loss",
                "got the mean loss of a batch that holds a DistributedSampler's repeated example, which "
                "cannot be taken out of a mean. For an exact loss, pass one value an example "
                '(reduction="none").',
            )
        return Supplied(ops, rows, values, count, table is not None, outputs is not None), table

    def _tabulate(self, ops: Ops, outputs: Array, targets: Array) -> tuple[Table, Rows] | None:
        options, shape = self._options, tuple(outputs.shape)
        if shape[:1] == (0,) == tuple(targets.shape[:1]):
            return None
        layout = find_layout(options, shape, tuple(targets.shape))
        if not math.prod(shape):
            return None
        if options.task == "binary" and self._width is None and layout.lead[1:][-1:] == (2,):
            self._warn(
                "two-scores",
                f"got outputs and targets shaped {shape}, and counts each number as a prediction. For two "
                'scores an example with one-hot targets, use validation("multiclass").',
            )
        self._check_width(layout.width)
        exclusive = options.task in ("multiclass", "tokens")
        outputs = ops.reshape(outputs, (-1, layout.width))
        targets = ops.reshape(targets, (-1,) if exclusive and not layout.one_hot else (-1, layout.width))
        check = None
        if options.task != "regression":
            classes = layout.width if exclusive else 2
            targets, check = decode_labels(
                ops, targets, classes, options.ignore_index, one_hot=layout.one_hot
            )
        real = self.padding.real_part(layout.lead[0])
        if real < layout.lead[0]:
            end = real * math.prod(layout.lead[1:])
            outputs, targets = outputs[:end], targets[:end]
        counted = None if check is None else (targets[:, None] if exclusive else targets) != IGNORED
        rows = Rows(layout.lead, real, counted, cell_shapes=() if exclusive else (shape,))
        return Table(layout, outputs, targets, check), rows

    def _check_width(self, width: int) -> None:
        options = self._options
        if self._width not in (None, width):
            raise ValueError(
                f"{options.call} got {width} outputs on the last axis, after {self._width} in earlier "
                "batches. Put the classes last; flatten values of varying number with reshape(-1)."
            )
        named = options.classes is not None and options.task not in ("binary", "regression")
        if named and options.classes is not None and len(options.classes) != width:
            raise ValueError(
                f"classes has {len(options.classes)} names, but the outputs have {width} classes on their "
                "last axis. Give one name for each."
            )
        self._width = width

    def _count_rows(
        self, ops: Ops, outputs: Any, targets: Any, values: dict[str, Array], count: int | None
    ) -> Rows:
        """For a batch that the task does not score: find how many examples or tokens its values are about."""
        padding = self.padding if outputs is not None else self._loss_padding
        if self._options.task == "tokens" and targets is not None:
            tokens = _adopt(ops, "targets", targets)
            lead = squeezed(tuple(tokens.shape))
            real = padding.real_part(lead[0]) if lead[0] else 0
            tokens = ops.reshape(ops.cast(tokens, "float64"), (math.prod(lead), 1))[
                : real * math.prod(lead[1:])
            ]
            ignored = self._options.ignore_index
            return Rows(lead, real, None if ignored is None else tokens != ignored)
        shapes: list[Shape] = [
            tuple(each.shape) for each in (targets, outputs) if len(getattr(each, "shape", ()))
        ]
        own = [
            tuple(each.shape) for name, each in values.items() if name != LOSS or not _is_mean(each, count)
        ]
        listed = [(len(each),) for each in (targets, outputs) if isinstance(each, list)]
        if shapes:
            lead = shapes[0][:1]
            shapes += [(math.prod(shape),) for shape in shapes]
        elif own:
            lead = (
                squeezed(own[0]) if own[0] else (count or 2,)
            )  # a custom mean: it fits no batch, and is refused
        elif count is not None or listed:
            lead = (count,) if count is not None else listed[0]
        else:
            lead = (1,)
            self._warn(
                "no-count",
                "got a mean loss and no way to tell how many examples it covers, so every batch counts "
                "as one. Pass count=len(batch), or a short last batch will bias the loss.",
            )
        return Rows(lead, padding.real_part(lead[0]) if lead[0] else 0, cell_shapes=tuple(shapes))


def _is_mean(loss: Array, count: int | None) -> bool:
    """A list of one value is one example's loss, unless `count` says that it covers more."""
    return len(loss.shape) == 0 or (count is not None and math.prod(loss.shape) == 1)


def _called(name: str) -> str:
    return name if name == LOSS else f"The result of metrics[{name!r}]"


def _adopt(ops: Ops, argument: str, value: Any) -> Array:
    try:
        return ops.adopt(value)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and hasattr(value, "shape"):
            raise  # a device's own failure; a list of tensors with gradients fails with this type too
        advice = (
            "Pass the scores alone, such as outputs.logits." if argument == "outputs" else "Convert it first."
        )
        raise TypeError(
            f"{argument} must be a tensor or array of numbers, but got {type(value).__name__} ({error}). "
            + advice
        ) from None


def _check_count(count: Any) -> int | None:
    if count is None:
        return None
    try:
        number = math.nan if isinstance(count, str | bytes | bool) else float(count)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not (number >= 0 and number.is_integer()):
        raise ValueError(f"count must be the batch's number of examples or tokens, but got {count!r:.80}.")
    return int(number)
