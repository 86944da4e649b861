"""The steps of a custom loop. Those inside `tf.function` are counted late, but before anything is placed."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ....core.names import TOTAL
from ...gradients.names import series_name
from ...recording.clock import now
from ...recording.devices.awaited import read_together
from ...recording.recorder import Recorder
from ..graph.optimizer_hook import OptimizerHook
from ..graph.ring_buffer import Placement, eagerly
from ..graph.step_counter import GraphCounter, StepTime, TickTimes

_MOST_POSTPONED = 4096  # past this the caller waits, so that memory stays bounded


@dataclass
class _Postponed:
    """A call of the loop's, which waits to learn how many steps came before it."""

    act: Callable[[float], object]
    time: float
    counts: dict[GraphCounter, Any]  # as tensors, which keep their value while the counters go on
    ends: dict[GraphCounter, int] | None = None  # the same, once they are read


class LoopSteps:
    """All optimizers tick one counter, which keeps their order however rarely the loop logs.

    Under XLA the counter is on the step's device. If that is an accelerator, reading it would wait for the
    step, so the loop's calls are postponed, and made in their order once the background has read it.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.times: dict[GraphCounter, TickTimes] = {}
        self.hooks: dict[int, OptimizerHook] = {}  # by their optimizer's number
        self._recorder = recorder
        self._caught_up = now()
        self._postponed: deque[_Postponed] = deque()

    def follow(self, counter: GraphCounter) -> None:
        if not self.times:
            self._recorder.steps.before_steps(self._catch_up)
            self._recorder.life.on_finish(self._stop_postponing)
        if counter not in self.times:
            self.times[counter] = TickTimes(counter)
        if counter.is_on_accelerator:
            self._recorder.steps.postpone = self._postpone

    def next_step(self) -> int:
        return self._recorder.steps.step

    def count_eager(self, number: int) -> StepTime:
        return StepTime(self._recorder.steps.claim(_key(self.hooks.get(number))), now())

    def count_traced(self, number: int, place: Placement) -> tuple[GraphCounter, Any]:
        counter = next((each for each in self.times if each.device == place.counters), None)
        self.follow(counter := counter or GraphCounter(place.counters))
        return counter, counter.tick(number)

    def catch_up_if_behind(self) -> None:
        """The background calls this. A loop that logs at each step is left to catch up, with exact times."""
        if not self._postponed:
            behind = sum(counter.count() - times.position for counter, times in list(self.times.items()))
            if behind > len(self.hooks):
                self._recorder.steps.when_counted(lambda _: None)
        if self._postponed:
            self._read_counts()  # without the recorder's lock, for which the loop would wait
            self._recorder.steps.catch_up(only=self._act)

    def _postpone(self, act: Callable[[float], object], time: float) -> bool:
        if len(self._postponed) >= _MOST_POSTPONED:
            return False
        with self._recorder.warnings.guard("following the compiled steps"), eagerly():
            self._postponed.append(_Postponed(act, time, {each: each.position() for each in self.times}))
            return True
        return False

    def _stop_postponing(self) -> None:
        self._recorder.steps.postpone = None
        if self._postponed:
            self._recorder.steps.catch_up()

    def _catch_up(self) -> None:
        if self._postponed:
            self._read_counts()
            self._act()
        for counter in list(self.times):
            self._claim(counter, counter.count(), now())

    def _read_counts(self) -> None:
        calls = [call for call in self._postponed.copy() if call.ends is None]
        with self._recorder.warnings.guard("following the compiled steps"), eagerly():
            counts = map(int, read_together([count for call in calls for count in call.counts.values()]))
            ends = {}
            for call in calls:
                call.ends = ends = dict(zip(call.counts, counts, strict=False))
            for counter, end in ends.items():
                counter.notes(self.times[counter].position, end)  # which keeps them for `_claim`
        for call in calls:
            call.ends = call.ends or {}  # a device that has failed does not hold the call back

    def _act(self) -> None:
        while self._postponed and (ends := self._postponed[0].ends) is not None:
            call = self._postponed.popleft()
            with self._recorder.warnings.guard("following the compiled steps"):
                for counter, end in ends.items():
                    self._claim(counter, end, call.time)
            with self._recorder.warnings.guard("storing what was logged after a compiled step"):
                call.act(call.time)

    def _claim(self, counter: GraphCounter, end: int, time: float) -> None:
        """Give steps to the ticks before `end`, which have happened by `time`."""
        times = self.times[counter]
        if end <= times.position:
            return
        hooks = [self.hooks.get(number) for number in counter.notes(times.position, end)]
        steps = iter(self._recorder.steps.claim_all([_key(hook) for hook in hooks if hook], time))
        since, self._caught_up = self._caught_up, time
        gap = (time - since) / len(hooks)
        for index, hook in enumerate(hooks, 1):
            times.add(StepTime(next(steps), since + index * gap) if hook else None)


def _key(hook: OptimizerHook | None) -> str:
    model_name = hook.writers[0].reporter.model_name if hook and hook.writers else None
    return series_name("grad_norm", model_name, TOTAL)
