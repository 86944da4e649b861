"""Gives what another library logs the series names that an import of its logs would give."""

import threading

from ...formats.naming import Origin, assign_names
from ..recording.recorder import Recorder

_WATCHED = ("optim/lr", "grad_norm/total")


class SeriesNames:
    """A logged name keeps its series, and is stored as the series' `tag` so that it is found by it."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._lock = threading.Lock()
        self._names: dict[tuple[str, str], str] = {}

    def of(self, tag: str, spelled: str | None = None, *, watching: bool = False) -> str:
        """The series for `tag`. `spelled` is the tag with what the adapter knows added, such as its scope."""
        key = (tag, spelled or tag)
        if (name := self._names.get(key)) is None:
            with self._lock:
                name = self._names[key] = self._choose(*key, watching or self.recorder.watching)
        return name

    def _choose(self, tag: str, spelled: str, watching: bool) -> str:
        recorder = self.recorder
        taken = set(self._names.values())
        name = assign_names([spelled], Origin(), taken)[spelled]
        # A tag is not mapped onto a series that something else writes, such as `watch` or `validation`.
        owner = recorder.meta(name).get("tag")
        is_others = recorder.has_logged(name) and owner != tag and not recorder.meta(name).get("trainer")
        if name != tag and (is_others or (watching and name in _WATCHED)):
            name = assign_names([tag], Origin(), {*taken, name})[tag]
        if (
            tag in recorder.steps.evaluations.earlier_steps
            and tag not in taken
            and not {"tag", "trainer"} & set(recorder.meta(tag))
        ):
            name = tag  # an earlier attempt stored it as given, and the curve should go on
        recorder.define(name, tag=tag)
        return name
