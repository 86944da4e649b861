"""All the tallies of one pass: fed here, merged with other ranks', and turned into a report."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..distributed import RankError
from .arrays import NUMPY
from .averages import LOSS, Averages, Supplied
from .intake import Table
from .labels import LabelCheck, LabelError
from .options import Options
from .pipeline import Outbox, Pipeline
from .report import Report
from .tallies.base import Tally
from .tasks import make_plan
from .wire import pack, unpack

# Label smoothing and extra terms make a training loss larger than the cross-entropy, not smaller.
_SUSPECT_RATIO, _SUSPECT_GAP = 1.5, 0.5


class Ledger:
    """The task's own tallies are made with the first outputs, which tell how many classes there are."""

    def __init__(self, options: Options, warn: Callable[[str, str], None]) -> None:
        self._options, self._warn = options, warn
        self._averages, self._outbox = Averages(), Outbox()
        self._pipeline: Pipeline | None = None
        self._width, self._per_pixel = 0, False
        self._ranks = 1
        self._failed = False

    def add(self, supplied: Supplied, table: Table | None) -> None:
        """Take in one batch."""
        ops = supplied.ops
        (sums,) = self._averages.reduce(supplied)
        # Posting delivers the parts of earlier batches that have arrived, which may fail as well.
        if table is not None and table.label_check is not None:
            classes = table.layout.width if len(table.targets.shape) == 1 else 2
            with self._contained():
                self._outbox.post(ops, table.label_check, LabelCheck(self._options, classes).add)
        with self._contained():
            self._outbox.post(ops, sums, self._averages.add)
        if table is not None and table.outputs.shape[0] and not self._failed:
            pipeline = self._open(table.layout.width, len(table.layout.lead) > 1)
            with self._contained():
                pipeline.feed(ops, table.outputs, table.targets)

    def settle(self) -> None:
        """Wait for the device. After this everything is on the host."""
        with self._contained():
            if self._pipeline and not self._failed:
                self._pipeline.flush()
        while self._outbox:  # the count and the loss wait behind any part that fails
            with self._contained():
                self._outbox.drain()

    def export(self) -> bytes:
        header = {
            "kind": self._kind,
            "width": self._width,
            "per_pixel": self._per_pixel,
            "failed": self._failed,
        }
        tallies = self._tallies if self._scored else self._tallies[:1]
        return pack(header, ((at, part) for at, tally in enumerate(tallies) for part in tally.export()))

    def merge(self, message: bytes) -> None:
        """Add another rank's tallies."""
        header, parts = unpack(message)
        self._ranks += 1
        width = header["width"]
        if header["kind"] != self._kind or (width and self._width and width != self._width):
            raise RankError(
                f"The ranks disagree about the {self._options.scope!r} pass: rank 0 has {self._kind} with "
                f"{self._width} outputs, and rank {self._ranks - 1} has {header['kind']} with {width}. "
                'Give different passes different scopes, or pass ranks="local".'
            )
        self._failed |= header["failed"]
        if width:
            self._open(width, header["per_pixel"])
        tallies = self._tallies
        for at, part in parts:
            tallies[at].add(part)

    def report(self) -> Report:
        report = Report()
        if not self._averages.count:
            report.metrics["count"] = 0
            report.warnings["empty"] = (
                "was empty, so it has no metrics. Check that the loader is not used up, that update() is "
                "called, and that not every target is ignore_index."
            )
            return report
        with self._contained():
            for tally in self._tallies[1:] if self._scored else ():
                tally.report(report)
        if self._failed:
            report = Report(dict.fromkeys(self._metric_names(), math.nan))
        self._averages.report(report)
        if self._options.task == "tokens" and LOSS in report.metrics:
            _reconcile_token_loss(report)
        report.details |= {"task": self._options.task, "count": self._averages.count, "ranks": self._ranks}
        report.details.setdefault("nonfinite", 0)
        if self._width and self._options.task != "regression":
            report.details["class_count"] = 2 if self._options.task == "binary" else self._width
            if self._options.classes and self._options.task != "tokens":
                report.details["classes"] = list(self._options.classes)
        return report

    @property
    def _kind(self) -> str:
        return f"{self._options.call} of {'probabilities' if self._options.probabilities else 'logits'}"

    @property
    def _scored(self) -> bool:
        return self._pipeline is not None and not self._failed

    @property
    def _tallies(self) -> list[Tally[Any]]:
        return [self._averages, *(self._pipeline.plan.tallies if self._pipeline else ())]

    def _open(self, width: int, per_pixel: bool) -> Pipeline:
        if self._pipeline is None:
            self._width, self._per_pixel = width, per_pixel
            self._pipeline = Pipeline(make_plan(self._options, width, per_pixel=per_pixel), self._outbox)
        return self._pipeline

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """A failure here, such as a GPU with no memory to spare, costs only the pass's metrics."""
        try:
            yield
        except LabelError:
            raise
        except Exception as error:  # noqa: BLE001
            self._failed = True
            self._warn(
                "failed", f"could not be computed ({type(error).__name__}: {error}); its metrics are NaN."
            )

    def _metric_names(self) -> list[str]:
        """Learn from one made-up row which metrics the task has, so that `val.result` keeps its keys."""
        names = Report()
        with contextlib.suppress(Exception):
            plan = make_plan(self._options, self._width, per_pixel=self._per_pixel)
            exclusive = self._options.task in ("multiclass", "tokens")
            pipeline = Pipeline(plan, Outbox())
            pipeline.feed(
                NUMPY, np.zeros((1, self._width)), np.zeros(1 if exclusive else (1, self._width), int)
            )
            pipeline.flush()
            for tally in plan.tallies:
                tally.report(names)
        return list(names.metrics)


def _reconcile_token_loss(report: Report) -> None:
    loss = report.metrics[LOSS]
    report.metrics.setdefault("perplexity", float(np.exp(loss)))
    own = report.metrics.get("log_loss", loss)
    if own > loss * _SUSPECT_RATIO and own > loss + _SUSPECT_GAP:
        report.warnings["unshifted"] = (
            f"got a loss of {loss:.3g}, but the outputs' cross-entropy on the targets is {own:.3g}. If the "
            "model shifts its labels itself, pass logits[:, :-1] and labels[:, 1:]."
        )
