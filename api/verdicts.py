"""Whether one group of runs beats another by more than seed noise, in numbers and in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .analysis.statistics import Difference, Estimate, estimate_mean, student_quantile, welch_test
from .grouping import Group
from .results import is_better
from .wording import number, plural

_SHARES = ("accuracy", "acc", "precision", "recall", "f1", "iou")


@dataclass(frozen=True)
class GroupResult:
    """One metric over the runs of a group."""

    group: Group
    values: tuple[float, ...]  # of the runs that have a finite one
    estimate: Estimate | None  # None if no run has


@dataclass(frozen=True)
class Verdict:
    """A group against the baseline's group, on one metric."""

    metric: str
    candidate: GroupResult
    baseline: GroupResult
    difference: Difference
    better: bool | None  # which way the difference points, whether or not it is significant
    words: str


def group_result(group: Group, values: Sequence[float]) -> GroupResult:
    finite = tuple(value for value in values if math.isfinite(value))
    return GroupResult(group, finite, estimate_mean(finite) if finite else None)


def judge(metric: str, goal: str | None, candidate: GroupResult, baseline: GroupResult) -> Verdict:
    """Run Welch's test. Both groups need at least one value."""
    difference = welch_test(candidate.values, baseline.values)
    better = is_better(difference.value, goal)
    ours, theirs = len(candidate.values), len(baseline.values)
    seeds = f"{plural(ours, 'seed')} each" if ours == theirs else f"{ours} and {theirs} seeds"
    amount = change(metric, difference.value, [*candidate.values, *baseline.values])
    if min(ours, theirs) < 2:
        words = f"{amount}. Whether that is more than seed noise cannot be known from one seed."
    elif difference.significant is None:
        words = f"{amount}. The repeats give no measure of seed noise, so it cannot be tested."
    elif difference.significant:
        way = {True: " better,", False: " worse,", None: ""}[better]
        words = f"{amount},{way} more than seed noise at {seeds}."
    else:
        words = f"{amount}, within seed noise at {seeds}."
    # Leaving a diverged seed out flatters its group, so it is never done in silence.
    if left_out := len(candidate.group.runs) + len(baseline.group.runs) - ours - theirs:
        words += f" This leaves out {plural(left_out, 'run')} with no finite value."
    return Verdict(metric, candidate, baseline, difference, better, words)


def change(metric: str, amount: float, values: Sequence[float]) -> str:
    """A difference with its sign. That of an accuracy or a like share is given in percentage points."""
    last_word = metric.replace("/", "_").rpartition("_")[2]
    if last_word in _SHARES and all(0 <= value <= 1 for value in values):
        return f"{number(100 * amount, 3 if abs(amount) >= 0.1 else 2, signed=True)} points"
    return number(amount, 3, signed=True)


def interval_quantiles(most: int) -> list[float]:
    """The standard errors that a group's interval spans to each side, for 2, 3, … `most` runs."""
    return [student_quantile(freedom) for freedom in range(1, most)]
