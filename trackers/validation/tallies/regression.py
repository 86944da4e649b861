"""MAE, RMSE and R², each the mean over the outputs, as in scikit-learn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, HostPart, Ops, Part
from ..report import Report
from .base import Tally


@dataclass(frozen=True)
class Paired:
    """A chunk of predictions and targets, both shaped (rows, outputs)."""

    ops: Ops
    outputs: Array
    targets: Array


class Errors(Tally[Paired]):
    """Keeps the targets' spread about their mean. Raw squares would cancel for targets such as timestamps."""

    def __init__(self, width: int) -> None:
        self._count = self._broken = 0
        self._origin = np.zeros(width)  # some target; means are offsets from it, and so keep their digits
        self._mean, self._spread, self._absolute, self._squared = np.zeros((4, width))

    def reduce(self, chunk: Paired) -> Iterator[Part]:
        ops = chunk.ops
        targets = ops.transpose(ops.cast(chunk.targets, "float64"))
        outputs = ops.cast(chunk.outputs, "float64")
        errors = ops.transpose(outputs) - targets
        rows = targets.shape[1]
        offsets = targets - targets[:, :1]
        mean = ops.sum(offsets) / rows
        deviations = offsets - mean[:, None]
        yield {
            "count": ops.adopt(rows),
            "broken": ops.total(ops.count(outputs != outputs) > 0),
            "origin": ops.copy(targets[:, 0]),
            "mean": mean,
            "spread": ops.sum(deviations * deviations),
            "absolute": ops.sum(abs(errors)),
            "squared": ops.sum(errors * errors),
        }

    def add(self, part: HostPart) -> None:
        count = int(part["count"])
        if not self._count:
            self._origin = part["origin"].astype(np.float64)
        total = self._count + count
        shift = (part["origin"] - self._origin) + part["mean"] - self._mean
        self._spread += part["spread"] + shift**2 * (self._count * count / total)
        self._mean += shift * (count / total)
        self._absolute += part["absolute"]
        self._squared += part["squared"]
        self._broken += int(part["broken"])
        self._count = total

    def export(self) -> Iterator[HostPart]:
        yield {
            "count": np.array(self._count),
            "broken": np.array(self._broken),
            "origin": self._origin,
            "mean": self._mean,
            "spread": self._spread,
            "absolute": self._absolute,
            "squared": self._squared,
        }

    def report(self, report: Report) -> None:
        # For constant targets scikit-learn gives 1 to a perfect fit and 0 to any other.
        constant = np.where(np.isfinite(self._squared), self._squared == 0, np.nan)
        r2 = np.where(self._spread == 0, constant, 1 - self._squared / self._spread)
        report.metrics["mae"] = float(np.mean(self._absolute / self._count))
        report.metrics["rmse"] = float(np.mean(np.sqrt(self._squared / self._count)))
        report.metrics["r2"] = float(np.mean(r2)) if self._count > 1 else math.nan
        if self._broken:
            report.withdraw(self._broken)
