"""AUROC and average precision, each class against the rest, in bounded memory."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array, HostPart, Ops, Part
from ..batches.labels import IGNORED
from ..report import Report, largest
from .band import Band, Floats, Tolerance
from .base import Tally
from .ranking_curves import Estimate, RankingCurves
from .scoring import Scored

MOST_CLASSES = 2048  # each holds 32 kB of scores between sorts
_MOST_CURVES = 20

# Each key is the most classes that its tolerance is for.
# Over many classes errors average out, while time and memory add up.
_TOLERANCES = {
    16: Tolerance(of_rank=0.001, of_all=0.0005, exact_up_to=16384),
    256: Tolerance(of_rank=0.004, of_all=0.001, exact_up_to=2048),
    MOST_CLASSES: Tolerance(of_rank=0.008, of_all=0.002, exact_up_to=1024),
}


class Ranking(Tally[Scored]):
    """Scores are sorted and thinned on their device, many rows at a time; the host keeps two bands a class.

    The bands hold negated scores, so that the most confident come first.
    """

    def __init__(self, width: int, *, binary: bool) -> None:
        self._width, self._binary = width, binary
        self._tolerance = next(tolerance for most, tolerance in _TOLERANCES.items() if width <= most)
        self._rows_at_once = min(max((1 << 20) // width, 4096), 1 << 16)
        self._held: list[tuple[Array, Array, Array | None]] = []
        self._held_rows = 0
        self._ops: Ops | None = None
        self._weighted = False
        self._bands = [[Band.empty()] * width for _ in ("negatives", "positives")]

    def reduce(self, chunk: Scored) -> Iterator[Part]:
        assert chunk.scores is not None
        self._ops = chunk.ops
        self._held.append((-chunk.scores, chunk.labels, chunk.weights))  # all three are our own copies
        self._held_rows += chunk.labels.shape[0]
        # The host's work goes with the number of sorts, so a device sorts as many rows as it has room for.
        room = 0 if chunk.ops.on_host else chunk.ops.chunk // 8 // max(self._width, 4)
        if self._held_rows >= max(self._rows_at_once, room):
            yield from self.flush()

    def flush(self) -> Iterator[Part]:
        ops, held, rows = self._ops, self._held, self._held_rows
        self._held, self._held_rows = [], 0
        if ops is None or not held:
            return
        labels = ops.concatenate([labels for _, labels, _ in held])
        if held[0][2] is not None:  # which scores to keep depends on the weights, so the host does it
            scores, weights = (ops.concatenate([each[column] for each in held]) for column in (0, 2))
            yield {"scores": scores, "labels": labels, "weights": weights}
            return
        at_once = max(ops.chunk // 8 // rows, 2)  # each number is copied several times below
        for start in range(0, self._width, at_once):
            some = slice(start, start + at_once)
            classes = ops.arange(self._width)[some]
            values = ops.transpose(ops.concatenate([scores[:, some] for scores, _, _ in held]))
            if len(labels.shape) == 1:
                positive = labels[None, :] == classes[:, None]
                negative = ~positive & (labels != IGNORED)[None, :]
            else:
                answers = ops.transpose(labels[:, some])
                positive, negative = answers == 1, answers == 0
            for side, chosen in enumerate((negative, positive)):
                yield {"bands": classes + side * self._width, **self._summarize(ops, values, chosen)}

    def _summarize(self, ops: Ops, values: Array, chosen: Array) -> Part:
        """Sort the chosen values to the front of each row, and keep those at certain ranks."""
        counts, ordered = ops.count(chosen), ops.sort(ops.where(chosen, values, math.inf))
        rows = values.shape[1]
        shares = self._tolerance.shares(rows)
        if rows <= max(len(shares), self._tolerance.exact_up_to):
            return {"counts": counts, "values": ordered}
        limit = counts[:, None]
        wanted = ops.cast(ops.cast(limit, "float64") * ops.adopt(shares)[None, :], "int64")
        # No rank is below its own place in the list: where shares are closer than that, every value is kept.
        dense = ops.arange(len(shares))[None, :] + 1
        ranks = ops.where(wanted > dense, wanted, dense)
        ranks = ops.where(ranks < limit, ranks, limit)
        kept = ops.take(ordered, ops.where(ranks > 0, ranks - 1, 0))
        return {"counts": counts, "values": kept, "ranks": ranks}

    def add(self, part: HostPart) -> None:
        self._weighted |= "weights" in part
        if "scores" in part:
            self._add_weighted(part["scores"], part["labels"], part["weights"])
            return
        if "knots" in part:
            self._merge(int(part["band"]), Band(part["knots"], part["low"], part["high"]))
            return
        every = np.arange(1, part["values"].shape[1] + 1)
        for row, (number, count) in enumerate(
            zip(part["bands"].tolist(), part["counts"].tolist(), strict=True)
        ):
            if count:
                ranks = part["ranks"][row] if "ranks" in part else every
                end = np.searchsorted(ranks, count) + 1
                self._merge(number, Band.of_sorted(part["values"][row, :end], ranks[:end]))

    def _add_weighted(self, scores: Floats, labels: NDArray[np.int64], weights: Floats) -> None:
        for index in range(self._width):
            answers = labels[:, index] if labels.ndim == 2 else np.where(labels < 0, labels, labels == index)
            for side in (0, 1):
                if (chosen := answers == side).any():
                    band = Band.of_weighted(scores[chosen, index], weights[chosen])
                    self._merge(index + side * self._width, band)

    def _merge(self, number: int, band: Band) -> None:
        side, index = divmod(number, self._width)
        self._bands[side][index] = (self._bands[side][index] + band).pruned(self._tolerance)

    def export(self) -> Iterator[HostPart]:
        for number, band in enumerate(self._bands[0] + self._bands[1]):
            if band.count:
                part = {"band": np.array(number), "knots": band.knots, "low": band.low, "high": band.high}
                yield part | ({"weights": np.array(True)} if self._weighted else {})

    def report(self, report: Report) -> None:
        negatives, positives = self._bands
        support = np.array([band.count for band in positives])
        shown = set(largest(support, _MOST_CURVES).tolist())
        found: dict[str, dict[int, Estimate]] = {"auroc": {}, "average_precision": {}}
        curves = []
        for index in np.flatnonzero(support).tolist():
            curve = RankingCurves(positives[index], negatives[index], least=0 if self._weighted else 1)
            number = 1 if self._binary else index
            found["average_precision"][number] = curve.average_precision()
            if negatives[index].count:
                found["auroc"][number] = curve.auroc()
                if index in shown:
                    curves.append({"class": number, **curve.drawn()})
        for name, estimates in found.items():
            column = report.per_class[name] = np.full(2 if self._binary else self._width, np.nan)
            column[list(estimates)] = [estimate.value for estimate in estimates.values()]
            report.metrics[name] = float(np.nanmean(column)) if estimates else math.nan
            if estimates:
                report.error_bounds[name] = float(np.mean([each.bound for each in estimates.values()]))
        if curves:
            report.details["curves"] = curves
        else:
            report.warnings["one-class"] = "has targets of one class only, so auroc is NaN."
