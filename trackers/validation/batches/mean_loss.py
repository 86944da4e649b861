"""What a batch's mean loss stands for, so that the whole set's does not depend on the batch size."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array, Ops
from .loss_calls import Call


@dataclass(frozen=True)
class MeanLoss:
    """A mean, with the user's `count` for it and the calls of which one may have given it."""

    value: Array
    count: float | None
    calls: Sequence[Call]

    def weight(self, ops: Ops, counted: Array) -> Array:
        """Give its weight in the set's mean. `counted` is that of the batch's own targets."""
        if self.count is not None:
            return _vector(ops, self.count)
        value, weight = _vector(ops, self.value), _vector(ops, counted)
        for call in self.calls:
            result = _vector(ops, call.result)
            same = (result == value) | ((result != result) & (value != value))
            weight = ops.where(same, _vector(ops, call.denominator()), weight)
        return weight

    def without_repeats(self, ops: Ops, real: NDArray[np.bool_], usual: Iterable[Call]) -> "MeanLoss | None":
        """Compute the loss again for the real examples. None if no known call gives this mean.

        This waits for the device, at the last batch of a pass.
        """
        value = float(ops.flatten(self.value)[0])
        with contextlib.suppress(
            RuntimeError, ValueError, IndexError, KeyError, TypeError
        ):  # it fits no rows
            for number, call in enumerate(chain(self.calls, usual)):
                if math.isclose(float(call.result), value, rel_tol=1e-5):
                    again = call.over(real)
                    share = float(again.denominator()) / float(call.denominator())
                    count = None if self.count is None else self.count * share
                    return MeanLoss(ops.adopt(again.result), count, [again][: number < len(self.calls)])
        return None

    def shrunk(self, share: float) -> "MeanLoss":
        """Let the mean stand for a share of its batch."""
        return MeanLoss(self.value, None if self.count is None else self.count * share, ())


def _vector(ops: Ops, value: Array) -> Array:
    value = np.float64(value) if isinstance(value, float) else value
    return ops.flatten(ops.cast(ops.adopt(value), "float64"))
