"""One series as the rules see it, whether whole or reduced."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Curve:
    """Real points in step order. Each stands for `counts` values with the mean `means`, itself among them.

    A reduced series keeps its extremes, so levels are read from `means` and peaks from `values`.
    """

    name: str
    steps: Ints
    values: Floats
    times: Floats
    means: Floats
    counts: Ints

    @classmethod
    def of(
        cls,
        name: str,
        steps: ArrayLike,
        values: ArrayLike,
        times: ArrayLike,
        means: Floats | None = None,
        counts: Ints | None = None,
    ) -> Self:
        """Without `means` and `counts`, every point stands for itself."""
        exact = np.asarray(values, np.float64)
        if means is None or counts is None:
            means, counts = exact, np.ones(len(exact), np.int64)
        return cls(name, np.asarray(steps, np.int64), exact, np.asarray(times, np.float64), means, counts)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, which: slice | NDArray[np.bool_] | Ints) -> "Curve":
        steps, values, times, means, counts = self._columns()
        return Curve(self.name, steps[which], values[which], times[which], means[which], counts[which])

    def followed_by(self, *later: "Curve") -> "Curve":
        columns = zip(*(curve._columns() for curve in (self, *later)), strict=True)
        return Curve(self.name, *map(np.concatenate, columns))

    @cached_property
    def finite(self) -> "Curve":
        """The same curve without its NaN and infinite values."""
        good = np.isfinite(self.values)
        return self[slice(None) if good.all() else good]

    @cached_property
    def total(self) -> int:
        """How many values were logged."""
        return int(self.counts.sum())

    @property
    def span(self) -> int:
        """The steps from the first point to the last."""
        return int(self.steps[-1] - self.steps[0]) if len(self) else 0

    def step(self, index: int | np.integer) -> int:
        return int(self.steps[index])

    def before(self, step: float) -> "Curve":
        return self[: int(self.steps.searchsorted(step))]

    def since(self, step: float) -> "Curve":
        return self[int(self.steps.searchsorted(step)) :]

    def share(self, start: float, end: float) -> "Curve":
        """The stretch between two shares of the values logged, as in (0.9, 1). It has at least one point."""
        if self.total == len(self):
            low, high = int(start * len(self)), round(end * len(self))
        else:
            low, high = self.counts.cumsum().searchsorted([start * self.total, end * self.total], "right")
        low = min(low, len(self) - 1)
        return self[low : max(high, low + 1)]

    def parts(self, count: int) -> list["Curve"]:
        return [self.share(index / count, (index + 1) / count) for index in range(count)]

    def level(self) -> float:
        """The typical value, which a few outliers do not move."""
        return median(self.means)

    def mean(self) -> float:
        return float((self.means * self.counts).sum() / self.total)

    def noise(self) -> float:
        """The standard deviation of one value about the trend. Outliers do not count."""
        if len(self) < 3:
            return 0.0
        changes = np.diff(self.means)
        return 1.048 * median(np.abs(changes - median(changes)) * np.sqrt(self.counts[1:]))

    def _columns(self) -> tuple[Ints, Floats, Floats, Floats, Ints]:
        return self.steps, self.values, self.times, self.means, self.counts


def median(values: Floats) -> float:
    """As `np.median`, which takes ten times as long on a short array. Live checks call this often."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] / 2 + ordered[(len(ordered) - 1) // 2] / 2)


def quantile(values: Floats, share: float) -> float:
    """The value that has about that share of the others below it."""
    return float(np.sort(values)[round(share * (len(values) - 1))])


def streak(flags: NDArray[np.bool_]) -> int:
    """How many flags at the end are set."""
    return len(flags) if flags.all() else int(flags[::-1].argmin())
