"""Turns a gauge's rows into the series and records of one watched model."""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...db.model import Floats
from ..gradients.measurement import Measurement, Parameter, combined
from ..gradients.names import TOTAL
from ..gradients.reporter import Reporter
from . import tensors
from .clock import Moment
from .layout import Layout, Slot
from .names import Named, named_variables, paths_without_model
from .probes import Reading

Paths = Mapping[Any, str]  # by a slot's key
_INPUTS_DESCRIBED = 3


@dataclass(frozen=True)
class _Seen:
    """The model as it was when a layout was made."""

    paths: Paths
    table: Mapping[int, Parameter]
    strays: int  # variables that the optimizer is given, and that the model no longer has


class Publisher:
    """With no model, the variables that the optimizer is given are all that is known."""

    def __init__(
        self, reporter: Reporter, model: Any, holders: dict[Any, str], complete: bool = False
    ) -> None:
        """`holders` gives the optimizer's class for each variable that one is given, across the run.

        Variables outside the model are left out, unless `complete`.
        """
        self._complete = complete or model is None
        self.reporter = reporter
        self.model = model
        self._holders = holders
        self._seen: weakref.WeakKeyDictionary[Layout, _Seen] = weakref.WeakKeyDictionary()
        self._layout: Layout | None = None
        self._left: Floats = np.empty(0)
        self._identities: dict[str, int] = {}
        self._inputs = 0

    def variables(self) -> dict[int, Named]:
        return {} if self.model is None else named_variables(self.model)

    def meet(self, layout: Layout) -> None:
        """Name a layout's variables. By the time that its rows are published, the model may be another."""
        keys, variables = {slot.key for slot in layout.slots}, self.variables()
        strays = sum(slot.key not in variables and not slot.has_gradient for slot in layout.slots)
        if self._complete:
            others = [slot for slot in layout.weights if slot.key not in variables]
            names = paths_without_model([slot.variable for slot in others])
            variables |= {s.key: Named(name, s.variable) for s, name in zip(others, names, strict=True)}
            strays = 0
        paths: dict[Any, str] = {key: named.path for key, named in variables.items() if key in keys}
        paths |= {slot.key: slot.key for slot in layout.slots if slot.variable is None}
        self._seen[layout] = _Seen(paths, _table(variables), strays)
        if layout.settings.optimizer:
            self._holders.update(dict.fromkeys(keys, layout.settings.optimizer))

    def publish(self, reading: Reading, moment: Moment) -> None:
        layout = reading.layout
        if (seen := self._seen.get(layout)) and seen.paths:
            write = {"step": self._step, "sample": self._sample, "histogram": self._histograms}[reading.kind]
            write(layout, seen.paths, layout.split(reading.kind, reading.row), moment)

    def has_other_weights(self, model: Any = None) -> bool:
        """Whether the weights, or those at the same paths of `model`, are not what the last step left."""
        layout = self._layout
        if layout is None or not layout.fingerprints or layout not in self._seen:
            return False
        paths = self._seen[layout].paths
        by_path = {each.path: each.variable for each in named_variables(model).values()} if model else {}
        marked = []
        for slot, size in layout.fingerprints:
            other = by_path.get(paths.get(slot.key, ""))
            is_alike = other is not None and tuple(other.shape) == slot.shape
            marked.append((other if is_alike else slot.variable, slot.count, size))
        return not np.array_equal(np.concatenate(tensors.tails(marked)), self._left, equal_nan=True)

    def tabulate(self, step: int, layout: Layout | None = None) -> None:
        """Store the parameter table if it has changed, and say so if its paths have other variables."""
        seen = _Seen({}, _table(self.variables()), 0) if layout is None else self._seen[layout]
        if not seen.table:
            return
        rows = [replace(row, optimizer=self._holders.get(key)) for key, row in seen.table.items()]
        self.reporter.parameters(step, rows, seen.strays)
        before, self._identities = self._identities, {row.path: key for key, row in seen.table.items()}
        if replaced := [path for path, key in self._identities.items() if before.get(path, key) != key]:
            self.reporter.evidence.replaced(step, replaced)

    def _step(self, layout: Layout, paths: Paths, parts: Sequence[Floats], moment: Moment) -> None:
        squares, scalars, found, left = parts
        scale, rate, sample, before_clipping = scalars.tolist()
        last = self._layout
        if layout is not last or sample:
            self._describe(layout, paths, moment.step, bool(sample))
        if last and self._left.tobytes() != found.tobytes() and _marked(last) == _marked(layout):
            self._compare(layout, paths, self._left, found, moment.step)
        self._layout, self._left = layout, left
        if layout.settings.scales_loss and not math.isfinite(squares.sum()):
            return  # the optimizer skipped this step, and lowered its scale
        norms = _by_path(layout.gradients, np.sqrt(squares) / scale, paths)
        total = combined(list(norms.values()))
        if sample or not math.isfinite(total):
            norms = {path: norms[path] for path in paths.values() if path in norms}  # in the model's order
        elif norms:
            norms = {TOTAL: total}
        unclipped = total if layout.settings.clipping == "before" else None
        if layout.settings.has_unclipped:
            unclipped = math.sqrt(before_clipping) / scale
        measured = Measurement(
            gradient_norms=norms,
            learning_rates=[rate] if layout.settings.optimizer else [],
            unclipped=unclipped if norms else None,
        )
        self._write(measured, bool(sample), moment)

    def _describe(self, layout: Layout, paths: Paths, step: int, sample: bool) -> None:
        settings = layout.settings
        self.reporter.describe(
            framework="keras",
            optimizer=settings.optimizer,
            clipping=settings.clipping,
            accumulation=settings.accumulation,
            per_micro_batch=settings.accumulation > 1 or None,
        )
        self.tabulate(step, layout)
        cut_off = {
            s.key for s in layout.slots if not s.has_gradient and getattr(s.variable, "trainable", True)
        }
        self.reporter.missing(step, [path for key, path in paths.items() if key in cut_off], sample)

    def _compare(self, layout: Layout, paths: Paths, left: Floats, found: Floats, step: int) -> None:
        samples, start = {}, 0
        for slot, size in layout.fingerprints:
            if slot.key in paths:
                samples[paths[slot.key]] = (left[start : start + size], found[start : start + size])
            start += size
        self.reporter.evidence.between_steps(step, samples)

    def _sample(self, layout: Layout, paths: Paths, parts: Sequence[Floats], moment: Moment) -> None:
        weights, dead, updates = parts
        measured = Measurement(
            weight_norms=_by_path(layout.weights, np.sqrt(weights), paths),
            dead_units=_by_path(layout.kernels, dead, paths),
            update_norms=_by_path(layout.updated, np.sqrt(updates), paths),
        )
        self._write(measured, True, moment)

    def _histograms(self, layout: Layout, paths: Paths, parts: Sequence[Floats], moment: Moment) -> None:
        inputs, *samples = parts
        for index, (slot, values) in enumerate(
            zip([*layout.weights, *layout.gradients], samples, strict=True)
        ):
            if slot.key in paths:
                of_weights = index < len(layout.weights)
                self.reporter.histogram(
                    moment.step, "weights" if of_weights else "gradients", paths[slot.key], values, slot.count
                )
        if layout.input_layer and self._inputs < _INPUTS_DESCRIBED:
            self._inputs += 1
            self.reporter.evidence.input_scale(moment.step, inputs, *layout.input_layer)

    def _write(self, measured: Measurement, sample: bool, moment: Moment) -> None:
        values = self.reporter.values(moment.step, measured, sample)
        self.reporter.recorder.write(values, moment.step, time=moment.time)


def _marked(layout: Layout) -> list[Any]:
    return [slot.key for slot, _ in layout.fingerprints]


def _by_path(slots: Sequence[Slot], values: Floats, paths: Paths) -> dict[str, float]:
    return {paths[s.key]: value for s, value in zip(slots, values.tolist(), strict=True) if s.key in paths}


def _table(variables: Mapping[int, Named]) -> dict[int, Parameter]:
    return {key: _row(named) for key, named in variables.items()}


def _row(named: Named) -> Parameter:
    variable = named.variable
    dtype = getattr(variable.dtype, "name", variable.dtype)
    return Parameter(named.path, tuple(map(int, variable.shape)), dtype, named.is_trainable, None)
