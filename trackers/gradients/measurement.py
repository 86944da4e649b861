"""What a framework measures at one optimizer step, and the series that follow from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...core.names import TOTAL
from .names import series_name


@dataclass(frozen=True)
class Parameter:
    """One row of the parameter table."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    trainable: bool
    optimizer: str | None  # the class of the watched optimizer that holds it


@dataclass(frozen=True)
class Measurement:
    """Plain numbers by parameter path. All norms are L2, and free of loss scaling.

    A parameter with no gradient is left out of `gradient_norms`, never given as 0.
    """

    gradient_norms: Mapping[str, float] = field(default_factory=dict)
    weight_norms: Mapping[str, float] = field(default_factory=dict)  # before the update
    update_norms: Mapping[str, float] = field(default_factory=dict)
    dead_units: Mapping[str, float] = field(default_factory=dict)  # shares, from 0 to 1
    learning_rates: Sequence[float] = ()  # one for each parameter group
    unclipped: float | None = None

    @property
    def total(self) -> float | None:
        """The norm of all gradients together, or None where there is none."""
        return combined(list(self.gradient_norms.values())) if self.gradient_norms else None


def combined(norms: Sequence[float]) -> float:
    """The norm of several tensors together, with no overflow in the squares."""
    total = math.hypot(*norms)
    # hypot lets an infinity hide a NaN.
    return math.nan if math.isinf(total) and any(map(math.isnan, norms)) else total


def parameter_series(measured: Measurement, model_name: str | None) -> dict[str, float]:
    """The series that are sampled."""
    weights, updates = measured.weight_norms, measured.update_norms
    # Against weights of 0, such as a fresh bias, an update has no ratio.
    ratios = {path: norm / weights[path] for path, norm in updates.items() if weights.get(path)}
    if moved := combined([weights[path] for path in updates if path in weights]):
        ratios[TOTAL] = combined(list(updates.values())) / moved
    sections = {
        "grad_norm": measured.gradient_norms,
        "weight_norm": {**weights, TOTAL: combined(list(weights.values()))} if weights else {},
        "update_ratio": ratios,
        "dead_units": measured.dead_units,
    }
    return {
        series_name(section, model_name, path): value
        for section, values in sections.items()
        for path, value in values.items()
    }
