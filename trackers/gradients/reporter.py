"""Turns one watched model's measurements into series, records and facts."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

from numpy.typing import ArrayLike

from ...core.names import TOTAL
from ..recording.clock import now
from ..recording.recorder import Recorder
from ..recording.values import Pending
from .evidence import EvidenceLog
from .hand_clipping import HandClipping
from .histogram import histogram
from .measurement import Measurement, Parameter, parameter_series
from .names import prefixed, series_name
from .schedule import Schedule

# Routed experts and dropped layers lose and regain gradients at nearly every step.
_EXACT_GRADIENT_CHANGES = 100


class Description(TypedDict, total=False):
    framework: str
    optimizer: str | None
    clipping: Literal["before", "after", "unknown"]  # whether the norms are from before it or after
    accumulation: int | None
    per_micro_batch: bool | None
    estimated_updates: bool


class Reporter:
    """Writes the series of the model that is watched under one name, or under none. It holds no tensor."""

    def __init__(self, recorder: Recorder, model_name: str | None, every: int) -> None:
        self.recorder = recorder
        recorder.steps.follow_updates()
        self.model_name = model_name
        self.schedule = Schedule(every)
        self.evidence = EvidenceLog(recorder, model_name)
        self._total_name = series_name("grad_norm", model_name, TOTAL)
        self._unclipped_name = series_name("grad_norm", model_name, "unclipped")
        self._rate_name = series_name("optim", model_name, "lr")
        self.may_be_local = False  # whether a backward pass may leave this rank's own gradients, unaveraged
        self._hand_clipping = HandClipping()
        self._unclipped_count = 0
        self._held_back: list[tuple[int, float, float]] = []  # step, norm and time
        self._rates_differ = False
        self._table: tuple[list[Parameter], int] | None = None
        self._missing: list[str] | None = None
        self._gradient_changes = 0
        self._description: dict[str, Any] = {}

    def claim(self, step: int | None = None) -> int:
        """Count one optimizer step, and return its step: the one given, or else by the run's step rules."""
        return (
            self.recorder.steps.claim(self._total_name)
            if step is None
            else self.recorder.steps.place([self._total_name], step)
        )

    def report(self, step: int, measured: Measurement, sample: bool) -> None:
        """Write one optimizer step's series."""
        if values := self.values(step, measured, sample):
            self.recorder.write(values, step)

    def report_when_ready(self, step: int, pending: Pending) -> None:
        """Write values at `step`: now if they have arrived from their device, else from the background."""
        if not pending.ready():
            self.recorder.write_later(pending, step)
        elif values := pending.result():
            self.recorder.write(values, step)

    def report_total(
        self, step: int, total: float, rates: Sequence[float], before: float | None, exact: bool
    ) -> None:
        """Write a step that is not sampled, from its total norm alone, which must be finite."""
        values = self._rates(rates)
        values[self._total_name] = total
        if before is not None:
            values |= self.unclipped(step, before, total, exact)
        self.recorder.write(values, step)

    def unclipped(self, step: int, before: float, total: float, exact: bool) -> dict[str, float]:
        """The unclipped norm's point, if one is to be written now.

        Unless `exact`, `before` is the norm at the end of backward, and what changed it since is unknown.
        """
        if self.recorder.user_logs(self._unclipped_name):
            return {}
        norm = (
            before if exact else self._hand_clipping.unclipped(before, total, may_be_local=self.may_be_local)
        )
        if norm is None:
            return {}
        self._unclipped_count += 1
        if self._held_back:
            self.flush()
        if self._unclipped_count > 1 or self.recorder.life.finished:
            return {self._unclipped_name: norm}
        # The first waits for the iteration's end, in case the loop logs this series itself.
        self.recorder.life.on_flush(self.flush)
        self._held_back.append((step, norm, now()))
        return {}

    def flush(self) -> None:
        held_back, self._held_back = self._held_back, []
        for step, norm, moment in held_back:
            if not self.recorder.user_logs(self._unclipped_name):
                self.recorder.write({self._unclipped_name: norm}, step, time=moment)

    def values(self, step: int, measured: Measurement, sample: bool) -> dict[str, float]:
        """One optimizer step's series: per parameter too, if `sample` or the total is not finite."""
        values = self._rates(measured.learning_rates)
        if (total := measured.total) is not None:
            values[self._total_name] = total
            if not math.isfinite(total):
                self.evidence.non_finite(step, measured.gradient_norms)
                sample = True
        if measured.unclipped is not None:
            values[self._unclipped_name] = measured.unclipped
        if sample:
            values.update(parameter_series(measured, self.model_name))
        return values

    def _rates(self, rates: Sequence[float]) -> dict[str, float]:
        # Once apart, groups keep their own series, even where a schedule brings them all to 0.
        self._rates_differ = self._rates_differ or len(set(rates)) > 1
        if self._rates_differ:
            return {f"{self._rate_name}/{group}": rate for group, rate in enumerate(rates)}
        return {self._rate_name: rates[0]} if rates else {}

    def missing(self, step: int, paths: Sequence[str], sample: bool = True) -> None:
        """Say which trainable parameters have no gradient at this step. Only changes are stored."""
        absent = list(paths)
        if absent == self._missing or (self._gradient_changes >= _EXACT_GRADIENT_CHANGES and not sample):
            return
        before = set(self._missing or ())
        self._missing = absent
        self._gradient_changes += 1
        data = {
            "missing": absent,
            "began": [path for path in absent if path not in before],
            "ended": sorted(before.difference(absent)),
        }
        self._record("gradient_state", step, data)

    def parameters(self, step: int, table: Sequence[Parameter], foreign: int = 0) -> None:
        """Store the parameter table, if it differs from the last one.

        `foreign` counts the tensors that the optimizer holds and no watched model has.
        """
        if (list(table), foreign) == self._table:
            return
        self._table = list(table), foreign
        rows = [{**vars(row), "shape": list(row.shape), "count": math.prod(row.shape)} for row in table]
        self._record("parameters", step, {"parameters": rows, "strays": foreign})

    def histogram(
        self,
        step: int,
        section: Literal["weights", "gradients"],
        path: str,
        values: ArrayLike,
        count: int | None = None,
    ) -> None:
        """Store the histogram of `values`, a sample from a tensor of `count` elements."""
        name = series_name(section, self.model_name, path)
        self.recorder.record("histogram", name, histogram(values, count), step=step)

    def describe(self, **given: Unpack[Description]) -> None:
        """Add to the fact that says what this model's norms mean. What is not given stays as it was."""
        description = {**self._description, "scope": self.model_name, "every": self.schedule.every}
        description.update({key: value for key, value in given.items() if value is not None})
        if description != self._description:
            self._description = description
            self.recorder.fact(
                "gradients" if self.model_name is None else f"gradients/{self.model_name}", description
            )

    def _record(self, kind: str, step: int, data: dict[str, Any]) -> None:
        self.recorder.record(
            kind, prefixed(self.model_name, "model"), {"scope": self.model_name, **data}, step=step
        )


class Reporters:
    """A run's reporters, one for each model name."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._by_name: dict[str | None, Reporter] = {}

    def get(self, name: str | None, every: int) -> Reporter:
        """The reporter for `name`, which from now on samples one step in `every`. Checks both arguments."""
        if name is not None and not (isinstance(name, str) and name.strip("/ ")):
            raise ValueError(f"`name` must be text such as 'critic', or None, but got {name!r}.")
        if isinstance(every, bool) or not isinstance(every, numbers.Integral) or every < 1:
            raise ValueError(f"`every` must be a whole number of steps, 1 or more, but got {every!r}.")
        if name not in self._by_name:
            self._by_name[name] = Reporter(self.recorder, name, int(every))
        self._by_name[name].schedule.every = int(every)
        return self._by_name[name]

    def for_logged_gradients(self) -> Reporter:
        """The unnamed reporter. Unless `watch` has set its pace, each call of `log_gradients` is a sample."""
        return self._by_name.get(None) or self.get(None, every=1)
