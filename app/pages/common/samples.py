"""Logged images and text."""

from collections.abc import Sequence
from typing import Any

from ....api.runs.run_view import RunView
from .badges import Legend
from .elements import chosen, html, widget
from .markup import controls, empty, first_of, notices, select, tag

MOST_RUNS = 24
MOST_NAMES = 40
KINDS = ("image", "text")


def samples(runs: Sequence[RunView], legend: Legend) -> None:
    """Only their steps go to the page. It fetches a sample when the slider reaches it."""
    logged: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for kind in KINDS:
        for run in runs:
            for name, steps in run.record_steps(kind).items():
                entry = {"id": run.id, "name": legend.names[run.id], "colour": legend.colours[run.id]}
                logged.setdefault((kind, name), []).append({**entry, "steps": steps})
    if not logged:
        calls = tag("code", "run.log_image"), " and ", tag("code", "run.log_text")
        html(empty("No images or text were logged. ", calls, " put them here."))
        return
    every = [{"kind": kind, "name": name, "runs": own[:MOST_RUNS]} for (kind, name), own in logged.items()]
    starts = range(0, len(every), MOST_NAMES)
    pages = {
        str(start): f"{start + 1:,} to {min(start + MOST_NAMES, len(every)):,} of {len(every):,}"
        for start in starts
    }
    page = chosen("names", pages)
    cut = first_of(MOST_RUNS, max(map(len, logged.values())), "runs that logged it")
    html(
        controls(select("Names", "names", pages, page)) if len(pages) > 1 else None,
        notices([f"Each name shows {cut}."] if cut else []),
        key="sample-notes",
    )
    widget("samples", "samples", {"samples": every[int(page) : int(page) + MOST_NAMES]})
