"""Which series are results worth comparing, and their best and last values."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from .database import Database
from .db.model import Summary
from .run_view import RunView

At = Literal["best", "last"]
Summaries = Mapping[str, Summary]

VALIDATION_SCOPES = ("val", "validation", "valid", "eval", "test")
LAYER_SECTIONS = ("grad_norm", "weight_norm", "update_ratio", "dead_units")
RESOURCE_SECTIONS = ("time", "gpu", "system")
_LEADING = ("accuracy", "loss", "f1", "perplexity", "rmse", "mae", "r2", "auroc")


@dataclass(frozen=True)
class Result:
    """One value of a metric, and its step."""

    value: float
    step: int


def summaries_of(
    runs: Sequence[RunView], names: Collection[str] | None = None, *, diagnostics: bool = True
) -> dict[str, Summaries]:
    """`Database.summaries`, for runs that may come from several databases."""
    found: dict[str, Summaries] = {}
    for store in {run._store for run in runs}:
        own = [run for run in runs if run._store is store]
        found |= Database(store).summaries(own, names, diagnostics=diagnostics)
    return found


def is_metric(name: str) -> bool:
    """Whether a series says how well a model does, and not how the training goes."""
    section, _, rest = name.partition("/")
    return rest != "count" and section not in {*LAYER_SECTIONS, *RESOURCE_SECTIONS, "optim"}


def metric_names(summaries: Iterable[Summaries]) -> list[str]:
    """The runs' metrics. Those that most runs share come first, and among them validation results."""
    shared = Counter(
        name for own in summaries for name, found in own.items() if found.count and is_metric(name)
    )

    def rank(name: str) -> tuple[int, int, int, str]:
        scope, _, rest = name.rpartition("/")
        leading = _LEADING.index(rest) if rest in _LEADING else len(_LEADING)
        # The training loss is of more interest than validation's lesser metrics.
        tier = 0 if scope in VALIDATION_SCOPES and leading < 3 else 1 if rest in _LEADING[:2] else 2
        return -shared[name], tier, leading, name

    return sorted(shared, key=rank)


def result(summaries: Summaries, name: str, at: At) -> Result | None:
    """The best or last value. A metric with no known direction has no best, and gives its last."""
    if at not in ("best", "last"):
        raise ValueError(f"at must be 'best' or 'last', but got {at!r}.")
    found = summaries.get(name)
    if found is None or found.last is None or found.last_step is None:
        return None
    if at == "best" and found.best is not None and found.best_step is not None:
        return Result(found.best, found.best_step)
    return Result(found.last, found.last_step)


def goal(summaries: Iterable[Summaries], name: str) -> Literal["min", "max"] | None:
    """The better direction, if the runs that know one agree on it."""
    goals = {own[name].goal for own in summaries if name in own} - {None}
    return goals.pop() if len(goals) == 1 else None


def is_better(change: float, direction: str | None) -> bool | None:
    """None where the direction is unknown, or there is no change to judge."""
    if direction is None or change == 0 or math.isnan(change):
        return None
    return (change > 0) == (direction == "max")
