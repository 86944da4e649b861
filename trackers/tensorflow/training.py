"""Follows the training batches of one compiled model. It lasts from one `fit` to the next."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import tensorflow as tf

from ..gradients.names import prefixed
from ..gradients.reporter import Reporters
from ..recording.clock import now
from ..recording.guard import Guard
from ..recording.patches import patched
from . import clipping, following, loops, replicas, versions
from .batch_values import BatchValues
from .collector import Collector
from .feed import Feed
from .fit_optimizers import find_optimizers, trained_part
from .fit_steps import FitSteps
from .forward import FirstInput
from .logs import write_running_means
from .observing import Observed, batch_size, observing
from .publisher import Publisher
from .step_function import StepFunction, samples_in


class Training:
    def __init__(self, reporters: Reporters, model: Any, name: str | None, every: int) -> None:
        self._reporters, self._model, self._name, self._every = reporters, model, name, every
        self._recorder = reporters.recorder
        self._collector = Collector.of(self._recorder)
        self._steps = FitSteps(model)
        self._values = BatchValues(self._recorder, model, self._steps)
        self._optimizers = find_optimizers(model)
        self._feeds = {each: Feed(self._recorder, self._steps, every, [model]) for each in self._optimizers}
        for feed in self._feeds.values():
            feed.gauge.in_fit = True
        # Every replica patches with the same object, so that it runs once.
        self._arounds = {each: partial(feed.gauge.apply, each) for each, feed in self._feeds.items()}
        self.scopes: dict[Any, str | None] = {}  # of the optimizers that the step has used
        self.batch_size: int | None = None  # of the first batch of the latest `fit`
        self._first_call, self._traced = True, False
        self._seen = False  # whether the function has ever come through `_step`
        self._averaged: set[str] = set()  # the logs that are stored as running means instead
        self.function = StepFunction(model, "train", self._step, self._drive)

    def begin(self, step: int) -> None:
        for optimizer in self._optimizers:
            loops.release(optimizer)  # or each step would count twice
        self._steps.begin(step)
        self._first_call, self.batch_size = True, None
        if self._drain not in self._collector.drains:
            self._collector.drains.append(self._drain)

    def end_epoch(self) -> set[str]:
        """Store what the batches left, and give the keys of Keras's logs that they have covered."""
        self._collector.drain()
        return self._values.names if self._seen else self._averaged

    def has_other_weights(self, model: Any) -> bool:
        """Whether `model`, which may be a copy of the trained one, is not as the last batch left that."""
        return any(each.has_other_weights(model) for feed in self._feeds.values() for each in feed.publishers)

    def end(self) -> None:
        self.function.uninstall()
        if self._drain in self._collector.drains:
            self._collector.drain()
            self._collector.drains.remove(self._drain)

    def _drive(self, iterator: Any) -> Any:
        """Run the batches of one call. A sole batch is fetched here, which shows how long that takes."""
        began, wait, size = now(), None, None
        if self.function.takes_batches and versions.steps_per_execution(self._model) == 1:
            batch = next(iterator)
            wait, size = now() - began, samples_in(self._model, batch)
            iterator = iter([batch])
        if self._first_call:
            self._first_call, wait = False, None  # mostly the pipeline's start-up
        if self._traced:
            logs = self.function.run(iterator)
        else:
            with self._recorder.steps.paused():  # tracing is no step time
                logs = self.function.run(iterator)
            self._traced = True
        with self._guard():
            self._settle(logs, began, wait, size)
        return logs

    def _settle(self, logs: Any, began: float, wait: float | None, size: int | None) -> None:
        sizes = self._steps.settle(began, size)
        if not self._seen:
            self._steps.skip(versions.steps_per_execution(self._model))
        self.batch_size = self.batch_size or next(iter(sizes), None)
        self._recorder.steps.loaded(wait, sum(sizes) if self._seen else size)
        following.reach(self._recorder, self._steps.next_step() - 1)
        if not self._seen:
            message = (
                "The model's train function bypasses train_step, so only Keras's running means are recorded."
            )
            self._recorder.warnings.once("keras/fallback", message)
            write_running_means(self._recorder, logs)
            self._averaged.update(logs)

    def _step(self, train_step: Callable[[Any], Any], data: Any) -> Any:
        """Runs once for each trace and replica, or at every batch where the model runs eagerly."""
        observed = None
        with ExitStack() as patches:
            with self._guard():
                observed = self._open(patches, data)
            logs = train_step(data)
        if observed is not None:
            with self._guard():
                self._values.emit_step(observed, logs)
                self._name_feeds()
        return logs

    def _open(self, patches: ExitStack, data: Any) -> Observed:
        observed = Observed(self._guard, batch_size(data), self._values.emit_nested)
        [samples] = replicas.summed([tf.cast(observed.samples, tf.float64)])
        if replicas.is_first():
            self._steps.open_batch(samples)
            self._seen = True
            if not tf.executing_eagerly() or not any(feed.publishers for feed in self._feeds.values()):
                inputs = FirstInput(self._model)
                patches.callback(inputs.stop)
                inputs.start()
                for feed in self._feeds.values():
                    feed.inputs = inputs
        patches.enter_context(observing(self._model, observed))
        for optimizer, around in self._arounds.items():
            patches.enter_context(patched(optimizer, versions.apply_method(optimizer), around))
        patches.callback(clipping.follow())
        return observed

    def _name_feeds(self) -> None:
        """A sole optimizer has the plain names. Only now is it known which ones the step uses."""
        used = {each: feed for each, feed in self._feeds.items() if feed.layouts or feed.publishers}
        for optimizer, feed in used.items():
            if feed.publishers:
                continue
            scope, model = self._name, self._model
            if len(used) > 1:
                taken = {p.reporter.model_name for other in used.values() for p in other.publishers}
                part = trained_part(model, {slot.key for layout in feed.layouts for slot in layout.slots})
                if part is None or prefixed(self._name, part[0]) in taken:
                    part = self._optimizers[optimizer], model
                scope, model = prefixed(self._name, part[0]), part[1]
            self.scopes[optimizer] = scope
            feed.add(Publisher(self._reporters.get(scope, self._every), model, self._collector.holders))
        if not used and self._model.trainable_weights and not tf.executing_eagerly():
            self._recorder.warnings.once(
                "keras/no apply",
                "No gradients are recorded: train_step uses no Keras optimizer that the model holds, or is "
                "a tf.function that was traced before this run. Keep the optimizer as an attribute of the "
                "model, and leave the tracing to fit().",
            )

    def _drain(self, completely: bool) -> None:
        self._values.drain()
        for feed in self._feeds.values():
            feed.drain()

    def _guard(self) -> Guard:
        return self._recorder.warnings.guard("following a training step")
