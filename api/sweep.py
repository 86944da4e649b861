"""Which config keys matter across many runs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .analysis.importance import effect
from .grouping import differing_keys, identity, is_incidental

FEWEST_RUNS = 6


@dataclass(frozen=True)
class Importance:
    """What one config key does to a metric, taken on its own."""

    key: str
    explained: float  # share of the variance of the metric's ranks, from 0 to 1
    correlation: float | None  # Spearman's, where the values are numbers


def importances(
    configs: Sequence[Mapping[str, Any]], values: Sequence[float], goal: str | None
) -> list[Importance]:
    """The keys that differ, the weightiest first. Empty when there are too few runs to tell.

    A run that ended in NaN ranks as the worst: the setting that breaks runs is one that matters.
    """
    if len(configs) < FEWEST_RUNS:
        return []
    worst = -math.inf if goal == "max" else math.inf
    ranked = [value if math.isfinite(value) else worst for value in values]
    found = []
    for key in differing_keys(configs):
        if not is_incidental(key):
            measured = effect([identity(config, key) for config in configs], ranked)
            found.append(Importance(key, measured.explained, measured.correlation))
    return sorted(found, key=lambda importance: -importance.explained)
