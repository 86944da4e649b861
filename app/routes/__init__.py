"""The data routes that the charts call. All of them only read."""

from starlette.routing import Route

from ..source import Source
from .endpoint import endpoint
from .media import sample
from .series import heatmap, points, quantiles, series
from .state import health, state


def data_routes(source: Source) -> list[Route]:
    posted = (state, health, series, heatmap, points, quantiles)
    routes = [Route(f"/api/{each.__name__}", endpoint(source, each), methods=["POST"]) for each in posted]
    return [*routes, Route("/api/sample", endpoint(source, sample))]
