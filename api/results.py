"""Which series are results worth comparing, and their best and last values."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from .analysis import names as _names
from .database import Database
from .db.model import Summary
from .run_view import RunView

At = Literal["best", "last"]
Summaries = Mapping[str, Summary]

VALIDATION_SCOPES = ("val", "validation", "valid", "eval", "test")
LAYER_SECTIONS = tuple(prefix.removesuffix("/") for prefix in _names.LAYER_SECTIONS)
RESOURCE_SECTIONS = ("time", "gpu", "system")
_LEADING = ("accuracy", "loss", "f1", "perplexity", "rmse", "mae", "r2", "auroc")
_PACE = re.compile(
    r"(^|[/_])(runtime|per_second|total_flos|model_preparation_time|jit_compilation_time)$|(^|/)epoch$"
)


@dataclass(frozen=True)
class Result:
    """One value of a metric, and its step."""

    value: float
    step: int


def summaries_of(
    runs: Sequence[RunView], names: Collection[str] | None = None, *, diagnostics: bool = True
) -> dict[str, Summaries]:
    """`Database.summaries`, for runs that may come from several databases.

    A goal that only some runs define goes for all, or one's best would be set against another's last.
    """
    found: dict[str, dict[str, Summary]] = {}
    for store in dict.fromkeys(run._store for run in runs):
        own = [run for run in runs if run._store is store]
        found |= Database(store).summaries(own, names, diagnostics=diagnostics)
    directed = {name for own in found.values() for name, summary in own.items() if summary.goal}
    undirected = {name for own in found.values() for name, summary in own.items() if not summary.goal}
    goals = {name: goal(found.values(), name) for name in directed & undirected}
    return {
        run_id: {
            name: replace(each, goal=goals[name]) if goals.get(name) else each for name, each in own.items()
        }
        for run_id, own in found.items()
    }


def is_in(name: str, sections: Collection[str]) -> bool:
    """Whether a series lies under one of the sections: `grad_norm/total` does, and `grad_norm` does not."""
    section, slash, _ = name.partition("/")
    return bool(slash) and section in sections


def is_pace(name: str) -> bool:
    """Whether a series says how fast or how far a run went, as trainers log among their results."""
    return _PACE.search(name) is not None


def _is_metric(name: str, summary: Summary) -> bool:
    """Whether a series says how well a model does, and not how the training goes."""
    if name.endswith("/count") or name.partition("/")[0] in (*LAYER_SECTIONS, *RESOURCE_SECTIONS, "optim"):
        return False
    return summary.goal is not None or not is_pace(name)


def metric_names(summaries: Iterable[Summaries]) -> list[str]:
    """The runs' metrics. Those that most runs share come first, and among them validation results."""
    shared = Counter(
        name for own in summaries for name, found in own.items() if found.count and _is_metric(name, found)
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
