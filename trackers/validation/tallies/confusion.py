"""Counts of true against predicted classes, and the metrics that follow from them exactly."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import HostPart, Part
from ..matrix import DENSE_CLASSES, Counts, SparseMatrix, whole_if_possible
from ..report import Report, largest
from .base import SumTally, Tally
from .scoring import Scored

_MOST_CELLS = 1 << 18  # kinds of mistake kept where a dense matrix is out of the question
_MOST_WAITING = 1 << 15


class Confusion(Tally[Scored]):
    """For one class a row, binary included. Keeps the cells that occur, by `true * classes + predicted`."""

    def __init__(self, classes: int, ignored: int | None, *, binary: bool, per_pixel: bool) -> None:
        self._ignored = ignored if ignored is not None and 0 <= ignored < classes else None
        self._classes, self._binary, self._per_pixel = classes, binary, per_pixel
        self._cells: Counts = np.zeros(0, np.int64)
        self._counts: Counts = np.zeros(0)
        self._waiting: list[tuple[Counts, Counts]] = []
        self._waiting_cells = 0
        # Counts of the mistakes whose cells were dropped, by true and by predicted class, keep metrics exact.
        self._dropped = np.zeros((2, classes))

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        ops, size = chunk.ops, self._classes**2
        cells = ops.flatten(ops.where(chunk.counted, chunk.labels * self._classes + chunk.predicted, size))
        if size <= cells.shape[0]:
            yield {"dense": ops.bincount(cells, size + 1, chunk.amounts)}
        else:
            yield {"cells": cells} if chunk.amounts is None else {"cells": cells, "counts": chunk.amounts}

    def add(self, part: HostPart) -> None:
        if "dense" in part:
            cells = np.flatnonzero(part["dense"])
            counts = part["dense"][cells]
        else:
            cells = part["cells"]
            counts = part.get("counts", np.ones_like(cells))
        counted = cells < self._classes**2
        self._dropped += part.get("dropped", 0)
        self._waiting.append((cells[counted], counts[counted]))
        self._waiting_cells += len(cells) + 64  # the arrays themselves take memory too
        if self._waiting_cells > max(_MOST_WAITING, len(self._cells) // 4):
            self._settle()

    def export(self) -> Iterator[HostPart]:
        self._settle()
        yield {"cells": self._cells, "counts": self._counts, "dropped": self._dropped}

    def report(self, report: Report) -> None:
        self._settle()
        rows, columns = np.divmod(self._cells, self._classes)
        shape = (self._classes, self._classes)
        counts, dropped = whole_if_possible(self._counts), whole_if_possible(self._dropped)
        report.matrix = SparseMatrix(shape, rows, columns, counts, complete=not dropped.any())
        right = report.matrix.diagonal()
        true, predicted = report.matrix.sum(1) + dropped[0], report.matrix.sum(0) + dropped[1]
        figures = _per_class(right, true, predicted)
        if self._ignored is not None:  # predicting it is a mistake of the true class, and it has no figures
            figures["iou"][self._ignored] = np.nan
        report.per_class |= figures
        report.details["majority_share"] = float(true.max() / true.sum())
        report.metrics["accuracy"] = float(right.sum() / true.sum())
        chosen = [1] if self._binary else np.flatnonzero(figures["iou"] >= 0)
        _report_means(report, figures, chosen, per_pixel=self._per_pixel)
        report.metrics["mcc"] = _matthews(right.tolist(), true.tolist(), predicted.tolist())

    def _settle(self) -> None:
        cells, counts = map(np.concatenate, zip((self._cells, self._counts), *self._waiting, strict=True))
        self._waiting, self._waiting_cells = [], 0
        self._cells, places = np.unique(cells, return_inverse=True)
        self._counts = np.bincount(places, counts, len(self._cells))
        if self._classes > DENSE_CLASSES and len(self._cells) > _MOST_CELLS + self._classes:
            self._drop_rarest()

    def _drop_rarest(self) -> None:
        rows, columns = np.divmod(self._cells, self._classes)
        keep = rows == columns
        keep[largest(self._counts, _MOST_CELLS)] = True
        for margin, classes in zip(self._dropped, (rows, columns), strict=True):
            np.add.at(margin, classes[~keep], self._counts[~keep])
        self._cells, self._counts = self._cells[keep], self._counts[keep]


class LabelConfusion(SumTally[Scored]):
    """For multilabel: a 2 by 2 matrix for each label."""

    def __init__(self, labels: int, *, per_pixel: bool) -> None:
        super().__init__()
        self._labels, self._per_pixel = labels, per_pixel

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        ops, size = chunk.ops, 4 * self._labels
        cells = 4 * ops.arange(self._labels)[None, :] + 2 * chunk.labels + chunk.predicted
        cells = ops.flatten(ops.where(chunk.counted, cells, size))
        yield {"cells": ops.bincount(cells, size + 1, chunk.amounts)[:size]}

    def report(self, report: Report) -> None:
        cells = whole_if_possible(self.sums["cells"]).reshape(self._labels, 4)
        rows, columns = np.nonzero(cells)
        report.matrix = SparseMatrix((self._labels, 2, 2), rows, columns, cells[rows, columns])
        rejected, false_alarms, missed, right = cells.T
        figures = _per_class(right, right + missed, right + false_alarms)
        report.per_class |= figures
        present = np.flatnonzero(right + missed + false_alarms)
        _report_means(report, figures, present, per_pixel=self._per_pixel)
        each = [
            _matthews([no, yes], [no + alarms, misses + yes], [no + misses, alarms + yes])
            for no, alarms, misses, yes in cells[present].tolist()
        ]
        report.metrics["mcc"] = math.fsum(each) / max(len(each), 1)
        report.metrics["label_accuracy"] = float((rejected + right).sum() / cells.sum())


def _per_class(right: Counts, true: Counts, predicted: Counts) -> dict[str, NDArray[Any]]:
    """A ratio with nothing to divide by is 0, as in scikit-learn. Only an absent class's IoU is NaN."""
    return {
        "support": true,
        "precision": right / np.where(predicted, predicted, 1),
        "recall": right / np.where(true, true, 1),
        "f1": 2 * right / np.where(true + predicted, true + predicted, 1),
        "iou": right / (true + predicted - right),
    }


def _report_means(report: Report, figures: dict[str, NDArray[Any]], chosen: Any, *, per_pixel: bool) -> None:
    for name in ("precision", "recall", "f1", "iou")[: 4 if per_pixel else 3]:
        report.metrics[name] = float(np.nansum(figures[name][chosen]) / max(len(chosen), 1))


def _matthews(right: list[float], true: list[float], predicted: list[float]) -> float:
    """In Python's integers: with billions of pixels the squares overflow int64, and floats would cancel."""
    count = sum(true)
    covariance = sum(right) * count - sum(a * b for a, b in zip(true, predicted, strict=True))
    spread = math.prod(sum(counts) ** 2 - sum(a * a for a in counts) for counts in (true, predicted))
    return covariance / math.sqrt(spread) if spread > 0 else 0.0
