"""The mean curves of groups of runs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from starlette.responses import JSONResponse, Response

from ....analysis.statistics import student_quantile
from ....api.runs.run_view import RunView
from ....api.runs.timeline import elapsed, values_at
from ....api.views.group_curve import Member, departures, group_curve
from ....core.errors import GradwatchError
from ....db.model import Series, Summary
from ... import MAX_RUNS
from ...cached_reader import CachedReader
from .endpoint import Fields
from .packing import columns_response
from .series import MAX_ITEMS, MAX_POINTS, point_budget

_POINTS_READ = 4  # of each run, for each point drawn, so that a stretch's mean is of whole stored buckets


def groups(reader: CachedReader, fields: Fields) -> Response:
    """For each item, the mean of series `name` over its `runs`, on the `axis`, within any `span`."""
    budget, axis = point_budget(fields), fields.required("axis", str)
    span = fields.optional("span", list) or [-np.inf, np.inf]
    if (
        len(span) != 2
        or not all(isinstance(end, float) or (type(end) is int and abs(end) < 1e300) for end in span)
        or not span[0] < span[1]
    ):
        raise GradwatchError(f"span must be two numbers, the lower first, but got {span!r:.60}.")
    low, high = map(float, span)
    other = axis.removeprefix("series:")
    read = min(MAX_POINTS, _POINTS_READ * budget)
    answers = []
    for item in map(Fields, fields.items("items", dict, MAX_ITEMS)):
        name, runs = item.required("name", str), reader.find(item.items("runs", str, MAX_RUNS))
        summaries = reader.database.summaries(runs, [name, other]) if runs else {}
        having = [run for run in runs if name in summaries[run.id]]
        placed = [run for run in having if other == axis or other in summaries[run.id]]
        pairs = [
            _member(reader, run, name, summaries[run.id][name], axis, (low, high), read) for run in placed
        ]
        whole, detailed = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        curve = vars(group_curve(detailed, budget, (low, high), log=bool(fields.optional("log", bool))))
        about: dict[str, Any] = {
            "averaged": bool(curve.pop("averaged")),
            "members": len(placed),
            "total": max((summaries[run.id][name].count for run in placed), default=0),
            "extent": max((int(np.ptp(each.series.steps)) for each in whole if len(each.series)), default=0),
            "unplaced": [run.id for run in having if run not in placed],
            "departures": [{**vars(each), "run": placed[each.member].id} for each in departures(whole)],
        }
        answers.append((about, curve))
    return columns_response(answers)


def _member(
    reader: CachedReader,
    run: RunView,
    name: str,
    summary: Summary,
    axis: str,
    span: tuple[float, float],
    points: int,
) -> tuple[Member, Member]:
    """A run's whole series, and the same in as much detail as the span calls for."""
    series = reader.overview(run, name, summary, points)
    whole = Member(series, _x(reader, run, series, axis))
    x = whole.x
    crossing = np.flatnonzero((np.fmax(x[1:], x[:-1]) >= span[0]) & (np.fmin(x[1:], x[:-1]) <= span[1]))
    if series.counts is None or len(crossing) in (0, len(x) - 1):
        return whole, whole
    steps = (int(series.steps[crossing[0]]), int(series.steps[crossing[-1] + 1]))
    detail = run.series(name, max_points=points, steps=steps)
    return whole, Member(detail, _x(reader, run, detail, axis))


def _x(reader: CachedReader, run: RunView, series: Series, axis: str) -> NDArray[np.float64]:
    if axis.startswith("series:"):
        return values_at(run, axis.removeprefix("series:"), series.steps)
    if axis == "elapsed":
        return elapsed(reader.attempts(run), series.times)
    return series.times if axis == "wall" else series.steps.astype(float)


def quantiles(reader: CachedReader, fields: Fields) -> Response:
    """Student's t for a group's band, by degrees of freedom."""
    return JSONResponse([None, *map(student_quantile, range(1, MAX_RUNS))])
