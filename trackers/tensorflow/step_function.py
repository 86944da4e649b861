"""Stands in for a model's compiled train or test function, while a callback is attached."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

import tensorflow as tf

from ..recording.patches import patch
from ..run.batches import count_samples
from . import versions


class StepFunction:
    """A second function, traced from the same step with `around` it. The model's own is left as it is."""

    def __init__(
        self,
        model: Any,
        kind: Literal["train", "test"],
        around: Callable[..., Any],
        drive: Callable[[Any], Any],
    ) -> None:
        """`drive` is called in place of the model's function, with its iterator."""
        self.armed = False  # set before each batch: a `fit` without the callback must find its own function
        self._model, self._attribute, self._drive = model, f"{kind}_function", drive
        self._own = getattr(model, self._attribute)
        self._installed: Any = None
        self._patches = ExitStack()
        step = getattr(model, f"{kind}_step")

        def tracked_step(data: Any) -> Any:
            return around(versions.as_keras_runs(model, step), data)

        tracked_step.autograph_info__ = None  # type: ignore[attr-defined]
        self.run, self.takes_batches = versions.make_step_function(model, kind, tracked_step)

    @property
    def is_current(self) -> bool:
        """False once the model has been compiled again."""
        now = getattr(self._model, self._attribute)
        return now is not None and (now is self._own or now is self._installed)

    @property
    def is_installed(self) -> bool:
        return self._installed is not None

    def arm(self) -> None:
        if self._installed is None:
            self._patches.callback(patch(self._model, self._attribute, self._call))
            if self._attribute == "test_function":
                self._patches.enter_context(versions.following_test_function(self._model, self._own))
            self._installed = getattr(self._model, self._attribute)
        self.armed = True

    def uninstall(self) -> None:
        self._patches.close()
        self._installed, self.armed = None, False

    def _call(self, own: Callable[[Any], Any], iterator: Any) -> Any:
        if not self.armed or not isinstance(iterator, tf.data.Iterator | tf.distribute.DistributedIterator):
            return own(iterator)
        self.armed = False
        return self._drive(iterator)


def samples_in(model: Any, batch: Any) -> int:
    """The examples in a batch, over all replicas."""
    strategy = model.distribute_strategy
    parts = strategy.experimental_local_results(batch) if strategy.num_replicas_in_sync > 1 else [batch]
    return sum(count_samples(part) or 0 for part in parts)
