"""`gradwatch compare`."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Mapping
from typing import Any

from ..api import database
from ..api.compare.comparison import Comparison
from ..api.compare.grouping import GroupBy, setting_keys
from ..api.compare.sweep import FEWEST_RUNS
from ..api.compare.verdicts import Verdict
from ..api.runs.results import At, Result, check_at, describe_at
from ..core.errors import GradwatchError
from ..core.wording import measured, number, setting, shorten, unit_of
from .output import cell, print_json, print_table

HELP = "compare runs against the first, and test the difference against seed noise"

_MOST_COLUMNS = 6  # more runs than this get a row each, as do more than two for a named metric


def add_arguments(parser: ArgumentParser) -> None:
    add_choices(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_choices(parser: ArgumentParser) -> None:
    """The arguments that say what to compare."""
    parser.add_argument("runs", metavar="RUN", nargs="*", help="ids or names; the first is the baseline")
    parser.add_argument("--project", help="add this project's runs")
    parser.add_argument("--where", metavar="FILTER", help='add the runs that match, as in "lr < 0.01"')
    parser.add_argument(
        "--metric", help="the metric to show and test (default: the reward, or the leading validation metric)"
    )
    parser.add_argument(
        "--at",
        type=_at,
        default="best",
        metavar="{best,last,tail,STEP}",
        help="which value of each run counts; tail is the mean over its last tenth",
    )
    parser.add_argument(
        "--group-by", metavar="KEYS", default="auto", help="auto, run, or config keys with commas"
    )


def _at(text: str) -> At:
    try:
        return check_at(int(text) if text.removeprefix("-").isdecimal() else text)
    except ValueError:
        raise ArgumentTypeError(f"must be best, last, tail or a step, but got {text!r}") from None


def chosen_comparison(db: database.Database, args: Namespace) -> Comparison:
    runs = [*args.runs, *(db.runs(args.project, where=args.where) if args.project or args.where else [])]
    if not runs:
        raise GradwatchError("No run to compare. Name runs, or give a --project or --where that has some.")
    return db.compare(*runs)


def chosen_grouping(args: Namespace) -> GroupBy:
    by: GroupBy = args.group_by if args.group_by in ("auto", "run") else args.group_by.split(",")
    return by


def run(args: Namespace) -> int:
    with database.open(args.db) as db:
        comparison, by = chosen_comparison(db, args), chosen_grouping(args)
        metric = args.metric or next(iter(comparison.metrics), None)
        tested = _tested(comparison, metric, args.at, by) if metric else {}
        if args.json:
            print_json(_described(comparison) | tested)
            return 0
        if len(comparison.runs) <= (2 if args.metric else _MOST_COLUMNS):
            _print_columns(comparison, [args.metric] if args.metric else comparison.metrics)
        elif metric:
            _print_rows(comparison, metric, tested["at"])
        if metric:
            _print_tested(comparison, tested)
        for warning in comparison.warnings:
            print(f"warning: {cell(warning)}")
    return 0


def _described(comparison: Comparison) -> dict[str, Any]:
    return {
        "runs": [{"id": run.id, "name": run.name, "status": run.status} for run in comparison.runs],
        "config": comparison.config,
        "environment": comparison.environment,
        "metrics": {
            name: {
                "goal": comparison.goal(name),
                "best": comparison.results(name, "best") if comparison.goal(name) else {},
                "last": comparison.results(name, "last"),
            }
            for name in comparison.metrics
        },
        "warnings": comparison.warnings,
    }


def _tested(comparison: Comparison, metric: str, at: At, by: GroupBy) -> dict[str, Any]:
    groups = [
        {
            "label": each.group.label,
            "runs": [run.id for run in each.group.runs],
            "estimate": each.estimate,
            "broken": each.broken,
        }
        for each in comparison.groups(metric, at, by)
    ]
    lead = comparison.lead(metric, at, by)
    return {
        "metric": metric,
        "at": comparison.moment(metric, at),
        "groups": groups,
        "verdicts": [_verdict(each) for each in comparison.verdicts(metric, at, by)],
        "lead": lead and _verdict(lead),
        "sampling_intervals": comparison.sampling_intervals(metric, at),
        "importance": comparison.importance(metric, at),
    }


def _verdict(verdict: Verdict) -> dict[str, Any]:
    return {
        "group": verdict.candidate.group.label,
        "baseline": verdict.baseline.group.label,
        "difference": verdict.difference,
        "adjusted_p_value": verdict.difference.adjusted_p_value,
        "significant": verdict.significant,
        "better": verdict.better,
        "words": verdict.words,
    }


def _in_words(verdict: Mapping[str, Any]) -> str:
    p_value = verdict["adjusted_p_value"]
    test = "" if p_value is None or verdict["significant"] is None else f" Welch's p = {number(p_value, 3)}."
    return cell(f"{verdict['group']} against {verdict['baseline']}: {verdict['words']}{test}")


def _print_columns(comparison: Comparison, metrics: Iterable[str]) -> None:
    runs = comparison.runs
    names = [shorten(run.name, 40) for run in runs]
    names = [
        f"{name} {run.id[:4]}" if names.count(name) > 1 else name
        for name, run in zip(names, runs, strict=True)
    ]
    for title, differing in (("config", comparison.config), ("environment", comparison.environment)):
        if differing:
            rows = (
                [key, *(shorten(setting(own, run.id), 40) for run in runs)] for key, own in differing.items()
            )
            print_table((title, *names), rows)
            print()

    def value(found: Mapping[str, Result], run_id: str) -> str | None:
        if run_id not in found:
            return None
        text = f"{measured(found[run_id].value)} @{found[run_id].step}"
        if run_id == runs[0].id or runs[0].id not in found:
            return text
        return f"{text} ({number(found[run_id].value - found[runs[0].id].value, 2, signed=True)})"

    results = [
        [name, at, *(value(comparison.results(name, at), run.id) for run in runs)]
        for name in metrics
        for at in dict.fromkeys([comparison.moment(name), comparison.moment(name, "last")])
    ]
    if results:
        print_table(("metric", "at", *names), results)
    else:
        print("None of these runs has logged a metric yet.")


def _print_rows(comparison: Comparison, metric: str, at: At) -> None:
    found, keys = comparison.results(metric, at), list(comparison.config)[:8]
    way = 1 if comparison.goal(metric) == "min" else -1
    ranked = [run for run in comparison.runs if run.id in found and not math.isnan(found[run.id].value)]
    ranked.sort(key=lambda run: way * found[run.id].value)
    rows = (
        [run.name, found[run.id].value if run.id in found else None, *(run.config.get(key) for key in keys)]
        for run in dict.fromkeys([*ranked, *comparison.runs])
    )
    print_table(("run", metric, *keys), rows)


def _print_tested(comparison: Comparison, tested: Mapping[str, Any]) -> None:
    print(f"\n{cell(tested['metric'])}, each run at {describe_at(tested['at'])}:")
    values = [each.value for each in comparison.results(tested["metric"], tested["at"]).values()]
    unit = unit_of(tested["metric"], values)
    repeats = any(len(group["runs"]) > 1 for group in tested["groups"])
    if repeats:
        estimates = [(group["label"], group["estimate"]) for group in tested["groups"] if group["estimate"]]
        rows = (
            [label, each.n, unit.value(each.mean), unit.interval(each.interval)] for label, each in estimates
        )
        print_table(("group", "n", "mean", "95% interval"), rows)
    if repeats or len(comparison.runs) <= _MOST_COLUMNS:
        for verdict in tested["verdicts"]:
            print(_in_words(verdict))
        if len(tested["groups"]) > 2 and tested["lead"]:
            print(f"The best and the next best are {_in_words(tested['lead'])}")
        alone = {group["runs"][0] for group in tested["groups"] if len(group["runs"]) == 1}
        for run in comparison.runs:
            if run.id in alone and (spread := tested["sampling_intervals"].get(run.id)):
                print(f"The validation set's own 95% interval for {cell(run.name)}: {unit.interval(spread)}.")
    if tested["importance"]:
        print()
        weights = (
            [
                each.key,
                f"{each.explained:.0%}",
                each.correlation,
                "" if each.significant else "could be chance",
            ]
            for each in tested["importance"]
        )
        print_table(("parameter", "explains", "rank correlation", ""), weights)
    elif len(values) >= FEWEST_RUNS and len(setting_keys([run.config for run in comparison.runs])) > 1:
        print("There are too few runs to tell which parameter matters.")
