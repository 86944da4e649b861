"""What a page polls for: the runs, their charts and their health."""

from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from ....api.compare.grouping import GroupBy, differing_keys, group_runs, latest_code
from ....api.runs.filters import FilterError, select
from ....api.runs.run_view import RunView
from ....api.views.chart_specs import chart_specs
from ... import MAX_RUNS
from ...cached_reader import CachedReader
from ...pages.common.badges import Legend, group_legend, health_label
from .endpoint import Fields
from .packing import changed_parts

NEWEST = 10
LISTED = 200
_NAME_LENGTH = 24


def state(reader: CachedReader, fields: Fields) -> Response:
    """The chosen runs and their charts. With `list`, also the projects and one project's runs."""
    ids = fields.items("runs", str, MAX_RUNS)
    runs = reader.find(ids)
    parts: dict[str, Any] = {"missing": len(set(ids)) - len(runs)}
    if fields.optional("list", bool):
        projects = reader.projects()
        wanted = [fields.optional("project", str), *(run.project for run in runs), *projects]
        project = next((name for name in wanted if name in projects), "")
        own = reader.runs(project)
        # An address whose runs are all gone falls back on what a new visitor sees.
        if fields.optional("runs", list) is None or (ids and not runs):
            runs = own[:NEWEST]
        listing = _listing(reader, own, runs, fields.optional("find", str) or "")
        parts |= {"projects": sorted(projects, key=str.casefold), "project": project, "list": listing}
    contents = {run.id: reader.contents(run) for run in runs}
    legend = _legend(reader, runs)
    keys = differing_keys([run.config for run in runs])
    parts |= {
        "runs": [{**_row(run, legend), "resumes": _resumes(reader, run)} for run in runs],
        "keys": sorted(keys),
        "groups": _groups(reader, runs, keys, fields.optional("group", str) or ""),
        "charts": reader.cached(
            ("charts", *contents), list(contents.items()), lambda: [vars(s) for s in chart_specs(contents)]
        ),
        "revisions": {run.id: run.revision for run in runs},
    }
    return changed_parts(parts, fields.optional("have", dict) or {})


def health(reader: CachedReader, fields: Fields) -> Response:
    """The health of as many `runs` as there is time for, and the findings to mark on those `charted`."""
    runs = reader.find(fields.items("runs", str, MAX_RUNS + LISTED))
    charted = fields.items("charted", str, MAX_RUNS)
    healths = reader.health(runs)
    parts = {}
    for run in runs:
        found = healths[run.id]
        marked = reader.report(run).findings if run.id in charted and found.errors + found.warnings else ()
        parts[run.id] = {
            "level": found.state,
            "label": health_label(found),
            "findings": [
                {"title": each.title, "severity": each.severity, "step": each.step} for each in marked
            ],
        }
    pending = any(found.state == "pending" for found in healths.values())
    return changed_parts(parts, fields.optional("have", dict) or {}, pending=pending)


def _listing(
    reader: CachedReader, runs: Sequence[RunView], chosen: Sequence[RunView], find: str
) -> dict[str, Any]:
    listing: dict[str, Any] = {"total": len(runs), "newest": [run.id for run in runs[:NEWEST]]}
    try:
        matching = select(runs, find)
    except FilterError as error:
        return {**listing, "rows": [], "error": str(error)}
    rows = list(dict.fromkeys([*matching[:LISTED], *([] if find else chosen)]))
    legend = _legend(reader, rows, chosen)
    return {**listing, "matching": len(matching), "rows": [_row(run, legend) for run in rows]}


def _legend(
    reader: CachedReader, runs: Sequence[RunView], charted: Sequence[RunView] | None = None
) -> Legend:
    key = ("legend", *(run.id for run in runs), None, *(run.id for run in charted or ()))
    return reader.cached(key, [run.name for run in runs], lambda: Legend(runs, _NAME_LENGTH, charted))


def _row(run: RunView, legend: Legend) -> dict[str, Any]:
    shown = {"label": legend.names[run.id], "colour": legend.colours[run.id]}
    return {"id": run.id, "name": run.name, "status": run.status, **shown}


def _groups(
    reader: CachedReader, runs: Sequence[RunView], keys: Sequence[str], way: str
) -> list[dict[str, Any]]:
    """Empty unless `way` is "auto", "group", or "config:" and a key in which the runs differ."""
    key = way.removeprefix("config:")
    if not runs or not (way in ("auto", "group") or (way != key and key in keys)):
        return []
    by: GroupBy = "auto" if way == "auto" else "group" if way == "group" else [key]
    project = reader.runs(runs[0].project)

    def code(run: RunView) -> str | None:
        return latest_code(reader.attempts(run))

    version = (len(project), [(run.name, run.group, run.config) for run in runs])
    return reader.cached(
        ("groups", way, *(run.id for run in runs)),
        version,
        lambda: list(group_legend(group_runs(runs, by, code), project).values()),
    )


def _resumes(reader: CachedReader, run: RunView) -> list[int]:
    steps = (
        each.first_step if each.rewound_to is None else each.rewound_to for each in reader.attempts(run)[1:]
    )
    return [step for step in steps if step is not None]
