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
    """A chunk of predictions and targets, both shaped (rows, outputs), and any weights of the rows."""

    ops: Ops
    outputs: Array
    targets: Array
    weights: Array | None


class Errors(Tally[Paired]):
    """Keeps the targets' spread about their mean. Raw squares would cancel for targets such as timestamps."""

    def __init__(self, width: int) -> None:
        self._count, self._weight, self._broken = 0, 0.0, 0
        self._origin = np.zeros(width)  # some target; means are offsets from it, and so keep their digits
        self._mean, self._spread, self._absolute, self._squared = np.zeros((4, width))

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
        if not self._weight:
            self._origin = part["origin"].astype(np.float64)
        total = self._weight + weight
        shift = (part["origin"] - self._origin) + part["mean"] - self._mean
        self._spread += part["spread"] + shift**2 * (self._weight * weight / total)
        self._mean += shift * (weight / total)
        self._absolute += part["absolute"]
        self._squared += part["squared"]
        self._broken += int(part["broken"])
        self._count += int(part["count"])
        self._weight = total

    def export(self) -> Iterator[HostPart]:
        yield {
            "count": np.array(self._count),
            "weight": np.array(self._weight),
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
        report.metrics["mae"] = float(np.mean(self._absolute / self._weight))
        report.metrics["rmse"] = float(np.mean(np.sqrt(self._squared / self._weight)))
        report.metrics["r2"] = float(np.mean(r2)) if self._count > 1 else math.nan
        if self._broken:
            report.withdraw(self._broken)
