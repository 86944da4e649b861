"""Stands in for a model's compiled train or test function, while a callback is attached."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

import tensorflow as tf

from ...recording.patches import patch, replaced
from .. import internals, versions


class StepFunction:
    """A second function, traced from the same step wrapped in `around`. The model's own is not changed."""

    def __init__(
        self,
        model: Any,
        kind: Literal["train", "test"],
        around: Callable[..., Any],
        run_batches: Callable[[Any], Any],
    ) -> None:
        """`run_batches` is called in place of the model's function, with its iterator."""
        self._is_due = False
        self._model, self._attribute, self._run_batches = model, f"{kind}_function", run_batches
        self._own = getattr(model, self._attribute)
        self._installed: Any = None
        self._patches = ExitStack()
        step = getattr(model, f"{kind}_step")

        def tracked_step(data: Any) -> Any:
            return around(internals.as_keras_runs(model, step), data)

        tracked_step.autograph_info__ = None  # type: ignore[attr-defined]
        self.run, self.takes_batches = _make_function(model, kind, tracked_step)

    @property
    def is_current(self) -> bool:
        """False once the model has been compiled again."""
        now = getattr(self._model, self._attribute)
        return now is not None and (now is self._own or now is self._installed)

    @property
    def is_installed(self) -> bool:
        return self._installed is not None

    def use_for_next_call(self) -> None:
        """This lasts for one call, so that a `fit` without the callback gets the model's own function."""
        if self._installed is None:
            self._patches.callback(patch(self._model, self._attribute, self._call))
            if self._attribute == "test_function":
                self._patches.enter_context(internals.following_test_function(self._model, self._own))
            self._installed = getattr(self._model, self._attribute)
        self._is_due = True

    def uninstall(self) -> None:
        self._patches.close()
        self._installed, self._is_due = None, False

    def _call(self, own: Callable[[Any], Any], iterator: Any) -> Any:
        if not self._is_due or not isinstance(iterator, tf.data.Iterator | tf.distribute.DistributedIterator):
            return own(iterator)
        self._is_due = False
        return self._run_batches(iterator)


def samples_in(model: Any, batch: Any) -> int:
    """The examples in a batch, over all replicas."""
    strategy = model.distribute_strategy
    parts = strategy.experimental_local_results(batch) if strategy.num_replicas_in_sync > 1 else [batch]
    return sum(map(_length, parts))


def _length(batch: Any) -> int:
    shapes = (part.shape for part in tf.nest.flatten(batch) if hasattr(part, "shape"))
    return next((int(shape[0]) for shape in shapes if len(shape) and shape[0]), 0)


def _make_function(model: Any, kind: str, step: Callable[[Any], Any]) -> tuple[Callable[[Any], Any], bool]:
    """Make a train or test function around `step`, and say whether it takes a plain iterator of batches."""
    maker, name = f"make_{kind}_function", f"{kind}_step"
    is_own = versions.is_builtin(getattr(type(model), maker))
    if versions.is_keras2(model) and kind == "test" and is_own:
        return _keras2_test_function(model, step), True
    with ExitStack() as stack:
        kept = [f"{kind}_function", *(["train_tf_function"] if versions.is_keras2(model) else [])]
        for attribute in kept:
            stack.enter_context(replaced(model, attribute, None))
        stack.enter_context(replaced(model, name, step))
        getattr(model, maker)(force=True)
        function = getattr(model, kept[0])
    if not versions.is_keras2(model):
        return function, is_own

    def run(iterator: Any) -> Any:
        with replaced(model, name, step):  # Keras 2 looks the step up whenever it traces.
            return function(iterator)

    return run, False


def _keras2_test_function(model: Any, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Keras 2's own function fetches batches inside the graph, and returns only the last one's outputs."""
    strategy = model.distribute_strategy
    if model.jit_compile:
        step = tf.function(step, jit_compile=True, reduce_retracing=True)

    def one_batch(batch: Any) -> Any:
        return strategy.experimental_local_results(strategy.run(step, args=(batch,)))[0]

    function = one_batch if model.run_eagerly else tf.function(one_batch, reduce_retracing=True)
    return lambda iterator: function(next(iterator))
