"""The data routes that the charts call. All of them only read."""

from starlette.routing import Route

from ..source import Source
from .endpoint import endpoint
from .groups import groups, quantiles
from .heatmap import heatmap
from .media import sample
from .series import points, series
from .state import health, state


def data_routes(source: Source) -> list[Route]:
    posted = (state, health, series, groups, heatmap, points, quantiles)
    routes = [Route(f"/api/{each.__name__}", endpoint(source, each), methods=["POST"]) for each in posted]
    return [*routes, Route("/api/sample", endpoint(source, sample))]
