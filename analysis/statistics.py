"""Intervals and tests for telling a real difference from luck.

SciPy is imported on first use: it takes longer to load than the rest of the package.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, mean, variance

import numpy as np

from ..core.interval import Interval

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """The mean of `n` repeats. One repeat says nothing of their spread, so it has no interval."""

    mean: float
    interval: Interval | None
    n: int


@dataclass(frozen=True)
class Difference:
    """One mean less another, by Welch's test. `interval` and `p_value` are None where it cannot be run.

    `p_value` is that of this test alone. `interval` is widened to hold for all the `comparisons` at once.
    """

    value: float
    interval: Interval | None
    p_value: float | None
    comparisons: int = 1

    @property
    def adjusted_p_value(self) -> float | None:
        """Bonferroni's, which agrees with the interval."""
        return None if self.p_value is None else min(1.0, self.p_value * self.comparisons)

    @property
    def significant(self) -> bool | None:
        """Whether the interval leaves out zero, or None where that cannot be known."""
        return None if self.interval is None else not self.interval.low <= 0 <= self.interval.high


def student_quantile(freedom: float, confidence: float = CONFIDENCE) -> float:
    """How many standard errors a two-sided Student-t interval reaches to each side."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + confidence) / 2))


def estimate_mean(values: Sequence[float], confidence: float = CONFIDENCE) -> Estimate:
    """The mean of finite values and its Student-t interval.

    With two seeds, the normal approximation would be 6.5 times too narrow.
    """
    centre = mean(values)
    if len(values) < 2:
        return Estimate(centre, None, len(values))
    reach = student_quantile(len(values) - 1, confidence) * math.sqrt(_squared_error(values))
    return Estimate(centre, Interval(centre - reach, centre + reach), len(values))


def welch_test(
    values: Sequence[float], baseline: Sequence[float], confidence: float = CONFIDENCE, comparisons: int = 1
) -> Difference:
    """Test the mean of `values` against that of `baseline`, without assuming equal variances.

    It needs two values on each side, and some spread: repeats that agree exactly measure no noise.
    """
    difference = mean(values) - mean(baseline)
    if min(len(values), len(baseline)) < 2:
        return Difference(difference, None, None)
    error = math.sqrt(_squared_error(values) + _squared_error(baseline))
    if not 0 < error < math.inf:
        return Difference(difference, None, None)
    from scipy.stats import ttest_ind

    # In units of the standard error, since SciPy squares the variances, which overflows for a diverged loss.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about one side's equal values
        test = ttest_ind(np.divide(values, error), np.divide(baseline, error), equal_var=False)
    reach = student_quantile(test.df, 1 - (1 - confidence) / comparisons) * error
    return Difference(
        difference, Interval(difference - reach, difference + reach), float(test.pvalue), comparisons
    )


def wilson_interval(share: float, count: int, confidence: float = CONFIDENCE) -> Interval:
    """Where an accuracy measured on `count` examples may truly lie. It never leaves [0, 1].

    SciPy's version needs a whole number of successes, which a weighted or rounded share does not give.
    """
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    pull = z * z / count
    centre = (share + pull / 2) / (1 + pull)
    reach = z * math.sqrt((share * (1 - share) + pull / 4) / count) / (1 + pull)
    return Interval(max(0.0, centre - reach), min(1.0, centre + reach))


def _squared_error(values: Sequence[float]) -> float:
    try:
        return variance(values) / len(values)
    except OverflowError:  # a diverged run's loss can be too large to square
        return math.inf
