"""The models and optimizers that one run watches in a custom loop."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..gradients.reporter import Reporter
from ..recording.patches import patch
from . import clipping, versions
from .collector import Collector
from .feed import Feed
from .forward import FirstInput
from .gauge import Gauge, Pairs
from .idleness import Idleness
from .loop_steps import LoopSteps
from .publisher import Publisher

# A graph keeps writing to the buffers that it was traced with. They stay with the optimizer, so that
# a later run, as when a notebook's cell is run again, reads the same ones.
_gauges: weakref.WeakKeyDictionary[Any, Gauge] = weakref.WeakKeyDictionary()
_watchers: weakref.WeakKeyDictionary[Any, "Loops"] = weakref.WeakKeyDictionary()


@dataclass
class _Watched:
    publisher: Publisher
    optimizer: Any
    idleness: Idleness | None = None


def release(optimizer: Any) -> None:
    """End the watch on `optimizer`, in whichever run has one."""
    if loops := _watchers.get(optimizer):
        loops.release(optimizer)


class Loops:
    def __init__(self, collector: Collector) -> None:
        self._collector, self._recorder = collector, collector.recorder
        self._steps = LoopSteps(self._recorder)
        self._watched: dict[str | None, _Watched] = {}
        self._feeds: dict[Any, tuple[Feed, Callable[[], None]]] = {}  # by optimizer, with how to unpatch it
        self._explicit: Feed | None = None
        self._follows_clipping = False
        collector.drains.append(self._drain)
        self._recorder.life.on_finish(self._close)

    def models(self) -> list[tuple[str | None, Any]]:
        return [(scope, watched.publisher.model) for scope, watched in self._watched.items()]

    def compare_weights(self) -> None:
        """Tell the recorder whether the pass that begins is over other weights than the last step left."""
        if self._watched:
            self._collector.drain()  # now, since the recorder asks while it holds a lock that draining needs
            loaded = any(watched.publisher.has_other_weights() for watched in self._watched.values())
            self._recorder.steps.evaluations.weights_were_loaded = lambda: loaded

    def watch(self, reporter: Reporter, model: Any, optimizer: Any, *, implied: bool) -> None:
        """`implied` is for an optimizer that the model was compiled with, and that may never be used."""
        self._collector.drain()
        self._follow_clipping()
        earlier = self._watched.pop(reporter.model_name, None)
        same_model = earlier is not None and earlier.publisher.model is model
        publisher = (
            earlier.publisher
            if earlier and same_model
            else Publisher(reporter, model, self._collector.holders)
        )
        if earlier and earlier.optimizer is not None:
            self._leave(earlier)
        watched = self._watched[reporter.model_name] = _Watched(publisher, optimizer)
        if optimizer is not None:
            feed = self._feed(optimizer, reporter.schedule.every, model)
            feed.add(publisher)
            watched.idleness = None if implied else Idleness(optimizer, feed, publisher)
        if self._explicit and reporter.model_name is None:
            self._explicit.publishers[0].model = model

    def log_gradients(self, reporter: Reporter, pairs: Pairs) -> None:
        self._follow_clipping()
        watched = self._watched.get(None)
        model = watched and watched.publisher.model
        if watched:
            watched.idleness = None
        if self._explicit is None:
            self._explicit = Feed(
                self._recorder, self._steps, reporter.schedule.every, [model] if watched else []
            )
            self._explicit.add(Publisher(reporter, model, self._collector.holders, complete=True))
            self._steps.feeds[self._explicit.gauge.number] = self._explicit
        self._explicit.every = reporter.schedule.every
        if finish := self._explicit.gauge.measure(pairs):
            finish()

    def release(self, optimizer: Any) -> None:
        self._collector.drain()
        for scope, watched in list(self._watched.items()):
            if watched.optimizer is optimizer:
                self._leave(self._watched.pop(scope))

    def _follow_clipping(self) -> None:
        if not self._follows_clipping:
            self._follows_clipping = True
            self._recorder.life.on_finish(clipping.follow())

    def _feed(self, optimizer: Any, every: int, model: Any) -> Feed:
        if optimizer in self._feeds:
            feed = self._feeds[optimizer][0]
            feed.models.append(model)
            return feed
        release(optimizer)
        feed = Feed(self._recorder, self._steps, every, [model], _gauges.get(optimizer))
        gauge = _gauges[optimizer] = feed.gauge
        _watchers[optimizer] = self
        self._steps.feeds[gauge.number] = feed
        for probe in gauge.probes.values():
            self._steps.follow(probe.clock)
        feed.inputs = FirstInput(model)
        feed.inputs.start()
        self._feeds[optimizer] = (
            feed,
            patch(optimizer, versions.apply_method(optimizer), partial(gauge.apply, optimizer)),
        )
        return feed

    def _leave(self, watched: _Watched) -> None:
        feed, unpatch = self._feeds[watched.optimizer]
        feed.publishers.remove(watched.publisher)
        for key in watched.publisher.variables():
            self._collector.holders.pop(key, None)
        if not feed.publishers:
            unpatch()
            _stop_looking_at_inputs(feed)
            feed.models.clear()  # the gauge outlives the run, and must not keep the optimizer alive
            del self._feeds[watched.optimizer], self._steps.feeds[feed.gauge.number]
            _watchers.pop(watched.optimizer, None)

    def _drain(self, completely: bool) -> None:
        self._recorder.steps.catch_up() if completely else self._steps.catch_up_if_behind()
        for feed in list(self._steps.feeds.values()):
            feed.drain()
            if feed.steps:
                _stop_looking_at_inputs(feed)
        for watched in list(self._watched.values()):
            if watched.idleness:
                watched.idleness.check(completely)

    def _close(self) -> None:
        unseen = [each for each in self._watched.values() if each.optimizer is None and not self._explicit]
        for watched in self._watched.values():
            if watched.optimizer is not None:
                self._leave(watched)
        self._watched.clear()
        for watched in unseen:
            watched.publisher.tabulate(self._recorder.steps.step)
            self._recorder.warnings.once(
                "keras/no optimizer",
                "watch() recorded no gradients, since TensorFlow shows them only to an optimizer. "
                "Pass the optimizer too, or call run.log_gradients(zip(gradients, variables)).",
            )


def _stop_looking_at_inputs(feed: Feed) -> None:
    inputs, feed.inputs = feed.inputs, None
    if inputs is not None:
        inputs.stop()
