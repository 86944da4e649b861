"""Chooses the rows of a heat map that cannot show them all."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ...db.model import Summary

_KINDS: tuple[Callable[[str], str], ...] = (
    lambda name: re.sub(r"\d+", "", name),  # blocks/#/attention/weight
    lambda name: re.sub(r"\d+", "", name.rpartition("/")[2]),  # weight
    lambda name: "",
)


def thin_rows(
    names: Sequence[str], summaries: Mapping[str, Summary], most: int, needed: Collection[str] = ()
) -> list[str]:
    """At most `most` of the names, in their order, with every kind of row at every depth.

    It keeps the `needed` rows, and those that stand out: the highest and the lowest, and rows that are not
    finite, are 0 throughout, or have no values.
    """
    if len(names) <= most:
        return list(names)
    kept = {
        *[name for name in names if name in needed][: most // 10],
        *_outstanding(names, summaries, most // 20),
    }
    room = most - len(kept)
    for kind_of in _KINDS:
        kinds: dict[str, list[str]] = {}
        for name in names:
            kinds.setdefault(kind_of(name), []).append(name)
        if len(kinds) <= room // 4:
            break
    for own in kinds.values():
        kept.update(_spread(own, 1 + (room - len(kinds)) * len(own) // len(names)))
    return [name for name in names if name in kept]


def _outstanding(names: Sequence[str], summaries: Mapping[str, Summary], each: int) -> list[str]:
    known = {name: summaries[name] for name in names if name in summaries}
    tops = {name: found.max for name, found in known.items() if found.max is not None}
    lasts = {name: found.last for name, found in known.items() if found.last and math.isfinite(found.last)}
    odd = (
        [name for name, found in known.items() if found.nonfinite],
        [name for name, found in known.items() if found.last == 0],
        [name for name in names if name not in known],
    )
    return [
        *sorted(tops, key=tops.__getitem__)[-1:],
        *sorted(lasts, key=lasts.__getitem__)[:1],
        # The ends of a broken stretch say where it began.
        *(name for own in odd for name in (*own[:1], *_spread(own, each), *own[-1:])),
    ]


def _spread(names: Sequence[str], count: int) -> list[str]:
    """One from each of `count` equal stretches. A fixed stride could always hit the same kind of layer."""
    if len(names) <= count:
        return list(names)
    bounds = np.arange(count + 1) * len(names) // count
    return [names[place] for place in np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]
