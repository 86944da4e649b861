"""Expected calibration error: how far stated probabilities are from how often they come true."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Part
from ..matrix import whole_if_possible
from ..report import Report
from .base import SumTally
from .scoring import Scored

BINS = 15


class Calibration(SumTally[Scored]):
    """Bins the probability of the predicted class, or for yes-or-no labels that of yes."""

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        ops = chunk.ops
        counted = ops.flatten(chunk.counted)
        confidence = ops.where(counted, ops.flatten(chunk.confidence), 0.0)
        bins = ops.where(counted, ops.cast(ops.clip(confidence * BINS, 0, BINS - 1), "int64"), BINS)
        yield {
            "count": ops.bincount(bins, BINS + 1, chunk.amounts)[:BINS],
            "confidence": ops.bincount(bins, BINS + 1, chunk.weighted(chunk.confidence))[:BINS],
            "came_true": ops.bincount(bins, BINS + 1, chunk.weighted(chunk.came_true))[:BINS],
        }

    def report(self, report: Report) -> None:
        used = self.sums["count"] > 0
        count, confidence, came_true = (
            self.sums[name][used] for name in ("count", "confidence", "came_true")
        )
        report.metrics["calibration_error"] = float(np.abs(confidence - came_true).sum() / count.sum())
        report.details["calibration"] = {
            "confidence": (confidence / count).tolist(),
            "accuracy": (came_true / count).tolist(),
            "count": whole_if_possible(count).tolist(),
        }
