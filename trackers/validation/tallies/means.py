"""Metrics that are the mean of one value a prediction."""

from collections.abc import Callable, Iterator

import numpy as np

from ..arrays import Array, Part
from ..report import Report
from .base import SumTally
from .scoring import Scored


class Mean(SumTally[Scored]):
    """The mean of `value` over the predictions that count."""

    def __init__(self, name: str, value: Callable[[Scored], Array]) -> None:
        super().__init__()
        self._name, self._value = name, value

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        ops, amounts = chunk.ops, chunk.counted if chunk.amounts is None else chunk.amounts
        yield {"sum": ops.total(chunk.weighted(self._value(chunk))), "count": ops.total(amounts)}

    def report(self, report: Report) -> None:
        report.metrics[self._name] = float(self.sums["sum"] / self.sums["count"])


class Perplexity(Mean):
    """The exponential of the mean over all tokens, which no mean of batches' perplexities equals."""

    def __init__(self) -> None:
        super().__init__("log_loss", lambda scored: scored.log_loss)

    def report(self, report: Report) -> None:
        super().report(report)
        report.metrics["perplexity"] = float(np.exp(report.metrics["log_loss"]))


class ExactMatch(SumTally[Scored]):
    """Multilabel accuracy as scikit-learn defines it: the share of examples with every label right."""

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        ops, counted = chunk.ops, chunk.counted
        asked, wrong = ops.count(counted) > 0, ops.count(counted & (chunk.predicted != chunk.labels)) > 0
        if chunk.weights is not None:
            asked, wrong = (ops.where(each, chunk.weights, 0.0) for each in (asked, wrong))
        yield {"count": ops.total(asked), "wrong": ops.total(wrong)}

    def report(self, report: Report) -> None:
        report.metrics["accuracy"] = float((self.sums["count"] - self.sums["wrong"]) / self.sums["count"])
