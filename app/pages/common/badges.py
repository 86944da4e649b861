"""How a run is named on every page."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import streamlit as st
from markupsafe import Markup

from ....api.compare.grouping import Group
from ....api.runs.health import Health
from ....api.runs.run_view import RunView
from ....api.views.colours import COLOURS, group_colours, run_colours
from ....api.views.names import short_names
from ....core.wording import ABSENT
from .markup import address, join, tag


def colour(index: int) -> str:
    """Name a colour as a CSS variable. Its values, for both themes, are in static/styles/theme.css."""
    return f"--gw-run-{index % COLOURS}"


class Legend:
    """The short names and the colours of runs that are shown together, by id.

    Colours are kept apart among the `charted` runs, which by default are all.
    """

    def __init__(
        self, runs: Sequence[RunView], length: int = 34, charted: Sequence[RunView] | None = None
    ) -> None:
        apart = run_colours(runs if charted is None else charted)
        self.colours = {run.id: colour(apart.get(run.id, run.number)) for run in runs}
        short = short_names([run.name for run in runs], length)
        self.names = {run.id: name for run, name in zip(runs, short, strict=True)}

    def link(self, run: RunView, *, coloured: bool = True) -> Markup:
        name = tag("bdi", self.names[run.id])
        link = tag("a.link", name, href=address("run", run=run.id), title=run.name, aria_label=run.name)
        return tag("span.run", dot(self.colours[run.id]) if coloured else None, link)


def group_legend(groups: Sequence[Group], project: Sequence[RunView]) -> dict[Group, dict[str, Any]]:
    """Each group as static/charts/poller.js describes it."""
    short = short_names([group.label for group in groups], 34)
    return {
        group: {
            "name": group.label,
            "label": label,
            "colour": colour(index),
            "runs": [run.id for run in group.runs],
            "note": group.describe(),
        }
        for group, label, index in zip(groups, short, group_colours(groups, project), strict=True)
    }


def dot(colour: str) -> Markup:
    return tag("i.dot", style=f"background:var({colour})")


def status(run: RunView) -> Markup:
    return tag(f"span.status.{run.status}", run.status)


def health(found: Health) -> Markup:
    mark, label = tag(f"i.health.{found.state}"), health_label(found)
    brief = label.removeprefix("The run crashed: ")  # the status beside it says so
    brief = brief if len(brief) <= 44 else f"{brief[:43]}…"
    return tag(f"span.verdict-label.{found.state}", mark, " ", brief, title=label)


def health_label(found: Health) -> str:
    others = found.errors + found.warnings - 1
    plain = {"ok": "no findings", "unchecked": "not checked", "pending": "checking…"}
    return plain.get(found.state) or found.title + (f" (+{others})" if others > 0 else "")


def tags(run: RunView) -> Markup:
    return join(tag("span.chip", each) for each in run.tags)


def moment(seconds: float) -> str:
    """In the browser's time zone, as the charts are, and named. An imported log can hold any number."""
    try:
        local = datetime.fromtimestamp(seconds, _browser_zone())
    except (OverflowError, ValueError, OSError):
        return ABSENT
    offset = f"{local:%z}"
    zone = f"{offset[0]}{int(offset[1:3])}:{offset[3:5]}".removesuffix(":00").removesuffix("+0")
    return f"{local:%b %d, %H:%M} UTC{zone}"


def _browser_zone() -> tzinfo:
    try:
        return ZoneInfo(st.context.timezone or "")
    except (KeyError, ValueError, OSError):  # a zone that this machine's database lacks
        return timezone(-timedelta(minutes=st.context.timezone_offset or 0))
