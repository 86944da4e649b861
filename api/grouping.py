"""Finds the config keys that set runs apart, and the runs that repeat one setting."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from .errors import GradwatchError
from .wording import setting

if TYPE_CHECKING:
    from .run_view import RunView

GroupBy = Literal["auto", "run"] | Sequence[str]

# Keys that change from repeat to repeat. Paths that are read, such as data_dir, are part of the setting,
# as are drop_out and num_seeds.
_INCIDENTAL = re.compile(
    r"(^|\.)(out|output|seeds)$|(^|default_)root[_.-]?(dir|path|folder)$"
    r"|(^|[._-])(seed|random_seeds|seed_everything|random_state|(run|exp|experiment|job)[_-]?(name|id)"
    r"|(out|outputs?|save|logs?|logging|results?|run|work|exp)[_.-]?(dir|path|folder|file)"
    r"|(ckpt|checkpoints?)[_.-]?dir)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Group:
    """Runs that count as repeats of one setting."""

    label: str
    runs: tuple[RunView, ...]


def is_incidental(key: str) -> bool:
    """Whether a config key is a seed or an output path."""
    return _INCIDENTAL.search(key) is not None


def identity(values: Mapping[str, Any], key: str) -> Hashable:
    """Equal for equal settings: 1 is 1.0 and NaN is NaN, but 1 is neither True nor "1"."""
    value = values.get(key)
    return value if type(value) in (int, float) and value == value else setting(values, key)


def differing_keys(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose values are not the same in all, in the order first seen."""
    keys = dict.fromkeys(key for values in mappings for key in values)
    return [key for key in keys if _differs(mappings, key)]


def _differs(mappings: Sequence[Mapping[str, Any]], key: str) -> bool:
    first = mappings[0].get(key, ...)
    # Most values are plainly the same, which is quick to see in thousands of runs.
    unlike = (
        own for own in mappings if (value := own.get(key, ...)) != first or type(value) is not type(first)
    )
    return any(identity(own, key) != identity(mappings[0], key) for own in unlike)


def group_runs(runs: Sequence[RunView], by: GroupBy = "auto") -> list[Group]:
    """Group runs, in the order given.

    "auto" joins runs that share a `group`, and others that differ only in seed and output paths. "run"
    keeps each apart. A list of config keys joins the runs that agree on those.
    """
    if by == "run":
        return [Group(run.name, (run,)) for run in runs]
    keys = _keys(runs, by)
    members: dict[Hashable, list[RunView]] = {}
    for run in runs:
        signature: Hashable = tuple(identity(run.config, key) for key in keys)
        if by == "auto":
            # Runs with no config at all, as many imported ones, are not known to be alike.
            signature = (run.project, run.group or (signature if run.config else ("alone", run.id)))
        members.setdefault(signature, []).append(run)
    return [Group(_label(own, keys, by == "auto"), tuple(own)) for own in members.values()]


def _keys(runs: Sequence[RunView], by: GroupBy) -> list[str]:
    if by == "auto":
        return [key for key in differing_keys([run.config for run in runs]) if not is_incidental(key)]
    keys = [by] if isinstance(by, str) else list(by)
    known = sorted({key for run in runs for key in run.config})
    for key in keys:
        if key not in known:
            choices = ", ".join(["auto", "run", *known[:20]])
            raise GradwatchError(
                f"Cannot group by {key!r}: no run has that config key. Use one of: {choices}."
            )
    return keys


def _label(runs: Sequence[RunView], keys: Sequence[str], automatic: bool) -> str:
    first = runs[0]
    if automatic and (first.group or len(runs) == 1):
        return first.group if first.group and len(runs) > 1 else first.name
    if not keys or (automatic and len(keys) > 3):
        return f"{first.name} and {len(runs) - 1} more"
    return ", ".join(f"{key}={setting(first.config, key)}" for key in keys)
