"""Runs as one JSON document, from which `gradwatch import` restores them exactly."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from . import document
from .document import dumps
from .output import write_text
from .snapshot import Snapshot


def write(runs: Iterable[Snapshot], out: Path) -> None:
    write_text(out, _pieces(runs))


def _pieces(runs: Iterable[Snapshot]) -> Iterator[str]:
    """A line a series and a line a record, so that no more than one is held as text."""
    yield f'{{"format":"gradwatch","version":{document.VERSION},"runs":['
    for number, run in enumerate(runs):
        yield ("," if number else "") + "\n" + dumps(document.describe_run(run)).removesuffix("}")
        for key, superseded in (("series", False), ("superseded", True)):
            curves = ((name, curve[curve.superseded == superseded]) for name, curve in run.curves.items())
            yield f',\n"{key}":{{'
            yield from _separated(
                f"{dumps(n)}:{dumps(document.describe_curve(c))}" for n, c in curves if len(c)
            )
            yield "}"
        yield ',\n"records":['
        yield from _separated(dumps(document.describe_record(*entry)) for entry in run.records)
        yield "]}"
    yield "\n]}\n"


def _separated(items: Iterable[str]) -> Iterator[str]:
    return (f"{',' if number else ''}\n{item}" for number, item in enumerate(items))
