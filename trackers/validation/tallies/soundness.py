"""Withdraw metrics that the outputs cannot support: NaN outputs, and logits taken for probabilities."""

import math
from collections.abc import Iterator

from ..arrays import Part
from ..report import Report
from ..scoring import Scored
from .base import SumTally

_SUM_TOLERANCE = 0.02  # bfloat16 has three digits
_NEED_PROBABILITIES = ("log_loss", "calibration_error", "perplexity")


class Soundness(SumTally[Scored]):
    """Reports last, since it overrules the other tallies."""

    def __init__(self, *, probabilities: bool) -> None:
        super().__init__()
        self._probabilities = probabilities

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        ops = chunk.ops
        broken = chunk.broken if chunk.exclusive else ops.count(chunk.broken) > 0
        part = {"broken": ops.total(broken)}
        # One row that is no probability settles it for logits, and spares all later chunks this work.
        if self._probabilities or not self.sums.get("unlike"):
            values = (
                chunk.outputs if ops.dtype(chunk.outputs) == "float64" else ops.cast(chunk.outputs, "float32")
            )
            if chunk.exclusive:
                unlike = (ops.min(values) < 0) | (abs(ops.sum(values) - 1) > _SUM_TOLERANCE)
                telling = chunk.counted
            else:
                unlike = (values < 0) | (values > 1 + 1e-6)
                telling = chunk.counted & (values != 0)  # a layer initialized to zero gives logits of 0
            part |= {"unlike": ops.total(unlike & chunk.counted), "telling": ops.total(telling)}
        yield part

    def report(self, report: Report) -> None:
        broken, unlike = int(self.sums["broken"]), int(self.sums["unlike"])
        if broken:
            report.withdraw(broken)
        elif self._probabilities and unlike:
            report.metrics |= {name: math.nan for name in _NEED_PROBABILITIES if name in report.metrics}
            report.details.pop("calibration", None)
            report.warnings["outputs"] = (
                'was told outputs="probabilities", but they look like logits: some lie outside 0 to 1, or a '
                'row of classes does not add up to 1. Pass outputs="logits", or apply the softmax or sigmoid.'
            )
        elif not self._probabilities and not unlike and self.sums["telling"]:
            report.warnings["outputs"] = (
                "took the outputs for logits, but all of them look like probabilities. If the model ends "
                'in a softmax or sigmoid, pass outputs="probabilities", or its metrics are wrong.'
            )
