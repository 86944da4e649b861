"""MAE, RMSE and R², each the mean over the outputs, as in scikit-learn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, HostPart, Ops, Part
from ..report import Report
from .base import SumTally


@dataclass(frozen=True)
class Paired:
    """A chunk of predictions and targets, both shaped (rows, outputs), and any weights of the rows."""

    ops: Ops
    outputs: Array
    targets: Array
    weights: Array | None


class Errors(SumTally[Paired]):
    """Keeps the targets' spread about their mean. Raw squares would cancel for targets such as timestamps."""

    def __init__(self, width: int) -> None:
        self.sums = dict.fromkeys(("count", "weight", "broken", "absolute", "squared"), np.zeros(()))
        self._origin = np.zeros(width)  # some target; means are offsets from it, and so keep their digits
        self._mean, self._spread = np.zeros((2, width))

    def reduce(self, chunk: Paired) -> Iterator[Part]:
        ops = chunk.ops
        targets = ops.transpose(ops.cast(chunk.targets, "float64"))
        outputs = ops.transpose(ops.cast(chunk.outputs, "float64"))
        count = weight = ops.adopt(float(targets.shape[1]))
        origin, weights = targets[:, :1], 1.0
        if chunk.weights is not None:  # a row with no weight may hold anything, even NaN
            weights = chunk.weights[None, :]
            count, weight = ops.total(weights > 0), ops.total(weights)
            heaviest = ops.arange(targets.shape[1])[None, :] == ops.argmax(weights)[:, None]
            origin = ops.sum(ops.where(heaviest, targets, 0.0))[:, None]
            targets, outputs = (ops.where(weights > 0, each, origin) for each in (targets, outputs))
        errors, offsets = outputs - targets, targets - origin
        mean = ops.sum(offsets * weights) / ops.cast(weight, "float64")
        deviations = offsets - mean[:, None]
        yield {
            "count": count,
            "weight": weight,
            "broken": ops.total(ops.count(ops.transpose(outputs != outputs)) > 0),
            "origin": ops.copy(origin[:, 0]),
            "mean": mean,
            "spread": ops.sum(deviations * deviations * weights),
            "absolute": ops.sum(abs(errors) * weights),
            "squared": ops.sum(errors * errors * weights),
        }

    def add(self, part: HostPart) -> None:
        if not (weight := float(part["weight"])):
            return
        if not (before := float(self.sums["weight"])):
            self._origin = part["origin"].astype(np.float64)
        total = before + weight
        shift = (part["origin"] - self._origin) + part["mean"] - self._mean
        self._spread += part["spread"] + shift**2 * (before * weight / total)
        self._mean += shift * (weight / total)
        super().add({name: part[name] for name in self.sums})

    def export(self) -> Iterator[HostPart]:
        yield {**self.sums, "origin": self._origin, "mean": self._mean, "spread": self._spread}

    def report(self, report: Report) -> None:
        squared, weight = self.sums["squared"], self.sums["weight"]
        # For constant targets scikit-learn gives 1 to a perfect fit and 0 to any other.
        constant = np.where(np.isfinite(squared), squared == 0, np.nan)
        r2 = np.where(self._spread == 0, constant, 1 - squared / self._spread)
        report.metrics["mae"] = float(np.mean(self.sums["absolute"] / weight))
        report.metrics["rmse"] = float(np.mean(np.sqrt(squared / weight)))
        report.metrics["r2"] = float(np.mean(r2)) if self.sums["count"] > 1 else math.nan
        if broken := int(self.sums["broken"]):
            report.withdraw(broken)
