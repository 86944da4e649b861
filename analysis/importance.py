"""How much one parameter of a sweep matters to its result."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MOST_BINS = 8


@dataclass(frozen=True)
class Effect:
    """What one parameter does on its own, whatever the others are."""

    explained: float  # share of the variance of the results' ranks, from 0 to 1
    correlation: float | None  # Spearman's, for a numeric parameter


def effect(settings: Sequence[Hashable], results: Sequence[float]) -> Effect:
    """Relate each run's setting of a parameter to its result.

    Ranks keep one diverged run from deciding everything. Numbers are put in bins of equal size, so that a
    best value in the middle of the range shows, which a correlation would miss. The share is adjusted for
    the number of levels (epsilon squared), or a parameter that differs in every run would explain it all.
    """
    ranks = _ranks(results)
    numbers = [float(value) for value in settings if isinstance(value, int | float) and abs(value) < 1e300]
    correlation = None
    if len(numbers) == len(settings) and len(set(numbers)) > 1:
        own = _ranks(numbers)
        bins = min(MOST_BINS, max(2, len(numbers) // 4))
        few = len(set(numbers)) <= min(MOST_BINS, len(numbers) // 2)
        levels = np.unique(own if few else (own * bins) // len(own), return_inverse=True)[1]
        correlation = float(np.corrcoef(own, ranks)[0, 1]) if ranks.std() > 0 else None
    else:
        codes: dict[Hashable, int] = {}
        levels = np.array([codes.setdefault(value, len(codes)) for value in settings])
    sizes = np.bincount(levels)
    if len(sizes) == len(ranks) or ranks.std() == 0:
        return Effect(0.0, correlation)
    residuals = ranks - (np.bincount(levels, ranks) / sizes)[levels]
    unexplained = float(residuals @ residuals) / (len(ranks) - len(sizes)) / float(ranks.var(ddof=1))
    return Effect(max(0.0, 1 - unexplained), correlation)


def _ranks(values: Sequence[float]) -> NDArray[np.float64]:
    """Ranks from 0; equal values share the mean of theirs."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: NDArray[np.float64] = (np.cumsum(counts) - (counts + 1) / 2)[inverse]
    return ranks
