"""Gives each run and each group a place in the palette, the same on every page."""

from collections.abc import Hashable, Sequence

from ..compare.grouping import Group, identity, setting_keys
from ..runs.run_view import RunView

COLOURS = 20


def run_colours(runs: Sequence[RunView]) -> dict[str, int]:
    """By run id. A colour follows from the run's place in its project, unless an older run here has it."""
    ordered = sorted(runs, key=_age)
    return dict(zip([run.id for run in ordered], _distinct([run.number for run in ordered]), strict=True))


def group_colours(groups: Sequence[Group], project: Sequence[RunView]) -> list[int]:
    """A group takes the colour of its oldest run's setting, so it keeps it when seeds come and go.

    Settings are numbered in the order in which the `project` first tried them. A lone run keeps its own.
    """
    keys = setting_keys([run.config for run in project])

    def setting(run: RunView) -> Hashable:
        return run.group, *(identity(run.config, key) for key in keys)

    places: dict[Hashable, int] = {}
    for run in sorted(project, key=_age):
        places.setdefault(setting(run), len(places))
    oldest = [min(group.runs, key=_age) for group in groups]
    order = sorted(range(len(groups)), key=lambda index: (len(groups[index].runs) == 1, _age(oldest[index])))
    wanted = [
        places.get(setting(oldest[i]), oldest[i].number) if len(groups[i].runs) > 1 else oldest[i].number
        for i in order
    ]
    given = dict(zip(order, _distinct(wanted), strict=True))
    return [given[index] for index in range(len(groups))]


def _age(run: RunView) -> tuple[int, float, str]:
    return run.number, run.created, run.id


def _distinct(wanted: Sequence[int]) -> list[int]:
    """Make the colours distinct: each repeat is replaced by an unused colour, while there are any."""
    colours = [each % COLOURS for each in wanted]
    free = (each for each in range(COLOURS) if each not in colours)
    taken: set[int] = set()
    given = []
    for each in colours:
        given.append(next(free, each) if each in taken else each)
        taken.add(each)
    return given
