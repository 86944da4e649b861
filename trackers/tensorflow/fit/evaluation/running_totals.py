"""Tells which numbers of an eager `test_step` are its batch's own, and which depend on earlier batches.

The first kind must be averaged over the set, and the second must not. A traced step's graph shows the
difference. An eager step has none, so its operations are followed as they run.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from ....recording.patches import patched
from ... import internals, versions
from ...graph.dependencies import is_write

_CONVERSIONS = ("numpy", "__float__", "__int__", "__array__")
_MOST_ITEMS = 64  # Of a larger container or array, only the size is compared.


class EagerSteps:
    """One replica's steps. A tensor is *running* if it was computed from a variable that the step writes."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # These hold tensors and variables' handles by identity, so that no identity is used again.
        self._written: dict[int, Any] = {}
        self._running: dict[int, Any] = {}
        self._unused: set[int] = set()  # the running arrays that no operation has been given
        self._created: dict[int, Any] = {}  # in this step, so that writing them only initializes them
        self._weights: set[int] = set()
        self._left_tensorflow = False  # whether a running tensor was turned into a Python or NumPy value
        self._state: list[Any] | None = None

    @contextmanager
    def following(self) -> Iterator[None]:
        self._running, self._unused, self._created, self._left_tensorflow = {}, set(), {}, False
        self._weights = {
            id(getattr(internals.tensorflow_variable(v), "handle", v)) for v in self._model.weights
        }
        self._state = None if self._state is None else _python_state(self._model)
        with ExitStack() as stack:
            stack.enter_context(internals.listening_to_operations(self._note_operation))
            for name in _CONVERSIONS:
                stack.enter_context(patched(type(tf.constant(0)), name, self._note_conversion))
            yield

    def split(self, logs: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The numbers that are the batch's own, and the names of those for which that cannot be told."""
        before, self._state = self._state, _python_state(self._model)
        # `np.mean(metric.result())` cannot be seen, but it leaves an array that is neither used nor returned.
        self._left_tensorflow |= bool(self._unused - set(map(id, tf.nest.flatten(logs))))
        # The first step makes variables and attributes, so the later ones decide.
        is_unclear = before is not None and (self._left_tensorflow or before != self._state)
        own, unknown = {}, []
        for name, value in logs.items():
            if not _is_float(value) or id(value) in self._running:
                continue
            if is_unclear:
                unknown += [] if self._is_running_value(value) else [name]
            else:
                own[name] = tf.constant(float(value), tf.float64)
        self._running.clear()  # They may be as large as the batch.
        return own, unknown

    def _is_running_value(self, value: Any) -> bool:
        return any(_is_float(each) and float(each) == float(value) for each in self._running.values())

    def _note_operation(
        self, kind: str, inputs: Sequence[Any], _: Any, outputs: Sequence[Any], *args: Any, **kwargs: Any
    ) -> None:
        if not tf.executing_eagerly():
            return  # A function is being traced. Its call comes later, as one operation.
        if kind == "VarHandleOp":
            self._created[id(outputs[0])] = outputs[0]
        for each in inputs:
            is_older_variable = getattr(each, "dtype", None) is tf.resource and id(each) not in self._created
            # The call of a traced function is given the weights too, and only reads them.
            if (
                is_older_variable
                and is_write(kind, inputs)
                and ("Assign" in kind or id(each) not in self._weights)
            ):
                self._written[id(each)] = each
        given = set(map(id, tf.nest.flatten(inputs)))
        if any(each in self._running or each in self._written for each in given):
            self._unused = self._unused - given | {id(each) for each in outputs if each.shape.rank}
            for output in outputs:
                self._running[id(output)] = output
                output.__array_wrap__ = self._note_numpy_function

    def _note_conversion(self, call: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        self._left_tensorflow |= id(tensor) in self._running
        return call(tensor, *args, **kwargs)

    def _note_numpy_function(self, result: Any, *_: Any) -> Any:
        """A function such as `np.exp` reads a tensor's memory directly, and then calls this on its result."""
        self._left_tensorflow = True
        return result[()] if result.ndim == 0 else result


def _is_float(value: Any) -> bool:
    if isinstance(value, tf.Tensor):
        return bool(value.shape.rank == 0 and value.dtype.is_floating)
    return isinstance(value, float | np.floating)


def _python_state(model: Any) -> list[Any]:
    """A summary of the places where a step may keep a total: attributes, closures and global variables."""
    step = inspect.unwrap(model.test_step)
    places = [vars(model), vars(type(model))]
    if inspect.isroutine(step) and not versions.is_builtin(step):
        places += inspect.getclosurevars(step)[:2]
    values = [
        value
        for each in places
        for name, value in each.items()
        if not name.startswith(internals.PER_BATCH_ATTRIBUTES)
    ]
    return [summary for value in values if (summary := _summary(value)) is not None]


def _summary(value: Any, depth: int = 2) -> Any:
    if isinstance(value, int | float | np.number):
        return repr(value)  # As text, NaN equals itself.
    if isinstance(value, np.ndarray) or (isinstance(value, tf.Tensor) and value.dtype.is_numeric):
        size = int(np.prod(value.shape))
        return np.asarray(value).tobytes() if size <= _MOST_ITEMS else size
    if isinstance(value, Mapping | list | tuple | set | deque):
        items = value.values() if isinstance(value, Mapping) else value
        return (
            [_summary(each, depth - 1) for each in items]
            if depth and len(value) <= _MOST_ITEMS
            else len(value)
        )
    is_the_users = not (
        callable(value) or inspect.ismodule(value) or tf.is_tensor(value) or versions.package_of(value)
    )
    return _summary(vars(value), depth) if depth and is_the_users and hasattr(value, "__dict__") else None
