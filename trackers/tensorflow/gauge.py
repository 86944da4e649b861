"""Measures the steps of one optimizer, whatever variables it is given and however it is run."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

import tensorflow as tf

from . import replicas, versions
from .clipping import unclipped
from .clock import Clock, Moment
from .forward import current_graph
from .layout import Layout, Settings, Slot
from .measuring import measure
from .names import Named, identity
from .probes import EagerProbe, GraphProbe, Reading
from .ring import Place

Pairs = Sequence[tuple[Any, Any]]  # a gradient or None, and a variable or a name
_LAYOUTS_KEPT = 16
_numbers = itertools.count()


class Owner(Protocol):
    """The run's side of a gauge. A graph that is already traced goes on writing for the next owner."""

    @property
    def every(self) -> int: ...

    def guard(self) -> AbstractContextManager[None]: ...

    def next_step(self) -> int:
        """About where the run is, so that samples fall on round steps."""

    def variables(self) -> Mapping[int, Named]:
        """The watched variables."""

    def first_input(self) -> tuple[tuple[str, bool] | None, Any]: ...

    def meet(self, layout: Layout) -> None:
        """Name the variables of a new layout, while the model is as the step sees it."""

    def moment(self) -> Moment:
        """Count an eager step."""

    def tick(self, place: Place) -> tuple[Clock, Any]:
        """Trace the counting of a step. Return the clock, and the tick's number as a tensor."""


