"""A run's colour. The values, for both themes, are in static/styles/theme.css."""

from ..run_view import RunView

COLOURS = 20


def colour(index: int) -> str:
    return f"--gw-run-{index % COLOURS}"


def run_colour(run: RunView) -> str:
    """It follows from the run's place in its project, so it is the same on every page and every day."""
    return colour(run.number)
