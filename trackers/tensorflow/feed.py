"""Connects one gauge to the run that it writes for."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from ...core.evidence import Retracing
from ..recording.guard import Guard
from ..recording.recorder import Recorder
from .clock import Clock, Moment, Moments
from .forward import FirstInput
from .gauge import Gauge
from .layout import Layout
from .names import Named, named_variables
from .probes import Reading
from .publisher import Publisher
from .ring import Place

# The first trace makes variables, and a short last batch has a shape of its own.
_NORMAL_TRACES = 3


class Timeline(Protocol):
    """Gives optimizer steps their place in the run."""

    moments: dict[Clock, Moments]

    def next_step(self) -> int: ...

    def count_eager(self, feed: "Feed") -> Moment: ...

    def count_traced(self, feed: "Feed", place: Place) -> tuple[Clock, Any]: ...


class Feed:
    """The owner of a gauge. Several watched models may share its optimizer, each with a publisher."""

    def __init__(
        self,
        recorder: Recorder,
        timeline: Timeline,
        every: int,
        models: Sequence[Any],
        gauge: Gauge | None = None,
    ) -> None:
        self.every = every
        self.models = list(models)
        self.publishers: list[Publisher] = []
        self.layouts: list[Layout] = []  # those met before there was a publisher
        self.inputs: FirstInput | None = None
        self.steps = 0
        self._recorder = recorder
        self._timeline = timeline
        self._waiting: list[Reading] = []
        self._traces_noted = _NORMAL_TRACES
        self.gauge = gauge or Gauge(self)
        self.gauge.hand_over(self)

    def add(self, publisher: Publisher) -> None:
        for layout in dict.fromkeys([*self.layouts, *self.gauge.layouts()]):
            publisher.meet(layout)
        self.layouts.clear()
        self.publishers.append(publisher)

    def drain(self) -> None:
        """Publish every row whose step is known by now."""
        if not self.publishers:
            return
        readings, self._waiting = [*self._waiting, *self.gauge.take()], []
        for reading in readings:
            moment = (
                reading.when if isinstance(reading.when, Moment) else self._moment(reading, *reading.when)
            )
            if moment is not None:
                self.steps += reading.kind == "step"
                for publisher in list(self.publishers):
                    publisher.publish(reading, moment)
        if self.gauge.traces > self._traces_noted:
            self._traces_noted = self.gauge.traces
            self.publishers[0].reporter.evidence.add(
                Retracing(step=self._recorder.steps.step, traces=self.gauge.traces)
            )
        if any(probe.lost for probe in list(self.gauge.probes.values())):
            self._recorder.warnings.once(
                "keras/overrun",
                "A traced loop ran more steps than its buffer holds before they could be read, so some steps "
                "have no gradient norm. Run fewer steps in one call, or fewer between reads.",
            )

    def _moment(self, reading: Reading, clock: Clock, tick: int) -> Moment | None:
        moments = self._timeline.moments[clock]
        if tick >= moments.position:
            self._waiting.append(reading)
            return None
        return moments.get(tick)

    # What the gauge asks of its owner

    def guard(self) -> Guard:
        return self._recorder.warnings.guard("measuring gradients")

    def next_step(self) -> int:
        return self._timeline.next_step()

    def variables(self) -> Mapping[int, Named]:
        return {key: named for model in self.models for key, named in named_variables(model).items()}

    def first_input(self) -> tuple[tuple[str, bool] | None, Any]:
        inputs = self.inputs
        return (None, None) if inputs is None else inputs.take()

    def meet(self, layout: Layout) -> None:
        if not self.publishers:
            self.layouts.append(layout)
        for publisher in self.publishers:
            publisher.meet(layout)

    def moment(self) -> Moment:
        return self._timeline.count_eager(self)

    def tick(self, place: Place) -> tuple[Clock, Any]:
        return self._timeline.count_traced(self, place)
