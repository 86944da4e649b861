"""Finds the config keys that set runs apart, and the runs that repeat one setting."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...core.errors import GradwatchError
from ...core.wording import listed, setting, setting_in_brief, shorten
from ...db.model import Attempt
from ..runs.run_view import RunView

GroupBy = Literal["auto", "run", "group"] | Sequence[str]

_SEED = re.compile(r"(^|\.)seeds$|(^|[._-])(seed|random_seeds|seed_everything|random_state)$", re.IGNORECASE)
# Keys that change from repeat to repeat. Paths that are read, such as data_dir, are part of the setting,
# as are drop_out and num_seeds.
_INCIDENTAL = re.compile(
    rf"{_SEED.pattern}|(^|\.)(out|output|timestamp|gpu_id|master_port)$|(^|default_)root[_.-]?(dir|path|folder)$"
    r"|(^|[._-])((run|exp|experiment|job)[_-]?(name|id)"
    r"|(out|outputs?|save|logs?|logging|results?|run|work|exp)[_.-]?(dir|path|folder|file)"
    r"|(ckpt|checkpoints?)[_.-]?dir)$",
    re.IGNORECASE,
)
_KEYS_IN_A_LABEL = 3

CodeOf = Callable[[RunView], str | None]


@dataclass(frozen=True)
class Group:
    """Runs that are averaged together, and what sets them apart from each other."""

    label: str
    runs: tuple[RunView, ...]
    differing: tuple[str, ...] = ()  # config keys, other than seeds and output paths
    repeated_seed: str | None = None  # one that several of the runs share
    seeded: bool = False  # each run's config names its seed
    mixed_code: bool = False

    @property
    def are_repeats(self) -> bool:
        """Whether they are independent runs of one setting, so that their spread is noise."""
        return not self.differing and self.repeated_seed is None

    @property
    def are_seeds(self) -> bool:
        """Whether they differ in seed alone."""
        return self.are_repeats and self.seeded and not self.mixed_code

    def describe(self) -> str:
        """Why its runs are not plain repeats. Empty if they are."""
        runs = f"The runs of {shorten(self.label, 60)}"
        if self.differing:
            return f"{runs} differ in {listed([shorten(key, 40) for key in self.differing])}."
        if self.repeated_seed is not None:
            return f"{runs} repeat seed {self.repeated_seed}."
        return f"{runs} ran different code." if self.mixed_code else ""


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


def setting_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that differ, other than seeds and output paths."""
    return [key for key in differing_keys(configs) if not is_incidental(key)]


def code_of(environment: Mapping[str, Any]) -> str | None:
    """The commit, and the digest of any uncommitted changes. None where the code is not known."""
    git = environment.get("git")
    if not isinstance(git, Mapping) or "commit" not in git:
        return None
    return str(git["commit"])[:7] + (f"+{str(git['changes'])[:7]}" if "changes" in git else "")


def latest_code(attempts: Sequence[Attempt]) -> str | None:
    return code_of(attempts[-1].environment) if attempts else None


def group_runs(runs: Sequence[RunView], by: GroupBy, code: CodeOf) -> list[Group]:
    """Group runs, in the order given.

    "auto" joins runs with the same `group`, the same code, and configs that differ only in seed and output
    paths. "run" keeps each apart. "group" goes by `group` alone. A list of config keys
    joins the runs that agree on those.
    """
    if by == "run":
        return [Group(run.name, (run,)) for run in runs]
    if by == "group" and not any("group" in run.config for run in runs):
        names = dict.fromkeys(run.group for run in runs)
        return [
            _group(name or "no group", [run for run in runs if run.group == name], code) for name in names
        ]
    keys = _keys(runs, by)
    members: dict[Hashable, list[RunView]] = {}
    for run in runs:
        signature: Hashable = tuple(identity(run.config, key) for key in keys)
        if by == "auto":
            # Runs with no config at all, as many imported ones, are not known to be alike.
            signature = (run.project, run.group, signature if run.config or run.group else run.id)
        members.setdefault(signature, []).append(run)
    if by != "auto":
        return [_group(_settings(own[0], keys), own, code) for own in members.values()]
    parts = [part for own in members.values() for part in _by_code(own, code)]
    by_group_name: dict[str | None, list[RunView]] = {}
    for own, _ in parts:
        by_group_name.setdefault(own[0].group, []).append(own[0])
    label_keys = {
        name: setting_keys([run.config for run in own]) for name, own in by_group_name.items() if name
    }
    labels = [_label(own, label_keys.get(own[0].group or "", keys), version) for own, version in parts]
    uses = Counter(labels)
    return [
        _group(label if uses[label] == 1 else f"{label} ({own[0].id[:6]})", own, code)
        for label, (own, _) in zip(labels, parts, strict=True)
    ]


def _by_code(runs: list[RunView], code: CodeOf) -> list[tuple[list[RunView], str | None]]:
    """A run whose code is not known is taken to share that of the others, if they have only one."""
    versions: dict[str | None, list[RunView]] = {}
    for run in runs if len(runs) > 1 else ():
        versions.setdefault(code(run), []).append(run)
    if len(versions.keys() - {None}) < 2:
        return [(runs, None)]
    return [(own, version or "unknown") for version, own in versions.items()]


def _group(label: str, runs: Sequence[RunView], code: CodeOf) -> Group:
    if len(runs) == 1:
        return Group(label, tuple(runs))
    configs = [run.config for run in runs]
    # A seed of None or -1 asks for a random one.
    seeds = [
        ", ".join(
            setting_in_brief(own, key)
            for key in sorted(own)
            if _SEED.search(key) and own[key] not in (None, -1)
        )
        for own in configs
    ]
    repeated = next((seed for seed, count in Counter(seeds).items() if seed and count > 1), None)
    mixed_code = len({code(run) for run in runs} - {None}) > 1
    return Group(label, tuple(runs), tuple(setting_keys(configs)), repeated, all(seeds), mixed_code)


def _keys(runs: Sequence[RunView], by: GroupBy) -> list[str]:
    if by == "auto":
        return setting_keys([run.config for run in runs])
    keys = [by] if isinstance(by, str) else list(by)
    known = sorted({key for run in runs for key in run.config})
    for key in keys:
        if key not in known:
            choices = ", ".join(["auto", "run", *known[:20]])
            raise GradwatchError(
                f"Cannot group by {key!r}: no run has that config key. Use one of: {choices}."
            )
    return keys


def _label(runs: Sequence[RunView], keys: Sequence[str], code: str | None) -> str:
    first = runs[0]
    if len(runs) == 1:
        return first.name
    parts = [first.group, _settings(first, keys) if len(keys) <= _KEYS_IN_A_LABEL else None]
    if not any(parts):
        return f"{first.name} and {len(runs) - 1} more"
    return ", ".join(filter(None, [*parts, code and f"code {code}"]))


def _settings(run: RunView, keys: Sequence[str]) -> str:
    return ", ".join(f"{key}={setting(run.config, key)}" for key in keys)
