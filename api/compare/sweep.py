"""Which config keys matter across many runs."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...analysis.importance import effects
from ...core.wording import as_number
from .grouping import identity, setting_keys

FEWEST_RUNS = 6
ENOUGH_RUNS = 20  # with this many, keys are listed even if none is significant
CHANCE = 0.05


@dataclass(frozen=True)
class Importance:
    """What one config key does to a metric, taken on its own."""

    key: str
    explained: float  # share of the metric's variance, from 0 to 1
    correlation: float | None  # Spearman's, over the values that are numbers
    p_value: float  # adjusted for trying every key

    @property
    def significant(self) -> bool:
        """Whether it explains more than chance would."""
        return self.p_value < CHANCE


def importances(
    configs: Sequence[Mapping[str, Any]], values: Sequence[float], goal: str | None
) -> list[Importance]:
    """The keys that differ, the most important first. Empty when there are too few runs to tell.

    A run that ended in NaN ranks as the worst: the setting that breaks runs is one that matters.
    """
    if len(configs) < FEWEST_RUNS:
        return []
    worst = -math.inf if goal == "max" else math.inf
    keys = setting_keys(configs)
    measured = effects(
        [[_level(config, key) for config in configs] for key in keys],
        [value if math.isfinite(value) else worst for value in values],
    )
    found = [Importance(key, **vars(each)) for key, each in zip(keys, measured, strict=True)]
    if len(configs) < ENOUGH_RUNS and not any(each.significant for each in found):
        return []
    return sorted(found, key=lambda each: (not each.significant, -each.explained))


def _level(config: Mapping[str, Any], key: str) -> Hashable:
    number = as_number(config.get(key))
    return identity(config, key) if number is None else number
