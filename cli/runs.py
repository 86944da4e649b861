"""`gradwatch runs`."""

from argparse import ArgumentParser, Namespace

from ..api import database
from ..core.errors import RunLookupError
from .output import moment, print_json, print_table

HELP = "list the runs"

_FIELDS = ("id", "name", "project", "group", "status", "last_step", "created", "updated", "tags", "config")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--project", help="only this project's runs")
    parser.add_argument("--where", metavar="FILTER", help='only the runs that match, as in "lr < 0.01"')
    parser.add_argument("--deleted", action="store_true", help="list the runs that can still be restored")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> int:
    with database.open(args.db) as db:
        deleted = db.trashed() if args.deleted else []
        projects = list(dict.fromkeys([*db.projects(), *(each.project for each in deleted)]))
        if args.project is not None and args.project not in projects:
            known = ", ".join(map(repr, projects)) or "none"
            raise RunLookupError(f"There is no project {args.project!r}. The projects are: {known}.")
        runs = (
            [each for each in deleted if args.project in (None, each.project)]
            if args.deleted
            else db.runs(args.project)
        )
        if args.where:
            from ..api.runs.filters import select

            runs = select(runs, args.where)
    if args.json:
        print_json([{field: getattr(found, field) for field in _FIELDS} for found in runs])
    elif runs:
        print_table(
            ("id", "project", "name", "status", "step", "started"),
            [(r.id, r.project, r.name, r.status, r.last_step, moment(r.created)) for r in runs],
        )
    elif args.deleted:
        print("No deleted run matches." if args.where else "There is no deleted run to restore.")
    else:
        print("No run matches." if args.where else f"{db.location} has no runs yet.")
    return 0
