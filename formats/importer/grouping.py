"""Which folders of event files a person would call one run."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..naming import Origin, scope_in, scope_of
from .previews import Previews

# Where TensorBoard's guides put a Keras run's own summaries, beside train/ and validation/.
_COMPANIONS = frozenset({"metrics", "cm", "img", "image", "images", "plots", "text", "scalars", "custom"})
_DEEPEST_TAG = 6


@dataclass(frozen=True)
class Membership:
    run_folder: Path  # need not exist: run1_train and run1_val make the run `run1`
    origin: Origin


class Grouping:
    def __init__(self, previews: Previews) -> None:
        self._previews = previews
        self._is_sweep = cache(self._trials_disagree)

    def membership(self, folder: Path) -> Membership:
        rules = (
            self._as_scalar_group,
            self._as_trial,
            self._as_scope,
            self._as_companion,
            self._as_paired_folder,
        )
        if folder.parent != folder and not self._previews.preview(folder).own:
            for rule in rules:
                if found := rule(folder):
                    return found
        return Membership(folder, Origin())

    def _within(self, folder: Path, **origin: Any) -> Membership:
        """Part of whichever run `folder` belongs to."""
        outer = (
            self.membership(folder) if self._previews.event_files(folder) else Membership(folder, Origin())
        )
        return Membership(outer.run_folder, replace(outer.origin, **origin))

    def _as_scalar_group(self, folder: Path) -> Membership | None:
        """`add_scalars("loss", {"a": ...})` writes the tag `loss` in loss_a/, in tensorboardX loss/a/."""
        preview = self._previews.preview(folder)
        if len(preview.tags) != 1:
            return None
        (tag,) = preview.tags
        for above in folder.parents[:_DEEPEST_TAG]:
            below = folder.relative_to(above).as_posix()
            if not _flat(below).startswith(f"{_flat(tag)}_") or len(below) == len(tag) + 1:
                continue
            siblings = (
                self._previews.preview(other)
                for other in self._previews.children(folder.parent)
                if other != folder
            )
            # The keys of one call share one time stamp, which separate runs would not.
            if self._previews.event_files(above) or any(s.first_time == preview.first_time for s in siblings):
                return self._within(above, leaf=below[len(tag) + 1 :])
        return None

    def _as_trial(self, folder: Path) -> Membership | None:
        parent = folder.parent
        if (
            self._previews.preview(folder).is_trial
            and self._previews.event_files(parent)
            and not self._is_sweep(parent)
        ):
            return self._within(parent, label="hparam")
        return None

    def _trials_disagree(self, folder: Path) -> bool:
        """One writer may call `add_hparams` for each trial of a sweep, and those are runs of their own."""
        settings: dict[str, object] = {}
        trials = (self._previews.preview(child) for child in self._previews.children(folder))
        pairs = (pair for trial in trials if trial.is_trial for pair in trial.config.items())
        return any(repr(settings.setdefault(key, value)) != repr(value) for key, value in pairs)

    def _as_scope(self, folder: Path) -> Membership | None:
        """train/ and validation/; but a run may also just be called "train" or "test"."""
        scope = _folder_scope(folder.name)
        if scope is None or self._is_whole_run(folder):
            return None
        tags = self._previews.preview(folder).tags
        others = [other for other in self._previews.children(folder.parent) if other != folder]
        paired = any(
            _folder_scope(other.name) not in (None, scope) and not self._is_whole_run(other)
            for other in others
        )
        keras = any(tag.startswith(("epoch_", "batch_", "evaluation_")) for tag in tags)
        alone = folder.name.lower() in ("train", "validation") and not others and not any(map(scope_in, tags))
        if not (paired or keras or alone or self._previews.event_files(folder.parent)):
            return None
        extra = "" if scope_of(folder.name) else folder.name.partition("_")[2] + "/"
        return self._within(folder.parent, scope=scope, label=folder.name, prefix=extra)

    def _is_whole_run(self, folder: Path) -> bool:
        tags = self._previews.preview(folder).tags
        if any(tag.startswith("epoch_") for tag in tags):
            return False
        return len(set(map(scope_in, tags)) - {None}) > 1 or (folder / "args.yaml").exists()

    def _as_companion(self, folder: Path) -> Membership | None:
        train = folder.parent / "train"
        if folder.name in _COMPANIONS and self._previews.event_files(train) and self._as_scope(train):
            return self._within(folder.parent, label=folder.name)
        return None

    def _as_paired_folder(self, folder: Path) -> Membership | None:
        """train/run1 with val/run1, or run1_train with run1_val."""
        if self._is_whole_run(folder):
            return None
        parent = folder.parent
        if scope := scope_of(parent.name):
            twins = (other / folder.name for other in self._previews.folders(parent.parent))
            if any(
                scope_of(t.parent.name) not in (None, scope) and self._previews.event_files(t) for t in twins
            ):
                return Membership(parent.parent / folder.name, Origin(scope, parent.name))
        stem, scope = _split_suffix(folder.name)
        if scope:
            named = {_split_suffix(other.name) for other in self._previews.children(parent)}
            if (stem, "train") in named and named & {(stem, "val"), (stem, "test")}:
                return Membership(parent / stem, Origin(scope, scope))
        return None


def _folder_scope(name: str) -> str | None:
    """An Estimator calls a named evaluation's folder eval_<name>."""
    return scope_of(name) or ("val" if re.fullmatch(r"eval_.+", name) else None)


def _split_suffix(name: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.+)[-_]([A-Za-z]+)", name)
    return (match[1], scope_of(match[2])) if match else (name, None)


def _flat(text: str) -> str:
    return re.sub(r"\W", "_", text)
