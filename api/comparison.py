"""Runs side by side: what differs, which is better, and whether that is more than seed noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import mean
from typing import TYPE_CHECKING, Any

from . import results
from .analysis.statistics import Interval
from .comparability import caveats
from .errors import GradwatchError, SeriesNotFoundError
from .grouping import Group, GroupBy, differing_keys, group_runs
from .results import At, Result
from .sweep import Importance, importances
from .timeline import Arrival, time_to_reach
from .validation_pass import ValidationPass, sampling_interval, validation_pass
from .verdicts import GroupResult, Verdict, group_result, judge

if TYPE_CHECKING:
    import pandas as pd

    from .run_view import RunView


class Comparison:
    """Runs against a baseline, which is the first of them. Make one with `Database.compare`.

    Where a method takes `metric`, None means the first of `metrics`. `at` is "best" or "last". `by` is
    "auto" (a shared `group`, or a config that differs only in seed and output paths), "run", or config keys.
    """

    def __init__(self, runs: Sequence[RunView]) -> None:
        self.runs = tuple(runs)
        self.baseline = self.runs[0]
        self._summaries = results.summaries_of(self.runs, diagnostics=False)

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.runs)} runs against {self.baseline.name!r}>"

    @cached_property
    def config(self) -> dict[str, dict[str, Any]]:
        """The config keys that differ: key -> run id -> value. A run that lacks a key is left out of it."""
        return _differences({run.id: run.config for run in self.runs})

    @cached_property
    def environment(self) -> dict[str, dict[str, Any]]:
        """The same for the code, packages and machine of each run's latest attempt."""
        return _differences({run.id: environment_of(run) for run in self.runs})

    @cached_property
    def metrics(self) -> list[str]:
        """The series that are results. Those that most runs share come first."""
        return results.metric_names(self._summaries.values())

    @cached_property
    def warnings(self) -> list[str]:
        """Reasons why these runs' numbers may not be comparable."""
        return caveats(self.runs, self._summaries)

    def goal(self, metric: str | None = None) -> str | None:
        """The better direction, "min" or "max", or None where it is unknown."""
        return results.goal(self._summaries.values(), self._metric(metric))

    def results(self, metric: str | None = None, at: At = "best") -> dict[str, Result]:
        """Each run's value and its step, by run id. With no known direction, "best" gives the last."""
        name = self._metric(metric)
        at = "last" if at == "best" and self.goal(name) is None else at
        found = {run.id: results.result(self._summaries[run.id], name, at) for run in self.runs}
        return {run_id: value for run_id, value in found.items() if value is not None}

    def groups(self, metric: str | None = None, at: At = "best", by: GroupBy = "auto") -> list[GroupResult]:
        """Each group's mean, Student-t interval and n. The baseline's group comes first."""
        found = self.results(metric, at)

        def values(group: Group) -> list[float]:
            return [found[run.id].value for run in group.runs if run.id in found]

        return [group_result(group, values(group)) for group in group_runs(self.runs, by)]

    def verdicts(self, metric: str | None = None, at: At = "best", by: GroupBy = "auto") -> list[Verdict]:
        """Welch's test of each other group against the baseline's, where both have a value."""
        name = self._metric(metric)
        baseline, *others = self.groups(name, at, by)
        return [
            judge(name, self.goal(name), other, baseline)
            for other in others
            if other.values and baseline.values
        ]

    def lead(self, metric: str | None = None, at: At = "best", by: GroupBy = "auto") -> Verdict | None:
        """The group with the best mean against the next best. None without two, or with no known goal."""
        name = self._metric(metric)
        goal = self.goal(name)
        valued = [each for each in self.groups(name, at, by) if each.values]
        valued.sort(key=lambda each: mean(each.values), reverse=goal == "max")
        return judge(name, goal, valued[0], valued[1]) if goal and len(valued) > 1 else None

    def sampling_intervals(self, metric: str = "val/accuracy", at: At = "best") -> dict[str, Interval]:
        """For an accuracy, how far the validation set's size alone leaves each run's value open."""
        scope, _, name = metric.rpartition("/")
        intervals = {}
        values = self.results(metric, at) if name == "accuracy" and metric in self.metrics else {}
        for run in self.runs:
            if (found := values.get(run.id)) and f"{scope}/count" in self._summaries[run.id]:
                counts = run.series(f"{scope}/count", steps=(found.step, found.step)).values
                if len(counts) and (interval := sampling_interval(found.value, counts[-1])):
                    intervals[run.id] = interval
        return intervals

    def validations(self, metric: str | None = None, at: At = "best") -> dict[str, ValidationPass]:
        """Each run's validation pass, with its confusion matrix, at the step of that result."""
        name = self._metric(metric)
        steps = {run_id: found.step for run_id, found in self.results(name, at).items()}
        scope = name.rpartition("/")[0]
        passes = {run.id: validation_pass(run, scope, steps[run.id]) for run in self.runs if run.id in steps}
        return {run_id: found for run_id, found in passes.items() if found}

    def time_to(self, target: float, metric: str | None = None) -> dict[str, Arrival | None]:
        """When each run that has the metric first reached `target`, or None if it never did."""
        name = self._metric(metric)
        goal = self.goal(name)
        if goal is None:
            raise GradwatchError(
                f"The better direction of {name!r} is unknown. Set it with run.define(goal=)."
            )
        having = self.results(name)
        return {run.id: time_to_reach(run, name, target, goal) for run in self.runs if run.id in having}

    def importance(self, metric: str | None = None, at: At = "best") -> list[Importance]:
        """How much each config key matters to the metric, the weightiest first. It takes six runs."""
        found = self.results(metric, at)
        having = [run for run in self.runs if run.id in found]
        values = [found[run.id].value for run in having]
        return importances([run.config for run in having], values, self.goal(metric))

    def to_pandas(self) -> pd.DataFrame:
        """A row for each run, indexed by id: the config that differs, and each metric's best and last."""
        import pandas as pd

        columns: dict[str, Mapping[str, Any]] = {"name": {run.id: run.name for run in self.runs}}
        columns |= {f"config.{key}": values for key, values in self.config.items()}
        for name in self.metrics:
            if self.goal(name):
                best = self.results(name, "best")
                columns[f"best({name})"] = {run_id: found.value for run_id, found in best.items()}
                columns[f"best_step({name})"] = {run_id: found.step for run_id, found in best.items()}
            columns[f"last({name})"] = {
                run_id: found.value for run_id, found in self.results(name, "last").items()
            }
        ids = [run.id for run in self.runs]
        return pd.DataFrame(
            {key: [own.get(i) for i in ids] for key, own in columns.items()}, pd.Index(ids, name="id")
        )

    def _metric(self, name: str | None) -> str:
        if name is None and self.metrics:
            return self.metrics[0]
        if name is None:
            raise SeriesNotFoundError("None of these runs has logged a metric yet.")
        if not any(name in own for own in self._summaries.values()):  # perhaps a diagnostic, as time/step
            more = results.summaries_of(self.runs, [name])
            self._summaries = {run_id: {**own, **more[run_id]} for run_id, own in self._summaries.items()}
        if not any(name in own for own in self._summaries.values()):
            raise SeriesNotFoundError(
                f"None of these runs has {name!r}. They have: {', '.join(self.metrics[:12])}."
            )
        return name


def compare(runs: Sequence[RunView]) -> Comparison:
    """Compare runs against the first. A run given twice counts once, since it is no second seed."""
    unique = list({run.id: run for run in runs}.values())
    if not unique:
        raise GradwatchError("compare needs at least one run, but got none.")
    return Comparison(unique)


def environment_of(run: RunView) -> dict[str, Any]:
    """That of the latest attempt, with nested keys joined by dots. A deleted run has none."""
    attempts = run.attempts()
    return _flatten(attempts[-1].environment) if attempts else {}


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= (
            _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
    return flat


def _differences(by_run: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    keys = differing_keys(list(by_run.values()))
    return {key: {run_id: own[key] for run_id, own in by_run.items() if key in own} for key in keys}
