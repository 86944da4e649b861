"""The steps of a custom loop. Those inside `tf.function` are counted late, but before anything is logged."""

from typing import Any

from ..gradients.names import TOTAL, series_name
from ..recording.clock import now
from ..recording.recorder import Recorder
from .clock import Clock, Moment, Moments
from .feed import Feed
from .ring import Place


class LoopSteps:
    """All optimizers tick one clock, which keeps their order however rarely the loop logs."""

    def __init__(self, recorder: Recorder) -> None:
        self.moments: dict[Clock, Moments] = {}
        self.feeds: dict[int, Feed] = {}  # by their gauge's number
        self._recorder = recorder
        self._caught_up = now()

    def follow(self, clock: Clock) -> None:
        if not self.moments:
            self._recorder.steps.before_steps(self._catch_up)
        if clock not in self.moments:
            self.moments[clock] = Moments(clock)

    def next_step(self) -> int:
        return self._recorder.steps.step

    def count_eager(self, feed: Feed) -> Moment:
        return Moment(self._recorder.steps.claim(_key(feed)), now())

    def count_traced(self, feed: Feed, place: Place) -> tuple[Clock, Any]:
        clock = next((each for each in self.moments if each.device == place.counters), None)
        self.follow(clock := clock or Clock(place.counters))
        return clock, clock.tick(feed.gauge.number)

    def catch_up_if_behind(self) -> None:
        """For the background. A loop that logs at each step does this itself, and times its steps better."""
        behind = sum(clock.count() - moments.position for clock, moments in list(self.moments.items()))
        if behind > len(self.feeds):
            self._recorder.steps.catch_up()

    def _catch_up(self) -> None:
        for clock, moments in list(self.moments.items()):
            end = clock.count()
            if end == moments.position:
                continue
            numbers = clock.notes(moments.position, end)
            feeds = [self.feeds.get(number) for number in numbers]
            steps = iter(self._recorder.steps.claim_all([_key(feed) for feed in feeds if feed]))
            since, self._caught_up = self._caught_up, now()
            gap = (self._caught_up - since) / len(feeds)
            for index, feed in enumerate(feeds, 1):
                moments.add(Moment(next(steps), since + index * gap) if feed else None)


def _key(feed: Feed) -> str:
    return series_name(
        "grad_norm", feed.publishers[0].reporter.model_name if feed.publishers else None, TOTAL
    )
