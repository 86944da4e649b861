"""AUROC, average precision and their curves for one class, from the summaries of its scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .band import Band, Floats, align

_DRAWN_POINTS = 100


@dataclass(frozen=True)
class Estimate:
    """The value that scikit-learn would give lies within `bound` of `value`."""

    value: float
    bound: float

    @classmethod
    def between(cls, low: float, value: float, high: float) -> "Estimate":
        return cls(value, 0.0 if low == high else max(high - value, value - low))


class RankingCurves:
    """True and false positives at each threshold, from the strictest on. Needs at least one positive."""

    def __init__(self, positives: Band, negatives: Band, least: float = 1) -> None:
        """`least` is the smallest amount that one example can count for."""
        self._least = least
        _, ours, theirs = align(positives, negatives)
        self._true_low, self._true_high = positives.low[ours], positives.high[ours]
        self._false_low, self._false_high = negatives.low[theirs], negatives.high[theirs]
        self._true = (self._true_low + self._true_high) / 2
        self._false = (self._false_low + self._false_high) / 2

    def auroc(self) -> Estimate:
        """The area only grows as positives move up and negatives down, so the bands' edges bound it."""
        return Estimate.between(
            _area(self._true_low, self._false_high),
            _area(self._true, self._false),
            _area(self._true_high, self._false_low),
        )

    def average_precision(self) -> Estimate:
        """The mean, over the positives, of the precision at each one's own score."""
        value = np.diff(self._true) @ _precision(self._true[1:], self._false[1:])
        # The positives numbered from one of these counts to the next share an earliest and a latest place.
        counts = np.unique(np.concatenate([self._true_low, self._true_high]))
        early, late = (
            np.searchsorted(self._true_high, counts[1:]),
            np.searchsorted(self._true_low, counts[1:]),
        )
        worst = _precision(
            np.maximum(self._true_low[early], counts[:-1] + self._least), self._false_high[late]
        )
        best = _precision(self._true_high[late], self._false_low[early])
        sizes, total = np.diff(counts), counts[-1]
        return Estimate.between(
            float(sizes @ worst / total), float(value / total), float(sizes @ best / total)
        )

    def drawn(self) -> dict[str, Any]:
        """Give both curves as points at about even distances along each."""
        recall, false_rate = self._true / self._true[-1], self._false / self._false[-1]
        precision = _precision(self._true, self._false)
        precision[0] = precision[1]
        roc, pr = _spread(false_rate, recall), _spread(recall, precision)
        return {"roc": {"fpr": roc[0], "tpr": roc[1]}, "pr": {"recall": pr[0], "precision": pr[1]}}


def _area(true: Floats, false: Floats) -> float:
    return float(np.diff(false) @ (true[1:] + true[:-1]) / (2 * true[-1] * false[-1]))


def _precision(true: Floats, false: Floats) -> Floats:
    return true / np.where(true + false, true + false, 1)


def _spread(x: Floats, y: Floats) -> tuple[list[float], list[float]]:
    travelled = np.concatenate([[0.0], np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))])
    marks = np.searchsorted(travelled, np.linspace(0, travelled[-1], _DRAWN_POINTS - 1))
    kept = np.unique(np.append(marks, len(x) - 1))
    return x[kept].round(5).tolist(), y[kept].round(5).tolist()
