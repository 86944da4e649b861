"""What a page polls for: the runs, their charts and their health."""

from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from ...filters import FilterError, select
from ...grouping import differing_keys
from ...run_view import RunView
from ...wording import setting
from ..badges import health_label
from ..chart_specs import chart_specs
from ..palette import run_colour
from ..source import Source
from .endpoint import Fields
from .packing import changed_parts
from .series import MAX_RUNS

NEWEST = 10
LISTED = 200


def state(source: Source, fields: Fields) -> Response:
    """The chosen runs and their charts. With `list`, also the projects and one project's runs."""
    ids = fields.items("runs", str, MAX_RUNS)
    runs = source.find(ids)
    parts: dict[str, Any] = {"missing": len(set(ids)) - len(runs)}
    if fields.optional("list", bool):
        projects = source.projects()
        wanted = [fields.optional("project", str), *(run.project for run in runs), *projects]
        project = next((name for name in wanted if name in projects), "")
        own = source.runs(project)
        # An address whose runs are all gone falls back on what a new visitor sees.
        if fields.optional("runs", list) is None or (ids and not runs):
            runs = own[:NEWEST]
        listing = _listing(own, runs, fields.optional("find", str) or "")
        parts |= {"projects": sorted(projects, key=str.casefold), "project": project, "list": listing}
    contents = {run.id: source.contents(run) for run in runs}
    keys = differing_keys([run.config for run in runs])
    parts |= {
        "runs": [
            {**_row(run), "settings": _settings(run, keys), "resumes": _resumes(source, run)} for run in runs
        ],
        "charts": source.memo(
            ("charts", *contents), list(contents.items()), lambda: [vars(s) for s in chart_specs(contents)]
        ),
        "revisions": {run.id: run.revision for run in runs},
    }
    return changed_parts(parts, fields.optional("have", dict) or {})


def health(source: Source, fields: Fields) -> Response:
    """The health of `runs`, for as many as a moment allows, and the findings to mark on those `charted`."""
    runs = source.find(fields.items("runs", str, MAX_RUNS + LISTED))
    charted = fields.items("charted", str, MAX_RUNS)
    healths = source.health(runs)
    parts = {}
    for run in runs:
        found = healths[run.id]
        marked = source.report(run).findings if run.id in charted and found.errors + found.warnings else ()
        parts[run.id] = {
            "level": found.state,
            "label": health_label(found),
            "findings": [
                {"title": each.title, "severity": each.severity, "step": each.step} for each in marked
            ],
        }
    pending = any(found.state == "pending" for found in healths.values())
    return changed_parts(parts, fields.optional("have", dict) or {}, pending=pending)


def _listing(runs: Sequence[RunView], chosen: Sequence[RunView], find: str) -> dict[str, Any]:
    listing: dict[str, Any] = {"total": len(runs), "newest": [run.id for run in runs[:NEWEST]]}
    try:
        rows = select(runs, find)[:LISTED]
    except FilterError as error:
        return {**listing, "rows": [], "error": str(error)}
    return {**listing, "rows": [_row(run) for run in dict.fromkeys([*rows, *([] if find else chosen)])]}


def _row(run: RunView) -> dict[str, Any]:
    return {"id": run.id, "name": run.name, "colour": run_colour(run), "status": run.status}


def _settings(run: RunView, keys: Sequence[str]) -> dict[str, str]:
    settings = {f"config:{key}": setting(run.config, key)[:200] for key in keys[:200] if key in run.config}
    return settings | ({"group": run.group} if run.group else {})


def _resumes(source: Source, run: RunView) -> list[int]:
    steps = (
        each.first_step if each.rewound_to is None else each.rewound_to for each in source.attempts(run)[1:]
    )
    return [step for step in steps if step is not None]
