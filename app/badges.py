"""How a run is named on every page."""

from datetime import datetime

from markupsafe import Markup

from ..health import Health
from ..run_view import RunView
from ..wording import ABSENT, shorten
from .markup import address, join, tag
from .palette import run_colour


def dot(colour: str) -> Markup:
    return tag("i.dot", style=f"background:var({colour})")


def run_link(run: RunView) -> Markup:
    style = "keep-end" if "/" in run.name or run.name[-1:].isdigit() else ""
    name = tag(f"a.link.{style}", tag("bdi", run.name), href=address("run", run=run.id), title=run.name)
    return tag("span.run", dot(run_colour(run)), name)


def status(run: RunView) -> Markup:
    return tag(f"span.status.{run.status}", run.status)


def health(found: Health) -> Markup:
    mark, label = tag(f"i.health.{found.state}"), health_label(found)
    return tag(f"span.verdict-label.{found.state}", mark, " ", shorten(label, 44), title=label)


def health_label(found: Health) -> str:
    others = found.errors + found.warnings - 1
    plain = {"ok": "no findings", "unchecked": "not checked", "pending": "checking…"}
    return plain.get(found.state) or found.title + (f" (+{others})" if others > 0 else "")


def tags(run: RunView) -> Markup:
    return join(tag("span.chip", each) for each in run.tags)


def moment(seconds: float) -> str:
    """In the server's time zone. An imported log can hold any number here."""
    try:
        return datetime.fromtimestamp(seconds).strftime("%b %d, %H:%M")
    except (OverflowError, ValueError, OSError):
        return ABSENT
