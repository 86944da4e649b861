"""A small summary of any number of scores, which knows how wrong it can be.

The summary is the count of values up to each point, kept only at some of the values (the knots) and
known between a lower and an upper bound. Knots are values that occurred, so bunched or saturated scores
are resolved as well as any others. Adding two summaries adds their bounds, and knots are dropped only
while the bounds stay within a tolerance. That is the idea of Greenwald and Khanna's quantile summary, here
with a tolerance that shrinks towards the first values, where precision depends on every single one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Tolerance:
    """The widest that the bounds may be: the smaller of two shares."""

    of_rank: float  # of the count up to that point
    of_all: float
    exact_up_to: int  # with no more knots than this, none is dropped

    def shares(self, count: int) -> Floats:
        """Give the shares of a sorted list at which to keep values, using up a third of the tolerance."""
        step, turn = self.of_rank / 3, self.of_all / self.of_rank
        rising = turn * (1 + step) ** np.arange(-np.ceil(np.log1p(count * turn * step) / np.log1p(step)), 0)
        level = np.linspace(turn, 1, int(np.ceil((1 - turn) * 3 / self.of_all)) + 1)
        # Room for the first values, which are all kept: see `Ranking`.
        return np.concatenate([np.zeros(int(1 / step) + 1), rising, level])


@dataclass(frozen=True)
class Band:
    """From knot `i - 1` up to, but without, knot `i`, between `low[i]` and `high[i]` values are as small."""

    knots: Floats
    low: Floats  # one longer than `knots`; whole numbers, or sums of sample weights
    high: Floats

    @classmethod
    def empty(cls) -> "Band":
        return cls(np.zeros(0), np.zeros(1), np.zeros(1))

    @classmethod
    def of_sorted(cls, values: Floats, ranks: NDArray[np.int64]) -> "Band":
        """Summarize a sorted list by its values at some ranks, which start at 1 and end at its length."""
        low = np.concatenate([[0.0], ranks])
        return cls(values, low, np.concatenate([ranks - 1, low[-1:]]))

    @classmethod
    def of_weighted(cls, values: Floats, weights: Floats) -> "Band":
        """Keep all of some values, each of which counts for its weight."""
        order = values.argsort()
        totals = np.concatenate([[0.0], np.cumsum(weights[order])])
        return cls(values[order], totals, totals)

    @property
    def count(self) -> float:
        return float(self.low[-1])

    def __add__(self, other: "Band") -> "Band":
        knots, mine, theirs = align(self, other)
        return Band(knots, self.low[mine] + other.low[theirs], self.high[mine] + other.high[theirs])

    def pruned(self, tolerance: Tolerance) -> "Band":
        """Drop as many knots as the tolerance allows. The first and the last always stay."""
        last = len(self.knots)
        if last <= tolerance.exact_up_to:
            return self
        allowed = np.minimum(self.low * tolerance.of_rank, self.count * tolerance.of_all)
        beyond = np.searchsorted(self.high, self.low + allowed, side="right")
        following = np.minimum(np.maximum(beyond, np.arange(1, last + 2)), last)
        # Follow the chain from the first stretch to the last, doubling the stride each time.
        first = np.zeros(1, np.intp)
        while first[-1] < last:
            first, following = np.concatenate([first, following[first]]), following[following]
        first = first[: np.searchsorted(first, last) + 1]
        return Band(self.knots[first[1:] - 1], self.low[first], self.high[np.append(first[1:] - 1, last)])


def align(first: Band, second: Band) -> tuple[Floats, NDArray[np.intp], NDArray[np.intp]]:
    """Give the distinct knots of both, and for each stretch between them its index in either band."""
    knots = np.concatenate([first.knots, second.knots])
    order = knots.argsort(kind="stable")  # merges the two sorted runs in one sweep
    knots = knots[order]
    is_end = np.ones(len(knots) + 1, bool)
    np.not_equal(knots[1:], knots[:-1], out=is_end[1:-1])
    passed = np.flatnonzero(is_end)
    of_first = np.zeros(len(knots) + 1, np.intp)
    np.cumsum(order < len(first.knots), out=of_first[1:])
    of_first = of_first[passed]
    return knots[passed[1:] - 1], of_first, passed - of_first
