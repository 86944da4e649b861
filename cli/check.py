"""`gradwatch check`."""

import json
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import asdict

from ..api import database
from ..api.runs import health
from ..api.runs.run_view import RunView
from ..core.errors import DatabaseNotFoundError, GradwatchError
from ..core.log import warn
from ..core.webhooks import check_addresses
from ..core.wording import listed, plural
from ..db.engine.location import locate
from .following import POLL_SECONDS, Notifier, follow, news_of
from .output import cell, finding_lines, moment, print_json, wrapped

HELP = "say what went wrong in runs; exit 1 if a finding is an error"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="an id or a name (default: every run)")
    parser.add_argument("--project", help="look only at this project's runs")
    parser.add_argument(
        "--follow", action="store_true", help="keep looking, and print a line for each finding and each end"
    )
    parser.add_argument(
        "--notify", action="append", metavar="URL", help="a webhook to tell as well; repeat it for several"
    )
    parser.add_argument(
        "--mute",
        action="append",
        default=[],
        metavar="KIND",
        help="leave out a kind of finding; repeat it, or separate kinds with commas",
    )
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning as well")
    parser.add_argument("--verbose", action="store_true", help="say why each kind was not checked")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> int:
    try:
        mute = health.check_kinds(
            [kind.strip() for given in args.mute for kind in given.split(",")], "--mute"
        )
        # A plain `check` is also typed by hand, in a shell whose variable is meant for the runs.
        addresses = check_addresses(args.notify or (None if args.follow else ()), "--notify")
    except ValueError as error:
        raise GradwatchError(str(error)) from None
    with _open(args) as db, closing(Notifier(addresses, locate(args.db))) as notifier:
        runs = [db.run(name, args.project) for name in args.runs] or db.runs(args.project)
        if args.follow:
            _follow(db, runs, mute, notifier, args)
        elif args.project is not None and not runs:
            known = listed([repr(each) for each in db.projects()], 10) or "none"
            raise GradwatchError(f"No run is in the project {args.project!r}. The projects are: {known}.")
        reports = {found: health.check(found, mute) for found in runs}
        if not args.follow:
            _print(reports, args)
        for found, report in reports.items() if addresses and not args.follow else ():
            for news in news_of(found, report, with_end=found.status == "killed"):
                notifier.send(news)
    failing = ("error", "warning") if args.strict else ("error",)
    return int(any(finding.severity in failing for report in reports.values() for finding in report.findings))


def _open(args: Namespace) -> database.Database:
    """Following may begin before the first run has made the database."""
    has_said = False
    while True:
        try:
            return database.open(args.db)
        except DatabaseNotFoundError:
            if args.runs or not args.follow:
                raise
            if not has_said:
                warn(f"there is no database at {locate(args.db)} yet. Following begins when there is.")
            has_said = True
            time.sleep(POLL_SECONDS)


def _follow(
    db: database.Database, runs: list[RunView], mute: Collection[str], notifier: Notifier, args: Namespace
) -> None:
    """If it returns, `runs` are as they ended."""

    def list_runs() -> list[RunView]:
        runs[:] = [each for each in db.runs() if each in runs] if args.runs else db.runs(args.project)
        return runs

    for news in follow(list_runs, mute, named=bool(args.runs)):
        notifier.send(news)
        text = "\n    ".join(map(cell, news.notice["text"].splitlines()))
        print(json.dumps(news.notice) if args.json else f"{moment(time.time())}  {text}", flush=True)


def _print(reports: Mapping[RunView, health.Report], args: Namespace) -> None:
    if args.json:
        print_json(
            [
                {"id": found.id, "name": found.name, "status": found.status, **asdict(report)}
                for found, report in reports.items()
            ]
        )
    else:
        print("\n\n".join("\n".join(_lines(*pair, args.verbose)) for pair in reports.items()) or "No runs.")


def _lines(found: RunView, report: health.Report, verbose: bool) -> list[str]:
    verdict = plural(len(report.findings), "finding") if report.findings else "no findings"
    lines = [
        f"{cell(found.name)} ({found.id}, {found.status}): {verdict}, "
        f"{len(report.checked)} of {len(health.KINDS)} kinds checked"
    ]
    for finding in report.findings:
        lines += ["", *finding_lines(finding)]
    if not report.findings and report.checked:
        lines.append(wrapped(f"Checked, which is no proof of health: {', '.join(report.checked)}", 2))
    if report.findings and (report.not_checked or report.muted):
        lines.append("")
    if verbose:
        lines += [wrapped(f"Not checked, {kind}: {why}", 2) for kind, why in report.not_checked.items()]
    elif report.not_checked:
        lines.append(wrapped(f"Not checked (--verbose says why): {', '.join(report.not_checked)}", 2))
    if report.muted:
        lines.append(wrapped(f"Muted: {', '.join(report.muted)}", 2))
    return lines
