"""Shortens names to the parts that tell them apart."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, cycle
from typing import Any

from ...core.wording import shorten

_PART = re.compile(r"(?:\d+\.\d+|[^\W_])+|.", re.DOTALL)  # a word or a number, or one separator


def short_names(names: Sequence[str], length: int) -> list[str]:
    """Each name in at most `length` characters. A long one keeps the parts that set it apart."""
    if all(len(name) <= length for name in names):
        return list(names)
    parts = {name: _PART.findall(name) for name in names}
    uses = Counter(part for own in parts.values() for part in set(own))
    tree: dict[str, Any] = {}
    for own in parts.values():
        node = tree
        for part in own:
            node = node.setdefault(part, {})
    short = {}
    for name, own in parts.items():
        forks, node = [], tree
        for index, part in enumerate(own):
            forks += [index] * (len(node) > 1)
            node = node[part]
        # Where names are much alike, the words that only some of them have are worth keeping too.
        rare = [index for index, part in enumerate(own) if uses[part] < len(parts) and part[0].isalnum()]
        distinctive = [*forks[::-1], *(rare if 3 * len(rare) <= len(own) // 2 else ())]
        short[name] = (
            _keep(own, distinctive, length)
            if len(name) > length and any(distinctive)
            else shorten(name, length)
        )
    for label, count in Counter(short.values()).items():
        if 1 < count < len(short):  # among themselves, they need fewer parts
            clashing = [name for name in short if short[name] == label]
            short.update(zip(clashing, short_names(clashing, length), strict=True))
    return [short[name] for name in names]


def _keep(parts: Sequence[str], distinctive: Sequence[int], length: int) -> str:
    """As many of the `distinctive` parts as fit, and then what stands around them."""

    def joined(kept: set[int]) -> str:
        text = "".join("…" * (index > 0 and index - 1 not in kept) + parts[index] for index in sorted(kept))
        return text + "…" * (len(parts) - 1 not in kept)

    kept = {distinctive[0]}
    if len(joined(kept)) > length:
        return shorten(parts[distinctive[0]], length)
    for index in distinctive[1:length]:
        if len(joined(kept | {index})) <= length:
            kept.add(index)
    # What comes before a value names it, as in lr=0.1, so each stretch grows that way first.
    sizes = []
    for way in chain((-1, -1), cycle((1, -1))):
        sizes.append(len(kept))
        if sizes[-4:-3] == sizes[-1:]:
            break
        for index in sorted({each + way for each in kept} - kept):
            if 0 <= index < len(parts) and len(joined(kept | {index})) <= length:
                kept.add(index)
    return joined(kept)
