"""How much each parameter of a sweep matters to its result, and whether that could be chance."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MOST_LEVELS = 8
_SHUFFLES = 2000
_MOST_SHUFFLED_VALUES = 1_000_000
_WIDE = 10  # a positive parameter that spans this factor was probably drawn on a logarithmic scale


@dataclass(frozen=True)
class Effect:
    """What one parameter does on its own, whatever the others are."""

    explained: float  # share of the results' variance, from 0 to 1
    correlation: float | None  # Spearman's, for a numeric parameter
    p_value: float  # how often chance alone gives any of the parameters so good a fit


def effects(parameters: Sequence[Sequence[Hashable]], results: Sequence[float]) -> list[Effect]:
    """Relate the runs' settings of each parameter to their results. An infinite result ranks first or last.

    A few simple shapes are fitted to the results and to their ranks. The values find a smooth effect in few
    runs, and the ranks keep one diverged run from deciding everything. The best of many fits looks better
    than it is, so each is compared with the same search on shuffled results (Westfall and Young's method).
    """
    values = np.asarray(results, float)
    ranks = _ranks(values)
    count = int(np.clip(_MOST_SHUFFLED_VALUES // len(values), 400, _SHUFFLES))
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(values)), (count, 1)), axis=1)
    orders[0] = np.arange(len(values))
    scales = [ranks, *([values] if (np.abs(values) < 1e100).all() else [])]
    shuffled = [((each - each.mean()) / each.std())[orders] for each in scales if each.std() > 0]

    best: list[tuple[float, float]] = []
    lowest_chance = np.ones(count)
    for settings in parameters:
        fits = []
        for basis in _shapes(settings):
            for outcomes in shuffled:
                shares = (((outcomes @ basis) ** 2).sum(axis=1) / len(values)).round(10)
                chances = 1 - np.searchsorted(np.sort(shares), shares) / count
                lowest_chance = np.minimum(lowest_chance, chances)
                # Adjusted R², or a parameter with many levels would seem to explain everything.
                adjusted = 1 - (1 - shares[0]) * (len(values) - 1) / (len(values) - 1 - basis.shape[1])
                fits.append((float(chances[0]), -float(adjusted)))
        best.append(min(fits, default=(1.0, 0.0)))
    return [
        Effect(max(0.0, -negated), _correlation(settings, ranks), float((lowest_chance <= chance).mean()))
        for settings, (chance, negated) in zip(parameters, best, strict=True)
    ]


def _numbers(settings: Sequence[Hashable]) -> Floats:
    """NaN where a setting is no number."""
    return np.array(
        [each if isinstance(each, int | float) and abs(each) < 1e100 else np.nan for each in settings], float
    )


def _shapes(settings: Sequence[Hashable]) -> Iterator[Floats]:
    """An orthonormal basis for each way in which the result may depend on the parameter."""
    numbers = _numbers(settings)
    numeric = ~np.isnan(numbers)
    own = numbers[numeric]
    distinct = len(np.unique(own))
    designs = []
    if distinct <= MOST_LEVELS and len(set(settings)) <= 2 * len(settings) / 3:
        designs.append(_indicators(settings))
    if distinct > 2:
        # Settings that are no number, such as None, each get a level of their own beside the curve.
        others = _indicators([0 if known else each for each, known in zip(settings, numeric, strict=True)])
        order = _ranks(own)
        natural = np.log(own) if own.min() > 0 and own.max() >= _WIDE * own.min() else own
        curves = [np.vander(order, 2), np.vander((natural - natural.mean()) / natural.std(), 3)]
        if distinct > MOST_LEVELS and len(own) >= 16:
            curves.append(_indicators((order * min(MOST_LEVELS, len(own) // 4) // len(own)).tolist()))
        for curve in curves:
            padded = np.zeros((len(settings), curve.shape[1]))
            padded[numeric] = curve
            designs.append(np.hstack([padded, others]))
    for design in designs:
        vectors, sizes, _ = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
        basis = vectors[:, sizes > 1e-9]
        if 0 < basis.shape[1] <= 2 * len(settings) / 3 - 1:
            yield basis


def _indicators(settings: Sequence[Hashable]) -> Floats:
    codes: dict[Hashable, int] = {}
    levels = np.array([codes.setdefault(each, len(codes)) for each in settings])
    return np.asarray(levels[:, None] == np.arange(len(codes)), float)


def _correlation(settings: Sequence[Hashable], ranks: Floats) -> float | None:
    from scipy.stats import spearmanr

    numbers = _numbers(settings)
    ours, theirs = numbers[~np.isnan(numbers)], ranks[~np.isnan(numbers)]
    return float(spearmanr(ours, theirs)[0]) if len(ours) > 2 and np.ptp(ours) and np.ptp(theirs) else None


def _ranks(values: Floats) -> Floats:
    """Ranks from 0; equal values share the mean of theirs."""
    from scipy.stats import rankdata  # slow to import, and only a sweep needs it

    return np.asarray(rankdata(values) - 1, float)
