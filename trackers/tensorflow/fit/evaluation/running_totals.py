"""Tells which numbers of an eager `test_step` are its batch's own, and which depend on earlier batches.

The first kind must be averaged over the set, and the second must not. A traced step's graph shows the
difference. An eager step has none, so its operations are followed as they run.
"""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import tensorflow as tf

from ....recording.patches import patched
from ... import internals, versions
from ...graph.dependencies import is_write

_CONVERSIONS = ("numpy", "__float__", "__int__", "__array__")
_NUMPY_CONVERSIONS = ("asarray", "asanyarray", "array")  # These read a tensor's memory, and call no method.
_TAKE_SHAPES = ("Reshape", "BroadcastTo", "Fill", "Pack", "Range", "Slice", "StridedSlice", "Tile")
_MOST_ITEMS = 64  # Of a larger container or array, only the size is compared.


@dataclass
class Returned:
    """The numbers of one step's logs, but those that are sure to be running totals."""

    own: dict[str, Any] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)
    # Equal to a running value, or a usual function of one.
    like_running: set[str] = field(default_factory=set)


class EagerSteps:
    """One replica's steps.

    A tensor is *running* if it was computed from a variable that the step writes. It is *steady* if it was
    computed from nothing but the batch, the weights, and values that the step before was given too.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        # These hold tensors and variables' handles by identity, so that no identity is used again.
        self._written: dict[int, Any] = {}
        self._running: dict[int, Any] = {}
        self._made: WeakValueDictionary[int, Any] = WeakValueDictionary()  # in this step
        self._steady: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._steady_numbers: list[Any] = []
        self._given: set[object] = set()  # what has come into this step's operations from outside
        self._given_before: set[object] = set()
        self._unused: set[int] = set()  # the running arrays that no operation has been given
        self._created: dict[int, Any] = {}  # in this step, so that writing them only initializes them
        self._weights: set[int] = set()
        self._left_tensorflow = False  # whether a running tensor was turned into a Python or NumPy value
        self._state: list[Any] | None = None

    @contextmanager
    def following(self, batch: Any) -> Iterator[None]:
        self._running, self._unused, self._created, self._left_tensorflow = {}, set(), {}, False
        self._given, self._given_before = set(), self._given
        tensors = {id(each): each for each in tf.nest.flatten(batch) if isinstance(each, tf.Tensor)}
        self._made, self._steady = WeakValueDictionary(tensors), WeakValueDictionary(tensors)
        self._weights = {
            id(getattr(internals.tensorflow_variable(v), "handle", v)) for v in self._model.weights
        }
        self._state = None if self._state is None else _python_state(self._model)
        program = sys.modules.get(getattr(self._model.test_step, "__module__", ""), np)
        places: list[tuple[Any, str]] = [(type(tf.constant(0)), name) for name in _CONVERSIONS]
        for name in _NUMPY_CONVERSIONS:
            places += [
                (each, name) for each in {np, program} if getattr(each, name, None) is getattr(np, name)
            ]
        with ExitStack() as stack:
            stack.enter_context(internals.listening_to_operations(self._note_operation))
            for owner, name in places:
                stack.enter_context(patched(owner, name, self._note_conversion))
            yield

    def split(self, logs: Mapping[str, Any]) -> Returned:
        before, self._state = self._state, _python_state(self._model)
        # `np.mean(metric.result())` cannot be seen, but it leaves an array that is neither used nor returned.
        self._left_tensorflow |= bool(self._unused - set(map(id, tf.nest.flatten(logs))))
        # The first step makes variables and attributes, so the later ones decide.
        is_unclear = before is not None and (self._left_tensorflow or before != self._state)
        running = np.array([float(each) for each in self._running.values() if _is_float(each)])
        with np.errstate(all="ignore"):
            usual = np.concatenate([running, np.exp(running), 2**running, running**0.5, 100 * running])
        # A metric that the first step builds does not yet show as running.
        returned = Returned(like_running=set(logs) if before is None else set())
        for name, value in logs.items():
            if not _is_float(value) or id(value) in self._running:
                continue
            number = float(value)
            if (
                id(value) not in self._steady
                and np.isclose(usual, number, rtol=1e-6, atol=0, equal_nan=True).any()
            ):
                returned.like_running.add(name)
            if not is_unclear or number in map(float, self._steady_numbers):
                returned.own[name] = tf.constant(number, tf.float64)
            else:
                returned.unknown.add(name)
        self._running, self._steady_numbers = {}, []  # They may be as large as the batch.
        return returned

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
        values = tf.nest.flatten(inputs)
        given, made = set(map(id, values)), {id(each): each for each in outputs}
        if any(each in self._running or each in self._written for each in given):
            self._unused = self._unused - given | {id(each) for each in outputs if each.shape.rank}
            self._running |= made
            for output in outputs:
                output.__array_wrap__ = self._note_numpy_function
        elif all([self._is_steady(kind, each) for each in values]):  # noqa: C419  # each must be noted
            self._steady.update(made)
            self._steady_numbers += filter(_is_float, outputs)
        self._made.update(made)

    def _is_steady(self, kind: str, value: Any) -> bool:
        if id(value) in self._made:
            return id(value) in self._steady
        if isinstance(value, tf.Tensor) and not value.dtype.is_numeric:
            return True
        is_small = np.prod(getattr(value, "shape", ())) <= _MOST_ITEMS
        array = np.asarray(value) if is_small else None
        if array is not None and array.dtype.kind in "iu" and kind in _TAKE_SHAPES:
            return True  # A shape changes with the last batch.
        mark = id(value) if array is None else array.tobytes()
        self._given.add(mark)
        return mark in self._given_before

    def _note_conversion(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        parts = args[0] if args and type(args[0]) in (list, tuple) else args[:1]
        self._left_tensorflow |= any(id(each) in self._running for each in parts)
        return call(*args, **kwargs)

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
