"""Runs side by side: what differs, which is better, and whether that is more than seed noise."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...core.errors import GradwatchError, SeriesNotFoundError
from ...core.interval import Interval
from ...core.names import SAMPLES_SEEN
from ...core.wording import listed, plural, shorten
from ..runs import results
from ..runs.health import Finding
from ..runs.results import At, Result, Summaries, check_at, read_result, summaries_of
from ..runs.run_view import RunView, by_store
from ..runs.timeline import Arrival, time_to_reach
from ..runs.validation_pass import ValidationPass, sampling_interval, validation_pass
from .breakage import Breakage, Examine, breakage, findings_of
from .comparability import caveats, describe_code, describe_lengths, unequal_lengths
from .grouping import Group, GroupBy, code_of, differing_keys, group_runs
from .sweep import Importance, importances
from .verdicts import GroupResult, Verdict, group_result, judge, with_unequal_lengths

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """Runs against a baseline, which is the first of them. Make one with `Database.compare`.

    Its methods share these arguments:
        metric: A series' name. None means the first of `metrics`.
        at: Which value stands for a run: "best", "last", "tail" (the mean over the last tenth of the steps)
            or a step (the last value at or before it).
        by: How runs are grouped: "auto" (repeats of one setting, with the same code), "run" (each alone),
            "group" (by their `group`) or a list of config keys.

    They raise:
        SeriesNotFoundError: None of the runs has `metric`.
        ValueError: `at` is none of the above.
        GradwatchError: `by` names a config key that no run has.

    Example:
        >>> comparison = db.compare(*db.runs("digits"))
        >>> for verdict in comparison.verdicts("val/accuracy", by=["lr"]):
        ...     print(verdict.candidate.group.label, verdict.words)
    """

    def __init__(self, runs: Sequence[RunView], examine: Examine = findings_of) -> None:
        self.runs = tuple({run.id: run for run in runs}.values())  # a run given twice is no second seed
        if not self.runs:
            raise GradwatchError("compare needs at least one run, but got none.")
        self.baseline = self.runs[0]
        self._examine = examine
        self._summaries = summaries_of(self.runs, diagnostics=False)
        self._results: dict[tuple[str, At, str], Result | None] = {}
        self._groups: dict[str, list[Group]] = {}

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.runs)} runs against {self.baseline.name!r}>"

    @cached_property
    def config(self) -> dict[str, dict[str, Any]]:
        """The config keys that differ: key -> run id -> value. A run that lacks a key is left out of it."""
        return _differences({run.id: run.config for run in self.runs})

    @cached_property
    def environment(self) -> dict[str, dict[str, Any]]:
        """The same for the code, packages and machine of each run's latest attempt."""
        return _differences({run.id: _flatten(self._environments.get(run.id, {})) for run in self.runs})

    @cached_property
    def metrics(self) -> list[str]:
        """The series that are results. The one that best says how well a run did comes first."""
        return results.metric_names(self._summaries.values())

    @cached_property
    def warnings(self) -> list[str]:
        """Reasons why these runs' numbers may not be comparable."""
        broken = self.broken() if self.metrics else {}
        each = [f"{shorten(run.name, 40)} {broken[run.id]}" for run in self.runs if run.id in broken]
        unequal = self.unequal_lengths() if self.metrics else None
        return [
            *([f"Some runs broke: {listed(each)}."] if each else []),
            *([unequal] if unequal else []),
            *self.caveats,
        ]

    @cached_property
    def caveats(self) -> list[str]:
        """The warnings that a verdict does not itself give."""
        errors = [
            f"{shorten(run.name, 40)} ({found.kind})"
            for run in self.runs
            for found in self._findings.get(run.id, ())[:1]
            if found.severity == "error" and found.kind not in ("diverged", "non_finite", "crashed")
        ]
        unchecked = len(self.runs) - len(self._findings)
        return [
            *(
                [f"{plural(unchecked, 'run')} may yet turn out to have diverged: checking…"]
                if unchecked
                else []
            ),
            *caveats(self.runs, self._summaries),
            *describe_code([(run, self._code(run)) for run in self.runs]),
            *([f"Findings report an error in {listed(errors)}."] if errors else []),
        ]

    def goal(self, metric: str | None = None) -> str | None:
        """The better direction, "min" or "max", or None where it is unknown."""
        return results.goal(self._summaries.values(), self._metric(metric))

    def moment(self, metric: str | None = None, at: At = "best") -> At:
        """What `at` stands for when runs are judged.

        The best point of a per-batch series is only its luckiest, so there "best" stands for "tail". For any
        other series with no known direction, it stands for "last".
        """
        name, at = self._metric(metric), check_at(at)
        if at != "best" or results.has_best(self._summaries.values(), name):
            return at
        noisy = any(results.is_per_batch(name, own[name]) for own in self._summaries.values() if name in own)
        return "tail" if noisy else "last"

    def results(self, metric: str | None = None, at: At = "best") -> dict[str, Result]:
        """Each run's value and its step, by run id. With no known direction, "best" gives the last."""
        name, at = self._metric(metric), check_at(at)
        return self._results_of(self.runs, name, "last" if at == "best" and self.goal(name) is None else at)

    def broken(self, metric: str | None = None) -> dict[str, Breakage]:
        """How each run that went NaN, diverged, crashed or was killed did so, by run id."""
        name = self._metric(metric)
        found = {
            run.id: breakage(run, self._summaries[run.id], self._findings.get(run.id, ()), name)
            for run in self.runs
        }
        return {run_id: each for run_id, each in found.items() if each}

    def unequal_lengths(self, metric: str | None = None, at: At = "best") -> str | None:
        """A sentence on the runs that did not break, if they trained for unequal lengths up to `at`."""
        with_metric = self.results(metric, "last").keys() - self.broken(metric)
        lengths = self._lengths([run for run in self.runs if run.id in with_metric], check_at(at))
        return describe_lengths(lengths) if unequal_lengths(lengths, self._samples_seen) else None

    def groups(self, metric: str | None = None, at: At = "best", by: GroupBy = "auto") -> list[GroupResult]:
        """Each group's mean, Student-t interval and n. The baseline's group comes first."""
        found, broken = self.results(metric, self.moment(metric, at)), self.broken(metric)
        if repr(by) not in self._groups:
            self._groups[repr(by)] = group_runs(self.runs, by, self._code)
        return [group_result(group, found, broken) for group in self._groups[repr(by)]]

    def verdicts(self, metric: str | None = None, at: At = "best", by: GroupBy = "auto") -> list[Verdict]:
        """Welch's test of each other group against the baseline's, where both have a value or broke."""
        groups = self.groups(metric, at, by)
        baseline, *others = groups
        pairs = [(other, baseline) for other in others]
        comparable = [pair for pair in pairs if all(side.values or side.broken for side in pair)]
        return self._judge(self._metric(metric), at, groups, comparable)

    def lead(self, metric: str | None = None, at: At = "best", by: GroupBy = "auto") -> Verdict | None:
        """The group with the best mean against the next best. None without two, or with no known goal."""
        goal, groups = self.goal(metric), self.groups(metric, at, by)
        valued = sorted((each for each in groups if each.values), key=_mean_of, reverse=goal == "max")
        if not goal or len(valued) < 2:
            return None
        return self._judge(self._metric(metric), at, groups, [(valued[0], valued[1])])[0]

    def sampling_intervals(self, metric: str = "val/accuracy", at: At = "best") -> dict[str, Interval]:
        """For an accuracy, how far the validation set's size alone leaves each run's value open."""
        scope, _, name = metric.rpartition("/")
        intervals = {}
        single = name == "accuracy" and metric in self.metrics and self.moment(metric, at) != "tail"
        values = self.results(metric, at) if single else {}
        for run in self.runs:
            if (found := values.get(run.id)) and f"{scope}/count" in self._summaries[run.id]:
                counts = run.series(f"{scope}/count", steps=(found.step, found.step)).values
                recorded = validation_pass(run, scope, found.step)
                plain = len(counts) and not (recorded and recorded.data.get("weighted"))
                if plain and (interval := sampling_interval(found.value, counts[-1])):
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
        """When each run that has the metric first reached `target`, or None if it never did.

        Raises:
            GradwatchError: The metric's better direction is unknown.
        """
        name = self._metric(metric)
        goal = self.goal(name)
        if goal is None:
            raise GradwatchError(
                f"The better direction of {name!r} is unknown. Set it with run.define(goal=)."
            )
        with_metric = self.results(name)
        return {run.id: time_to_reach(run, name, target, goal) for run in self.runs if run.id in with_metric}

    def importance(self, metric: str | None = None, at: At = "best") -> list[Importance]:
        """How much each config key matters to the metric, the most important first.

        It is empty where there are too few runs to tell. A run that went NaN or diverged ranks as the worst.
        """
        found = self.results(metric, self.moment(metric, at))
        lost = {run_id for run_id, how in self.broken(metric).items() if how.numeric}
        with_metric = [run for run in self.runs if run.id in found]
        values = [math.nan if run.id in lost else found[run.id].value for run in with_metric]
        return importances([run.config for run in with_metric], values, self.goal(metric))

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

    @cached_property
    def _findings(self) -> Mapping[str, Sequence[Finding]]:
        return self._examine(self.runs)

    @cached_property
    def _samples_seen(self) -> Mapping[str, Summaries]:
        return summaries_of(self.runs, [SAMPLES_SEEN])

    @cached_property
    def _environments(self) -> Mapping[str, Mapping[str, Any]]:
        found: dict[str, Mapping[str, Any]] = {}
        for store, runs in by_store(self.runs).items():
            found |= store.environments([run.id for run in runs])
        return found

    def _code(self, run: RunView) -> str | None:
        return code_of(self._environments.get(run.id, {}))

    def _results_of(self, runs: Iterable[RunView], name: str, at: At) -> dict[str, Result]:
        found = {}
        for run in runs:
            if (key := (name, at, run.id)) not in self._results:
                self._results[key] = read_result(run, self._summaries[run.id], name, at)
            found[run.id] = self._results[key]
        return {run_id: each for run_id, each in found.items() if each}

    def _lengths(self, runs: Iterable[RunView], at: At) -> dict[RunView, int]:
        """The last step of each run that counts towards its value."""
        ends = {run: run.last_step for run in runs if run.last_step is not None}
        return {run: min(end, at) if isinstance(at, int) else end for run, end in ends.items()}

    def _judge(
        self,
        name: str,
        at: At,
        groups: Sequence[GroupResult],
        pairs: Sequence[tuple[GroupResult, GroupResult]],
    ) -> list[Verdict]:
        at, goal = self.moment(name, at), self.goal(name)
        comparisons = max(1, sum(each.testable for each in groups) - 1)
        verdicts = []
        for pair in pairs:
            verdict = judge(name, at, goal, *pair, comparisons)
            sound = [r for side in pair for r in side.group.runs if r.id in side.results.keys() - side.broken]
            lengths = self._lengths(sound, at)
            if unequal_lengths(lengths, self._samples_seen):
                step, common = min(lengths.values()), None
                there = self._results_of(sound, name, step)
                if len(there) == len(sound) and not verdict.objections:
                    ours, theirs = (group_result(side.group, there, {}) for side in pair)
                    common = judge(name, step, goal, ours, theirs, comparisons)
                verdict = with_unequal_lengths(verdict, describe_lengths(lengths), common)
            verdicts.append(verdict)
        return verdicts

    def _metric(self, name: str | None) -> str:
        if name is None and self.metrics:
            return self.metrics[0]
        if name is None:
            raise SeriesNotFoundError("None of these runs has logged a metric yet.")
        if not any(name in own for own in self._summaries.values()):  # perhaps a diagnostic, as time/step
            more = summaries_of(self.runs, [name])
            self._summaries = {run_id: {**own, **more[run_id]} for run_id, own in self._summaries.items()}
        if not any(name in own for own in self._summaries.values()):
            raise SeriesNotFoundError(
                f"None of these runs has {name!r}. They have: {', '.join(self.metrics[:12])}."
            )
        return name


def _mean_of(result: GroupResult) -> float:
    return result.estimate.mean if result.estimate else math.nan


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
