"""Remembers what a gradient was before a loop clipped it, so that clipping hides no explosion."""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...recording.patches import patch

# The gradient is kept in this attribute of the clipped tensor, so that both are freed together.
_MARK = "_gradwatch_unclipped"


def follow() -> Callable[[], None]:
    """Mark the results of `tf.clip_by_*`, until the function that this returns is called."""
    stack = contextlib.ExitStack()
    stack.callback(patch(tf, "clip_by_global_norm", _clip_all))
    for name in ("clip_by_norm", "clip_by_value"):
        stack.callback(patch(tf, name, _clip_one))
    return stack.close


def unclipped(gradient: Any) -> Any:
    """The gradient before any clipping, which is the same object if there was none."""
    return getattr(gradient, _MARK, gradient)


def _clip_all(call: Callable[..., Any], t_list: Any, *args: Any, **kwargs: Any) -> Any:
    result = call(t_list, *args, **kwargs)
    with contextlib.suppress(TypeError):  # a layer of a functional model under construction
        for before, after in zip(t_list, result[0], strict=False):
            _mark(before, after)
    return result


def _clip_one(call: Callable[..., Any], t: Any, *args: Any, **kwargs: Any) -> Any:
    result = call(t, *args, **kwargs)
    _mark(t, result)
    return result


def _mark(before: Any, after: Any) -> None:
    kinds = (tf.Tensor, tf.IndexedSlices)
    if isinstance(before, kinds) and isinstance(after, kinds) and after is not before:
        setattr(after, _MARK, unclipped(before))
