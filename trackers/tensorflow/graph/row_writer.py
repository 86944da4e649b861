"""Turns an optimizer's rows into the series and records of one watched model."""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....core.names import TOTAL
from ....db.model import Floats
from ...gradients.measurement import Measurement, Parameter, combined
from ...gradients.reporter import Reporter
from ..paths import NamedVariable, named_variables, paths_without_model
from . import reductions
from .row_buffers import Row
from .row_layout import Layout, Slot
from .step_counter import StepTime

Paths = Mapping[Any, str]  # by a slot's key
_INPUTS_DESCRIBED = 3


@dataclass(frozen=True)
class _Snapshot:
    """The model as it was when a layout was made."""

    paths: Paths
    table: Mapping[int, Parameter]
    foreign: int  # variables that the optimizer is given, and that the model no longer has


class RowWriter:
    """With no model, the variables that the optimizer is given are all that is known."""

    def __init__(
        self, reporter: Reporter, model: Any, optimizer_classes: dict[Any, str], complete: bool = False
    ) -> None:
        """`optimizer_classes` is shared by the run's writers, and names each variable's optimizer.

        Variables outside the model are left out, unless `complete`.
        """
        self._complete = complete or model is None
        self.reporter = reporter
        self.model = model
        self._optimizer_classes = optimizer_classes
        self._snapshots: weakref.WeakKeyDictionary[Layout, _Snapshot] = weakref.WeakKeyDictionary()
        self._layout: Layout | None = None
        self._last_fingerprints: Floats = np.empty(0)
        self._identities: dict[str, int] = {}
        self._inputs = 0

    def variables(self) -> dict[int, NamedVariable]:
        return {} if self.model is None else named_variables(self.model)

    def name_variables(self, layout: Layout) -> None:
        """Name a layout's variables. By the time that its rows are written, the model may be another."""
        keys, variables = {slot.key for slot in layout.slots}, self.variables()
        foreign = sum(slot.key not in variables and not slot.has_gradient for slot in layout.slots)
        if self._complete:
            others = [slot for slot in layout.weights if slot.key not in variables]
            names = paths_without_model([slot.variable for slot in others])
            variables |= {
                s.key: NamedVariable(name, s.variable) for s, name in zip(others, names, strict=True)
            }
            foreign = 0
        paths: dict[Any, str] = {key: named.path for key, named in variables.items() if key in keys}
        paths |= {slot.key: slot.key for slot in layout.slots if slot.variable is None}
        self._snapshots[layout] = _Snapshot(paths, _table(variables), foreign)
        if layout.settings.optimizer:
            self._optimizer_classes.update(dict.fromkeys(keys, layout.settings.optimizer))

    def write(self, row: Row, when: StepTime) -> None:
        layout = row.layout
        if (snapshot := self._snapshots.get(layout)) and snapshot.paths:
            write = {"step": self._step, "sample": self._sample, "histogram": self._histograms}[row.kind]
            write(layout, snapshot.paths, layout.split(row.kind, row.values), when)

    def has_other_weights(self, model: Any = None) -> bool:
        """Whether the weights, or those at the same paths of `model`, are not what the last step left."""
        layout = self._layout
        if layout is None or not layout.fingerprints or layout not in self._snapshots:
            return False
        paths = self._snapshots[layout].paths
        by_path = {each.path: each.variable for each in named_variables(model).values()} if model else {}
        marked = []
        for slot, size in layout.fingerprints:
            other = by_path.get(paths.get(slot.key, ""))
            is_alike = other is not None and tuple(other.shape) == slot.shape
            marked.append((other if is_alike else slot.variable, slot.count, size))
        return not np.array_equal(
            np.concatenate(reductions.tails(marked)), self._last_fingerprints, equal_nan=True
        )

    def store_parameters(self, step: int, layout: Layout | None = None) -> None:
        """Store the parameter table if it has changed, and note the paths whose variable was replaced."""
        snapshot = _Snapshot({}, _table(self.variables()), 0) if layout is None else self._snapshots[layout]
        if not snapshot.table:
            return
        rows = [
            replace(row, optimizer=self._optimizer_classes.get(key)) for key, row in snapshot.table.items()
        ]
        self.reporter.parameters(step, rows, snapshot.foreign)
        before, self._identities = self._identities, {row.path: key for key, row in snapshot.table.items()}
        if replaced := [path for path, key in self._identities.items() if before.get(path, key) != key]:
            self.reporter.evidence.replaced(step, replaced)

    def _step(self, layout: Layout, paths: Paths, parts: Sequence[Floats], when: StepTime) -> None:
        squares, scalars, before, after = parts
        scale, rate, sample, before_clipping = scalars.tolist()
        last = self._layout
        if layout is not last or sample:
            self._describe(layout, paths, when.step, bool(sample))
        if (
            last
            and self._last_fingerprints.tobytes() != before.tobytes()
            and _fingerprinted(last) == _fingerprinted(layout)
        ):
            self._compare(layout, paths, self._last_fingerprints, before, when.step)
        self._layout, self._last_fingerprints = layout, after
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
        self._report(measured, bool(sample), when)

    def _describe(self, layout: Layout, paths: Paths, step: int, sample: bool) -> None:
        settings = layout.settings
        self.reporter.describe(
            framework="keras",
            optimizer=settings.optimizer,
            clipping=settings.clipping,
            accumulation=settings.accumulation,
            per_micro_batch=settings.accumulation > 1 or None,
        )
        self.store_parameters(step, layout)
        cut_off = {
            s.key for s in layout.slots if not s.has_gradient and getattr(s.variable, "trainable", True)
        }
        self.reporter.missing(step, [path for key, path in paths.items() if key in cut_off], sample)

    def _compare(self, layout: Layout, paths: Paths, left: Floats, found: Floats, step: int) -> None:
        samples, start = {}, 0
        for slot, size in layout.fingerprints:
            if slot.key in paths and slot.is_large_matrix:  # A few values may be equal by chance.
                samples[paths[slot.key]] = (left[start : start + size], found[start : start + size])
            start += size
        self.reporter.evidence.between_steps(step, samples)

    def _sample(self, layout: Layout, paths: Paths, parts: Sequence[Floats], when: StepTime) -> None:
        weights, dead, updates = parts
        measured = Measurement(
            weight_norms=_by_path(layout.weights, np.sqrt(weights), paths),
            dead_units=_by_path(layout.kernels, dead, paths),
            update_norms=_by_path(layout.updated, np.sqrt(updates), paths),
        )
        self._report(measured, True, when)

    def _histograms(self, layout: Layout, paths: Paths, parts: Sequence[Floats], when: StepTime) -> None:
        inputs, *samples = parts
        for index, (slot, values) in enumerate(
            zip([*layout.weights, *layout.gradients], samples, strict=True)
        ):
            if slot.key in paths:
                of_weights = index < len(layout.weights)
                self.reporter.histogram(
                    when.step, "weights" if of_weights else "gradients", paths[slot.key], values, slot.count
                )
        if layout.input_layer and self._inputs < _INPUTS_DESCRIBED:
            self._inputs += 1
            self.reporter.evidence.input_scale(when.step, inputs, *layout.input_layer)

    def _report(self, measured: Measurement, sample: bool, when: StepTime) -> None:
        values = self.reporter.values(when.step, measured, sample)
        self.reporter.recorder.write(values, when.step, time=when.time)


def _fingerprinted(layout: Layout) -> list[Any]:
    return [slot.key for slot, _ in layout.fingerprints]


def _by_path(slots: Sequence[Slot], values: Floats, paths: Paths) -> dict[str, float]:
    return {paths[s.key]: value for s, value in zip(slots, values.tolist(), strict=True) if s.key in paths}


def _table(variables: Mapping[int, NamedVariable]) -> dict[int, Parameter]:
    return {key: _row(named) for key, named in variables.items()}


def _row(named: NamedVariable) -> Parameter:
    variable = named.variable
    dtype = getattr(variable.dtype, "name", variable.dtype)
    return Parameter(named.path, tuple(map(int, variable.shape)), dtype, named.is_trainable, None)