class Gauge:
    """It holds no reference to its optimizer, so that it can be kept for as long as that lives."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.number = next(_numbers)
        self.traces = 0
        self.probes: dict[Any, GraphProbe] = {}
        self.in_fit = False  # where no loop of the user's stands between the tape and the optimizer
        self._eager = EagerProbe(owner.every)
        self._layouts: dict[Any, Layout] = {}
        self._last_graph: Callable[[], Any] = lambda: None

    def hand_over(self, owner: Owner) -> None:
        """Start afresh for another owner, with the graphs traced so far."""
        self.owner, self.traces = owner, 0
        self._eager = EagerProbe(owner.every)
        self._layouts.clear()
        for probe in self.probes.values():
            probe.restart(owner.every, owner.next_step())
            owner.meet(probe.layout)

    def apply(self, optimizer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Stands around the optimizer's method that applies gradients."""
        finish = None
        if is_keras2 := versions.is_keras2(optimizer):  # it takes pairs, often as an iterator
            args = (list(args[0] if args else kwargs.pop("grads_and_vars")), *args[1:])
        with self.owner.guard():
            pairs = args[0] if is_keras2 else _pairs(optimizer, *args, **kwargs)
            is_summed = kwargs.get("skip_gradients_aggregation") or (
                kwargs.get("experimental_aggregate_gradients") is False
            )
            finish = self.measure(pairs, optimizer, is_summed=bool(is_summed))
        result = call(*args, **kwargs)
        if finish is not None:
            with self.owner.guard():
                finish()
        return result

    def measure(
        self, pairs: Pairs, optimizer: Any = None, *, is_summed: bool = False
    ) -> Callable[[], None] | None:
        """Measure what comes before the update, and return what to call after it."""
        # In float8 training, such a "gradient" is the variable's next value.
        pairs = [pair for pair in pairs if not getattr(pair[1], "overwrite_with_gradient", False)]
        if not pairs:
            return None
        given = [gradient for gradient, _ in pairs]
        is_clipped = any(unclipped(gradient) is not gradient for gradient in given)
        settings = self._settings(optimizer, given, is_clipped)
        sums, raw = given, [unclipped(each) for each in given if is_clipped and each is not None]
        if not is_summed:
            sums, raw = replicas.summed(sums), replicas.summed(raw)
        if not replicas.is_first():
            return None
        variables = {_key(variable): variable for _, variable in pairs}
        gradients = {_key(v): g for g, (_, v) in zip(sums, pairs, strict=True) if g is not None}
        place = Place.of(next((v for v in variables.values() if not isinstance(v, str)), None))
        input_layer, inputs = self.owner.first_input()
        key = (tuple(variables), tuple(gradients), settings)
        make = partial(self._layout, variables, gradients, settings)
        probe: EagerProbe | GraphProbe = self._eager
        if tf.executing_eagerly():
            layout = self._eager.begin(self.owner.moment(), self.owner.every, partial(self._known, key, make))
        else:
            probe = self._graph_probe(key, place, make)
            layout = probe.layout
        layout.input_layer = input_layer or layout.input_layer
        return measure(layout, probe, place, gradients, raw, optimizer, inputs)

    def layouts(self) -> list[Layout]:
        return [*self._layouts.values(), *(probe.layout for probe in self.probes.values())]

    def take(self) -> Iterator[Reading]:
        """The rows written since the last call. This waits for the device, so no step calls it."""
        yield from self._eager.take()
        for probe in list(self.probes.values()):
            yield from probe.take()

    def _known(self, key: Any, make: Callable[[], Layout], sample: bool) -> Layout:
        """A sample looks at the model again, which may have grown while the optimizer is given the same."""
        if sample or key not in self._layouts:
            if len(self._layouts) >= _LAYOUTS_KEPT:
                del self._layouts[next(iter(self._layouts))]
            self._layouts[key] = make()
        return self._layouts[key]

    def _graph_probe(self, key: Any, place: Place, make: Callable[[], Layout]) -> GraphProbe:
        if (graph := current_graph()) is not self._last_graph():
            self._last_graph = weakref.ref(graph)
            self.traces += 1
        clock, stamp = self.owner.tick(place)
        key = (key, place, clock)
        if key not in self.probes:
            probe = GraphProbe(make(), place, clock)
            probe.restart(self.owner.every, self.owner.next_step())
            self.probes[key] = probe
        self.probes[key].begin(stamp)
        return self.probes[key]

    def _layout(
        self, variables: Mapping[Any, Any], gradients: Mapping[Any, Any], settings: Settings
    ) -> Layout:
        known = self.owner.variables()
        slots = []
        for key, variable in variables.items():
            gradient, by_name = gradients.get(key), isinstance(variable, str)
            shape = _shape(gradient) if by_name else tuple(variable.shape)
            is_dense = gradient is not None and not isinstance(gradient, tf.IndexedSlices)
            axis = known[key].unit_axis if key in known and is_dense else None
            slots.append(Slot(key, None if by_name else variable, shape, gradient is not None, axis))
        layout = Layout(slots, settings)
        self.owner.meet(layout)
        return layout

    def _settings(self, optimizer: Any, gradients: Sequence[Any], is_clipped: bool) -> Settings:
        if optimizer is None:
            return Settings(clipping="after" if is_clipped else "unknown", has_unclipped=is_clipped)
        inner = versions.inner(optimizer)
        clips = inner.clipnorm or inner.clipvalue or inner.global_clipnorm
        # A function that was imported by its own name leaves no mark, but does name its operations.
        traced = () if tf.executing_eagerly() else gradients
        already_clipped = is_clipped or any("clip_by_" in getattr(each, "name", "") for each in traced)
        return Settings(
            optimizer=type(inner).__name__,
            scales_loss=inner is not optimizer,
            accumulation=getattr(inner, "gradient_accumulation_steps", None) or 1,
            clipping="before" if (clips or self.in_fit) and not already_clipped else "after",
            has_unclipped=is_clipped,
        )


def _pairs(optimizer: Any, grads: Sequence[Any], trainable_variables: Any = None) -> Pairs:
    if trainable_variables is None:
        trainable_variables = optimizer._trainable_variables
    if isinstance(trainable_variables, Iterator):
        raise TypeError("apply() was given an iterator of variables, which only the optimizer may read")
    return list(zip(grads, trainable_variables, strict=False))


def _key(variable: Any) -> Any:
    return variable if isinstance(variable, str) else identity(variable)


def _shape(gradient: Any) -> tuple[int, ...]:
    if gradient is None:
        return ()
    return tuple(tf.convert_to_tensor(gradient).shape)
