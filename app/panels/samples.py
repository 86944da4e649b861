"""Logged images and text."""

from collections.abc import Sequence
from typing import Any

from ...run_view import RunView
from ..elements import html, widget
from ..markup import empty, notices, tag
from ..palette import run_colour

MOST_RUNS = 8
MOST_NAMES = 40


def samples(runs: Sequence[RunView]) -> None:
    """Only their steps go to the page. It fetches a sample when the slider reaches it."""
    logged: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for kind in ("image", "text"):
        for run in runs[:MOST_RUNS]:
            for name, steps in run.record_steps(kind).items():
                entry = {"id": run.id, "name": run.name, "colour": run_colour(run), "steps": steps}
                logged.setdefault((kind, name), []).append(entry)
    if not logged:
        calls = tag("code", "run.log_image"), " and ", tag("code", "run.log_text")
        html(empty("No images or text were logged. ", calls, " put them here."))
        return
    shown = [
        {"kind": kind, "name": name, "runs": own} for (kind, name), own in list(logged.items())[:MOST_NAMES]
    ]
    widget("samples", "samples", {"samples": shown})
    if len(runs) > MOST_RUNS or len(logged) > MOST_NAMES:
        html(notices([f"This shows up to {MOST_RUNS} runs and {MOST_NAMES} names."]))
