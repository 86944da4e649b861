"""`gradwatch show`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from ..api import database
from ..api.runs.config_changes import config_changes
from ..api.runs.health import Report, check
from ..api.runs.results import metric_names
from ..api.runs.run_view import RunView
from ..api.runs.timeline import time_split
from ..api.runs.validation_pass import validation_pass
from ..core.names import is_of_one_layer
from ..core.wording import duration, interval, plural, setting, shorten
from ..db.model import Summary
from .output import cell, moment, print_json, print_table

HELP = "show one run: its findings, config and series"

_FIELDS = ("id", "name", "project", "group", "status", "error", "tags", "notes", "config")
_TIMES = ("created", "updated", "last_step", "dropped")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="an id or a name")
    parser.add_argument("--all", action="store_true", help="list each layer's series too")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> int:
    with database.open(args.db) as db:
        found = db.run(args.run)
        report, summaries = check(found), found.summary()
        if args.json:
            print_json(_as_data(found, report, summaries))
        else:
            _print_verdict(found, report)
            _print_series(summaries, args.all)
            _print_details(found)
    return 0


def _as_data(run: RunView, report: Report, summaries: dict[str, Summary]) -> dict[str, Any]:
    return {
        **{field: getattr(run, field) for field in (*_FIELDS, *_TIMES)},
        "findings": report.findings,
        "not_checked": report.not_checked,
        "series": {
            name: {**asdict(s), "best": s.best, "best_step": s.best_step} for name, s in summaries.items()
        },
        "attempts": run.attempts(),
    }


def _print_verdict(run: RunView, report: Report) -> None:
    print(f"{cell(run.name)} ({run.id}) in {cell(run.project)}: {run.status} at step {cell(run.last_step)}")
    for label, value in (("group", run.group), ("tags", ", ".join(run.tags)), ("notes", run.notes)):
        if value:
            print(f"{label}: {cell(value)}")
    if run.dropped:
        print(f"{plural(run.dropped, 'value')} could not be written.")
    print()
    for finding in report.findings:
        print(cell(finding))
    found = plural(len(report.findings), "finding")
    print(f"{found} in {plural(len(report.checked), 'check')}; {len(report.not_checked)} could not run.")
    if run.config:
        print()
        print_table(
            ("config", "value"), [(key, shorten(setting(run.config, key), 200)) for key in run.config]
        )


def _print_series(summaries: dict[str, Summary], layers: bool) -> None:
    names = [
        name
        for name in dict.fromkeys([*metric_names([summaries]), *summaries])
        if layers or not is_of_one_layer(name)
    ]
    print()
    if names:
        rows = [
            (name, (s := summaries[name]).count, s.last, s.last_step, s.best, s.best_step) for name in names
        ]
        print_table(("series", "points", "last", "at step", "best", "at step"), rows)
    if len(names) < len(summaries):
        print(f"--all lists {len(summaries) - len(names):,} more series, one for each layer.")
    elif not names:
        print("No points yet.")


def _print_details(run: RunView) -> None:
    print()
    if found := validation_pass(run, "val"):
        spread = (
            f"; accuracy's 95% interval is {interval(found.accuracy_interval)}"
            if found.accuracy_interval
            else ""
        )
        print(f"The last validation, at step {found.step}, covered {plural(found.count, 'example')}{spread}.")
    if split := time_split(run):
        waiting = "" if split.input_wait is None else f", of which {duration(split.input_wait)} is input wait"
        print(f"A step takes {duration(split.step)}{waiting}.")
    print_table(
        ("attempt", "status", "started", "first step", "last step", "rewound to"),
        [
            (a.number + 1, a.status, moment(a.started), a.first_step, a.last_step, a.rewound_to)
            for a in run.attempts()
        ],
    )
    if changes := config_changes(run.attempts()):
        print()
        print_table(
            ("config changed in attempt", "from step", "setting", "before", "after"),
            [(c.attempt, c.step, c.key, shorten(c.before, 200), shorten(c.after, 200)) for c in changes],
        )
    if run.error:
        print("", *map(cell, run.error.splitlines()), sep="\n")
