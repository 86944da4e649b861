"""The metric, and the point in its curve, that a comparison is about."""

from markupsafe import Markup

from ...comparison import Comparison
from ...results import At
from .. import markup
from ..elements import chosen

MOST_METRICS = 300


def metric_choice(comparison: Comparison, among: list[str] | None = None) -> tuple[str, At, Markup]:
    """What the address chose, and the menus that change it. The comparison must have a metric."""
    metrics = among or comparison.metrics
    metric = chosen("metric", metrics)
    moments = {"best": "Its best step", "last": "Its last step"}
    if comparison.goal(metric) is None:
        del moments["best"]
    at: At = "best" if chosen("at", moments) == "best" else "last"
    menus = markup.join(
        markup.select("Metric", "metric", {name: name for name in [*metrics[:MOST_METRICS], metric]}, metric),
        markup.select("Each run at", "at", moments, at),
    )
    return metric, at, menus
