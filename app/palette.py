"""Colours as CSS variables. Their values, for both themes, are in static/styles/theme.css."""

from ..api.runs.run_view import RunView
from ..api.views.colours import COLOURS


def colour(index: int) -> str:
    return f"--gw-run-{index % COLOURS}"


def run_colour(run: RunView) -> str:
    """That of a run on its own. For runs that are shown together, see `badges.Legend`."""
    return colour(run.number)
