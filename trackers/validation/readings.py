"""The ways in which a pass's outputs can be read, tallied side by side until the data rules them out.

Outputs between 0 and 1 may be probabilities or logits, and the classes of a (batch, 8, 8) tensor may be on
either axis. One batch cannot always tell, and tallies cannot be converted afterwards.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from .arrays import Array, HostPart, Ops
from .intake import Table
from .options import Options
from .pipeline import Outbox, Pipeline
from .report import Report
from .shapes import FIRST, LAST
from .tallies.soundness import unlike_probabilities
from .tasks import make_plan

_GLIMPSE = 1024  # outputs; among so many logits there is nearly always one that gives them away


class Reading(NamedTuple):
    axis: int
    probabilities: bool


class Readings:
    """Nearly always only one reading is left after the first batch, or two for probabilities."""

    def __init__(
        self, options: Options, outbox: Outbox, width: int, axes: Collection[int], *, per_pixel: bool
    ) -> None:
        self.width, self.per_pixel = width, per_pixel
        self._options, self._outbox = options, outbox
        self._guessing = options.probabilities is None and options.task != "regression"
        kinds = (True, False) if self._guessing else (bool(options.probabilities),)
        # In the order of preference.
        self.pipelines = {
            Reading(axis, kind): Pipeline(
                make_plan(options, width, probabilities=kind, per_pixel=per_pixel), outbox
            )
            for kind in kinds
            for axis in axes
        }
        self._fed = False

    def feed(self, ops: Ops, table: Table) -> None:
        if len(table.outputs) == 1:
            self.keep([reading for reading in self.pipelines if reading.axis in table.outputs])
        for reading, pipeline in list(self.pipelines.items()):
            outputs = table.outputs.get(reading.axis, next(iter(table.outputs.values())))
            if self._guessing and reading.probabilities:
                if not self._fed:
                    self._glimpse(ops, reading, outputs, table.targets)
                if reading not in self.pipelines or pipeline.plan.has_unlike_probabilities():
                    self.pipelines.pop(reading, None)
                    continue
            pipeline.feed(ops, outputs, table.targets, table.weights)
        self._fed = True

    def keep(self, readings: Collection[Reading]) -> None:
        """Drop the other readings, unless that leaves none."""
        self.pipelines = {k: v for k, v in self.pipelines.items() if k in readings} or self.pipelines

    def flush(self) -> None:
        for pipeline in list(self.pipelines.values()):
            pipeline.flush()

    def report(self, loss: float | None) -> Report:
        """Report by the reading that suits the whole pass. `loss` is the user's own, if there is one."""
        reports = {}
        for reading, pipeline in self.pipelines.items():
            if not (self._guessing and reading.probabilities) or pipeline.plan.has_only_probabilities():
                reports[reading] = report = Report()
                for tally in pipeline.plan.tallies:
                    tally.report(report)
        # Rows that add up to 1 are no accident, even if the loss takes them for logits.
        if self._options.task in ("multiclass", "tokens"):
            reports = {k: v for k, v in reports.items() if k.probabilities} or reports
        gaps = {k: _gap(report.metrics.get("log_loss"), loss) for k, report in reports.items()}
        agreeing = [reading for reading in reports if gaps[reading] < 1e-4]
        reading = min(agreeing, key=gaps.__getitem__) if agreeing else next(iter(reports))
        report, other = reports[reading], reports.get(reading._replace(axis=FIRST))
        if self._guessing:
            report.warnings.pop("outputs", None)
        if self._options.task != "regression":
            report.details["outputs"] = "probabilities" if reading.probabilities else "logits"
        if not agreeing and reading.axis == LAST and other and _is_better(other, report):
            report.warnings["axis"] = (
                "took the last axis for the classes, but the shapes also fit classes on axis 1. If they are "
                "there, pass outputs.movedim(1, -1)."
            )
        return report

    def _glimpse(self, ops: Ops, reading: Reading, outputs: Array, labels: Array) -> None:
        """Look at the first rows alone, which spares most passes of logits a second set of tallies."""
        rows = max(_GLIMPSE // self.width, 1)
        unlike = unlike_probabilities(ops, outputs[:rows], labels[:rows])
        self._outbox.post(ops, {"unlike": ops.total(unlike)}, partial(self._rule_out, reading))

    def _rule_out(self, reading: Reading, part: HostPart) -> None:
        if part["unlike"]:
            self.pipelines.pop(reading, None)


def _gap(log_loss: float | None, loss: float | None) -> float:
    if log_loss is None or not loss or not math.isfinite(log_loss - loss):
        return math.inf
    return abs(log_loss / loss - 1)


def _is_better(one: Report, other: Report) -> bool:
    return one.metrics["accuracy"] > other.metrics["accuracy"] + 0.1
