"""Which series are results worth comparing, and each run's value of one."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...analysis.findings.roles import is_held_out, measure_of, words_of
from ...core import names as _names
from ...core.names import DIAGNOSTIC_SCOPES
from ...db.model import Series, Summary
from ...db.series.reducing import MIN_POINTS
from .run_view import RunView, by_store, read_summaries

At = Literal["best", "last", "tail"] | int
Summaries = Mapping[str, Summary]

VALIDATION_SCOPES = ("val", "validation", "valid", "eval", "test")
_LEADING = ("accuracy", "loss", "f1", "perplexity", "rmse", "mae", "r2", "auroc")
_PACE = re.compile(
    r"(^|[/_])(runtime|per_second|total_flos|model_preparation_time|jit_compilation_time)$|(^|/)epoch$"
    r"|(^|/)(sps|fps|throughput|global_step|total_timesteps)$",
    re.IGNORECASE,
)
_SCHEDULE = re.compile(r"(^|[/_-])(lr|learning_rate)($|[/_-])", re.IGNORECASE)
_REWARDS = _names.word_set("reward rew return returns")
_ACCURACY = _names.word_set("accuracy acc top sparse categorical binary")
_PER_BATCH_POINTS = 20
_TAIL_POINTS = 1000


@dataclass(frozen=True)
class Result:
    """One value of a metric, and its step."""

    value: float
    step: int


def summaries_of(
    runs: Sequence[RunView], names: Collection[str] | None = None, *, diagnostics: bool = True
) -> dict[str, Summaries]:
    """`Database.summaries`, for runs that may come from several databases.

    A goal that only some runs define applies to all. Otherwise one run's best value would be compared
    with another's last.
    """
    found: dict[str, dict[str, Summary]] = {}
    for store, stored in by_store(runs).items():
        found |= read_summaries(store, stored, names, diagnostics)
    directed = {name for own in found.values() for name, summary in own.items() if summary.goal}
    undirected = {name for own in found.values() for name, summary in own.items() if not summary.goal}
    goals = {name: goal(found.values(), name) for name in directed & undirected}
    return {
        run_id: {
            name: replace(each, goal=goals[name]) if goals.get(name) else each for name, each in own.items()
        }
        for run_id, own in found.items()
    }


def is_pace(name: str) -> bool:
    """Whether a series says how fast or how far a run went, as trainers log among their results."""
    return _PACE.search(name) is not None


def _is_metric(name: str, summary: Summary) -> bool:
    """Whether a series says how well a model does, and not how the training goes."""
    if name.endswith("/count") or name.partition("/")[0] in DIAGNOSTIC_SCOPES:
        return False
    return summary.goal is not None or not (is_pace(name) or _SCHEDULE.search(name))


def metric_names(summaries: Iterable[Summaries]) -> list[str]:
    """The runs' metrics. The one that best says how well a run did is first, and then those most shared."""
    runs = list(summaries)
    shared = Counter(
        name for own in runs for name, found in own.items() if found.count and _is_metric(name, found)
    )
    goals = {name: found.goal for own in runs for name, found in own.items() if found.goal}

    def order(name: str) -> tuple[int, int, int, str]:
        scope, _, rest = name.rpartition("/")
        leading = _LEADING.index(rest) if rest in _LEADING else len(_LEADING)
        # The training loss is of more interest than validation's lesser metrics.
        tier = 0 if scope in VALIDATION_SCOPES and leading < 3 else 1 if rest in _LEADING[:2] else 2
        return -shared[name], tier + (name not in goals), leading, name

    def headline_order(name: str) -> tuple[bool, bool, int, bool]:
        # A run that crashed before its first validation must not make the training loss the result.
        rare = 2 * shared[name] <= max(shared.values())
        return rare, name not in goals, _priority(name, goals.get(name)), "test" in words_of(name)

    names = sorted(shared, key=order)
    return list(dict.fromkeys([min(names, key=headline_order), *names])) if names else []


def _priority(name: str, direction: str | None) -> int:
    """Rank a series by how directly it measures the aim of the training. The lowest number comes first."""
    words, measure, held_out = words_of(name), measure_of(name), is_held_out(name)
    whole = measure <= {"loss"} or measure <= _ACCURACY
    if direction == "max" and words & _REWARDS and not words & {"min", "max", "second"}:
        return 0 if held_out else 1
    if held_out and whole and measure:
        return 2 if direction == "max" else 3
    if "loss" not in words and (held_out or not words & {"train", "training"}):
        return 4 if held_out else 5
    return 6 if held_out else 7 if measure == {"loss"} else 8


def is_per_batch(name: str, summary: Summary) -> bool:
    """Whether each point is of one batch or episode, so that the best of them is only the luckiest."""
    return summary.count >= _PER_BATCH_POINTS and not is_held_out(name) and "epoch" not in words_of(name)


def has_best(summaries: Iterable[Summaries], name: str) -> bool:
    """Whether a series' best point is a result: it has a better direction, and is not logged per batch."""
    having = [own for own in summaries if name in own]
    return goal(having, name) is not None and not any(is_per_batch(name, own[name]) for own in having)


def check_at(at: object) -> At:
    """`at` if it is a way to choose a run's value."""
    if isinstance(at, int | np.integer) and not isinstance(at, bool):
        return int(at)
    for word in ("best", "last", "tail"):
        if isinstance(at, str) and at == word:
            return word
    raise ValueError(f"at must be 'best', 'last', 'tail' or a step, but got {at!r}.")


def describe_at(at: At) -> str:
    """Completes "Each run at ..."."""
    if isinstance(at, int):
        return f"step {at:,}"
    return "the mean of its last tenth" if at == "tail" else f"its {at} step"


def result(summaries: Summaries, name: str, at: Literal["best", "last"]) -> Result | None:
    """The best or last value. A metric with no known direction has no best, and gives its last."""
    found = summaries.get(name)
    if found is None or found.last is None or found.last_step is None:
        return None
    if at == "best" and found.best is not None and found.best_step is not None:
        return Result(found.best, found.best_step)
    return Result(found.last, found.last_step)


def read_result(run: RunView, summaries: Summaries, name: str, at: At) -> Result | None:
    """`result`, for any `at`. The mean of a tail that holds a NaN is NaN."""
    if at == "best" or at == "last":
        return result(summaries, name, at)
    found = summaries.get(name)
    if found is None or found.first_step is None or found.last_step is None:
        return None
    if at == "tail":
        start = found.last_step - (found.last_step - found.first_step) // 10
        tail = run.series(name, max_points=_TAIL_POINTS, steps=(start, found.last_step))
        return Result(_mean(tail), found.last_step) if len(tail) else None
    before = run.series(name, max_points=MIN_POINTS, steps=(None, at))
    return Result(float(before.values[-1]), int(before.steps[-1])) if len(before) else None


def _mean(series: Series) -> float:
    with np.errstate(all="ignore"):
        if series.means is None or not np.isfinite(series.values).all():
            return float(series.values.mean())
        return float(np.average(series.means, weights=series.counts))


def goal(summaries: Iterable[Summaries], name: str) -> Literal["min", "max"] | None:
    """The better direction, if the runs that know one agree on it."""
    goals = {own[name].goal for own in summaries if name in own} - {None}
    return goals.pop() if len(goals) == 1 else None


def is_better(change: float, direction: str | None) -> bool | None:
    """None where the direction is unknown, or there is no change to judge."""
    if direction is None or change == 0 or math.isnan(change):
        return None
    return (change > 0) == (direction == "max")
