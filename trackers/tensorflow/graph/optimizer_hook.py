"""Measures the steps of one optimizer for one run, whatever variables it is given and however it is run."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import tensorflow as tf

from ....core.evidence import Retracing
from ...recording.recorder import Recorder
from .. import internals, versions
from ..paths import identity, named_variables
from . import replicas
from .clipping import unclipped
from .layer_calls import FirstInput, current_graph
from .measuring import measure, settings_of
from .ring_buffer import Placement
from .row_buffers import EagerRows, Row, TracedRows
from .row_layout import Layout, Settings, Slot
from .row_writer import RowWriter
from .step_counter import StepSource, StepTime

Pairs = Sequence[tuple[Any, Any]]  # a gradient or None, and a variable or a name
_LAYOUTS_KEPT = 16
# The first trace makes variables, and a short last batch has a shape of its own.
_NORMAL_TRACES = 3


@dataclass(frozen=True)
class TracedBuffers:
    """What an optimizer's traced steps write to. A graph cannot be changed, so this may outlive a run.

    It holds no reference to the optimizer, so that it can be kept for as long as that lives.
    """

    number: int = field(default_factory=itertools.count().__next__)  # tells the optimizers' ticks apart
    by_layout: dict[Any, TracedRows] = field(default_factory=dict)


class OptimizerHook:
    """Several watched models may share the optimizer. Each has a writer, which gets every row."""

    def __init__(
        self,
        recorder: Recorder,
        source: StepSource,
        every: int,
        models: Sequence[Any],
        traced: TracedBuffers | None = None,
        *,
        in_fit: bool = False,
    ) -> None:
        """`traced` is from an earlier run. `in_fit` says that no loop of the user's clips unseen."""
        self.every = every
        self.models = list(models)
        self.traced = traced or TracedBuffers()
        self.writers: list[RowWriter] = []
        self.unnamed: list[Layout] = []  # the layouts that were made before there was a writer
        self.inputs: FirstInput | None = None
        self.steps_written = 0
        self._recorder, self._source, self._in_fit = recorder, source, in_fit
        self._eager = EagerRows(every)
        self._eager_layouts: dict[Any, Layout] = {}
        self._waiting: list[Row] = []  # for their step to be known
        self._last_graph: Callable[[], Any] = lambda: None
        self._traces, self._traces_reported = 0, _NORMAL_TRACES
        for rows in self.traced.by_layout.values():
            rows.restart(every, source.next_step())

    def add(self, writer: RowWriter) -> None:
        traced = [rows.layout for rows in self.traced.by_layout.values()]
        for layout in dict.fromkeys([*self.unnamed, *self._eager_layouts.values(), *traced]):
            writer.name_variables(layout)
        self.unnamed.clear()
        self.writers.append(writer)

    def apply(self, optimizer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Wraps the optimizer's method that applies gradients."""
        finish, guard = None, self._recorder.warnings.guard("measuring gradients")
        if is_keras2 := versions.is_keras2(optimizer):  # It takes pairs, often as an iterator.
            args = (list(args[0] if args else kwargs.pop("grads_and_vars")), *args[1:])
        with guard:
            pairs = args[0] if is_keras2 else _pairs(optimizer, *args, **kwargs)
            is_summed = kwargs.get("skip_gradients_aggregation") or (
                kwargs.get("experimental_aggregate_gradients") is False
            )
            finish = self.measure(pairs, optimizer, is_summed=bool(is_summed))
        result = call(*args, **kwargs)
        if finish is not None:
            with guard:
                finish()
        return result

    def measure(
        self, pairs: Pairs, optimizer: Any = None, *, is_summed: bool = False
    ) -> Callable[[], None] | None:
        """Measure what comes before the update, and return the function to call after it."""
        if not versions.is_supported_strategy(tf.distribute.get_strategy()):
            self._recorder.warnings.once("keras/strategy", versions.UNSUPPORTED_STRATEGY)
            return None
        # In float8 training, the "gradient" of such a variable is its next value.
        pairs = [pair for pair in pairs if not getattr(pair[1], "overwrite_with_gradient", False)]
        if not pairs:
            return None
        given = [gradient for gradient, _ in pairs]
        settings = settings_of(optimizer, given, in_fit=self._in_fit)
        sums, raw = given, [unclipped(each) for each in given if settings.has_unclipped and each is not None]
        if not is_summed:
            sums, raw = replicas.summed(sums), replicas.summed(raw)
        if not replicas.is_first():
            return None
        variables = {_key(variable): variable for _, variable in pairs}
        gradients = {_key(v): g for g, (_, v) in zip(sums, pairs, strict=True) if g is not None}
        place = Placement.of(next((v for v in variables.values() if not isinstance(v, str)), None))
        input_layer, inputs = (None, None) if (first := self.inputs) is None else first.take()
        key = (tuple(variables), tuple(gradients), settings)
        make_layout = partial(self._make_layout, variables, gradients, settings)
        rows = (
            self._begin_eager(key, make_layout)
            if tf.executing_eagerly()
            else self._begin_traced(key, place, make_layout)
        )
        rows.layout.input_layer = input_layer or rows.layout.input_layer
        return measure(rows, place, gradients, raw, optimizer, inputs)

    def drain(self) -> None:
        """Write every row whose step is known by now. This waits for the device, so no step calls it."""
        if not self.writers:
            return
        traced = list(self.traced.by_layout.values())
        rows = [*self._waiting, *self._eager.take(), *(row for each in traced for row in each.take())]
        self._waiting = []
        for row in rows:
            if (when := self._time_of(row)) is not None:
                self.steps_written += row.kind == "step"
                for writer in list(self.writers):
                    writer.write(row, when)
        if self._traces > self._traces_reported:
            self._traces_reported = self._traces
            self.writers[0].reporter.evidence.add(
                Retracing(step=self._recorder.steps.step, traces=self._traces)
            )
        if any(each.lost for each in traced):
            self._recorder.warnings.once(
                "keras/overrun",
                "A traced loop ran more steps than its buffer holds before they could be read, so some steps "
                "have no gradient norm. Run fewer steps in one call, or fewer between reads.",
            )

    def _time_of(self, row: Row) -> StepTime | None:
        if isinstance(row.when, StepTime):
            return row.when
        counter, tick = row.when
        times = self._source.times[counter]
        if tick >= times.position:
            self._waiting.append(row)
            return None
        return times.get(tick)

    def _begin_eager(self, key: Any, make_layout: Callable[[], Layout]) -> EagerRows:
        is_sample = self._eager.begin(self._source.count_eager(self.traced.number), self.every)
        # A sample looks at the model again, since it may have grown while the optimizer's variables have not.
        if is_sample or key not in self._eager_layouts:
            if len(self._eager_layouts) >= _LAYOUTS_KEPT:
                del self._eager_layouts[next(iter(self._eager_layouts))]
            self._eager_layouts[key] = make_layout()
        self._eager.layout = self._eager_layouts[key]
        return self._eager

    def _begin_traced(self, key: Any, place: Placement, make_layout: Callable[[], Layout]) -> TracedRows:
        if (graph := current_graph()) is not self._last_graph():
            self._last_graph = weakref.ref(graph)
            self._traces += 1
        counter, tick = self._source.count_traced(self.traced.number, place)
        if (rows := self.traced.by_layout.get((key, place, counter))) is None:
            rows = TracedRows(make_layout(), place, counter)
            rows.restart(self.every, self._source.next_step())
            self.traced.by_layout[key, place, counter] = rows
        rows.tick = tick
        return rows

    def _make_layout(
        self, variables: Mapping[Any, Any], gradients: Mapping[Any, Any], settings: Settings
    ) -> Layout:
        known = {key: named for model in self.models for key, named in named_variables(model).items()}
        slots = []
        for key, variable in variables.items():
            gradient, by_name = gradients.get(key), isinstance(variable, str)
            shape = _shape(gradient) if by_name else tuple(variable.shape)
            is_dense = gradient is not None and not isinstance(gradient, tf.IndexedSlices)
            axis = known[key].unit_axis if key in known and is_dense else None
            slots.append(Slot(key, None if by_name else variable, shape, gradient is not None, axis))
        layout = Layout(slots, settings)
        if not self.writers:
            self.unnamed.append(layout)
        for writer in self.writers:
            writer.name_variables(layout)
        return layout


def _pairs(optimizer: Any, grads: Sequence[Any], trainable_variables: Any = None) -> Pairs:
    if trainable_variables is None:
        trainable_variables = internals.optimized_variables(optimizer)
    if isinstance(trainable_variables, Iterator):
        raise TypeError("apply() was given an iterator of variables, which only the optimizer may read")
    return list(zip(grads, trainable_variables, strict=False))


def _key(variable: Any) -> Any:
    return variable if isinstance(variable, str) else identity(variable)


def _shape(gradient: Any) -> tuple[int, ...]:
    return () if gradient is None else tuple(tf.convert_to_tensor(gradient).shape)
