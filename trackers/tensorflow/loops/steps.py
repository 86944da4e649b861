"""The steps of a custom loop. Those inside `tf.function` are counted late, but before anything is logged."""

from typing import Any

from ....core.names import TOTAL
from ...gradients.names import series_name
from ...recording.clock import now
from ...recording.recorder import Recorder
from ..graph.optimizer_hook import OptimizerHook
from ..graph.ring_buffer import Placement
from ..graph.step_counter import GraphCounter, StepTime, TickTimes


class LoopSteps:
    """All optimizers tick one counter, which keeps their order however rarely the loop logs."""

    def __init__(self, recorder: Recorder) -> None:
        self.times: dict[GraphCounter, TickTimes] = {}
        self.hooks: dict[int, OptimizerHook] = {}  # by their optimizer's number
        self._recorder = recorder
        self._caught_up = now()

    def follow(self, counter: GraphCounter) -> None:
        if not self.times:
            self._recorder.steps.before_steps(self._catch_up)
        if counter not in self.times:
            self.times[counter] = TickTimes(counter)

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
        behind = sum(counter.count() - times.position for counter, times in list(self.times.items()))
        if behind > len(self.hooks):
            self._recorder.steps.catch_up()

    def _catch_up(self) -> None:
        for counter, times in list(self.times.items()):
            end = counter.count()
            if end == times.position:
                continue
            numbers = counter.notes(times.position, end)
            hooks = [self.hooks.get(number) for number in numbers]
            steps = iter(self._recorder.steps.claim_all([_key(hook) for hook in hooks if hook]))
            since, self._caught_up = self._caught_up, now()
            gap = (self._caught_up - since) / len(hooks)
            for index, hook in enumerate(hooks, 1):
                times.add(StepTime(next(steps), since + index * gap) if hook else None)


def _key(hook: OptimizerHook | None) -> str:
    model_name = hook.writers[0].reporter.model_name if hook and hook.writers else None
    return series_name("grad_norm", model_name, TOTAL)
