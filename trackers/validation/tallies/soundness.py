"""Withdraw metrics that the outputs cannot support: NaN outputs, and logits taken for probabilities."""

import math
from collections.abc import Iterator

from ..arrays import Array, Ops, Part
from ..batches.labels import IGNORED
from ..report import Report
from .base import SumTally
from .scoring import Scored

_SUM_TOLERANCE = 0.02  # bfloat16 has three digits
_NEED_PROBABILITIES = ("log_loss", "calibration_error", "perplexity")


def unlike_probabilities(ops: Ops, outputs: Array, labels: Array) -> Array:
    """Mark the predictions that count, and whose outputs cannot be probabilities."""
    values = outputs if ops.dtype(outputs) == "float64" else ops.cast(outputs, "float32")
    if len(labels.shape) == 1:
        unlike = (ops.min(values) < 0) | (abs(ops.sum(values) - 1) > _SUM_TOLERANCE)
    else:
        unlike = (values < 0) | (values > 1 + 1e-6)
    return unlike & (labels != IGNORED)


class Soundness(SumTally[Scored]):
    """Reports last, since it overrules the other tallies."""

    def __init__(self, *, probabilities: bool, checked: bool) -> None:
        """`checked` says whether to test if the outputs could be probabilities."""
        super().__init__()
        self._probabilities, self._checked = probabilities, checked

    @property
    def unlike(self) -> bool:
        return bool(self.sums.get("unlike"))

    @property
    def all_alike(self) -> bool:
        """Whether the outputs look like probabilities. Zeros alone do not: a new layer may give those."""
        return not self.unlike and bool(self.sums.get("telling"))

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        ops = chunk.ops
        broken = chunk.broken if chunk.exclusive else ops.count(chunk.broken) > 0
        part = {"broken": ops.total(broken)}
        # One row that is no probability settles it, and spares all later chunks this work.
        if self._checked and not self.unlike:
            asked = ops.where(~chunk.broken, chunk.labels, 0) if chunk.exclusive else chunk.labels
            telling = (
                chunk.counted
                if chunk.exclusive
                else chunk.counted & (ops.cast(chunk.outputs, "float64") != 0)
            )
            unlike = unlike_probabilities(ops, chunk.outputs, asked)
            part |= {"unlike": ops.total(unlike), "telling": ops.total(telling)}
        yield part

    def report(self, report: Report) -> None:
        broken = int(self.sums["broken"])
        if broken:
            report.withdraw(broken)
        elif self._probabilities and self.unlike:
            report.metrics |= {name: math.nan for name in _NEED_PROBABILITIES if name in report.metrics}
            report.details.pop("calibration", None)
            report.warnings["outputs"] = (
                'was told outputs="probabilities", but they look like logits: some lie outside 0 to 1, or a '
                'row of classes does not add up to 1. Pass outputs="logits", or apply the softmax or sigmoid.'
            )
        elif not self._probabilities and self.all_alike:
            report.warnings["outputs"] = (
                'was told outputs="logits", but all of them look like probabilities. If the model ends in a '
                'softmax or sigmoid, pass outputs="probabilities" or leave it out, or its metrics are wrong.'
            )
