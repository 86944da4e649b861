"""Finds the run that `start(resume=...)` continues, and what the new attempt needs to know of it."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.errors import DatabaseUnavailableError, ResumeError, RunLookupError
from ....core.names import SAMPLES_SEEN
from ....db.model import RunInfo, Series
from ....db.store import Store

_WAIT_FOR_DATABASE = 30.0


@dataclass(frozen=True)
class Earlier:
    """A run as its earlier attempts left it."""

    info: RunInfo
    last_steps: Mapping[str, int]
    meta: Mapping[str, Mapping[str, Any]]
    samples_seen: Series | None

    @property
    def next_step(self) -> int:
        return 0 if self.info.last_step is None else self.info.last_step + 1

    def samples_before(self, step: int) -> int:
        seen = self.samples_seen
        if seen is None or not len(seen) or step <= seen.steps[0]:
            return 0
        return round(float(np.interp(step - 1, seen.steps, seen.values)))


class Rewind:
    """The step from which an attempt goes on. The latest assignment before its first step decides."""

    def __init__(self) -> None:
        self._assigned: int | None = None
        self._loaded: int | None = None
        self._settled: int | None = None
        self._counted_from: int | None = None  # the step of the first sample that this attempt counted
        self._samples_then = 0
        self._samples_restored = False

    @property
    def step(self) -> int | None:
        """Earlier attempts are superseded from this step on. None if there is no rewind."""
        return min((s for s in (self._assigned, self._loaded, self._settled) if s is not None), default=None)

    def assigned(self, step: int, samples_seen: int) -> None:
        # A loop that logs rarely goes through whole iterations, and counts their samples, before it does.
        iterating = self._assigned == step - 1 and samples_seen > self._samples_then
        if not iterating and step != self._assigned:
            self._counted_from = step
        self._assigned, self._samples_then = step, samples_seen

    def loaded(self, step: int, *, has_samples: bool) -> None:
        self._assigned, self._loaded = None, step
        self._samples_restored |= has_samples

    def settle(self) -> int | None:
        self._settled = self.step
        return self._settled

    def samples_before(self, earlier: Earlier) -> int | None:
        """The samples seen before this attempt's own. None where a checkpoint has said so."""
        if self._samples_restored:
            return None
        return earlier.samples_before(earlier.next_step if self._counted_from is None else self._counted_from)


def find_earlier(
    store: Store, project: str, name: str | None, resume: bool | str, finish_own: Callable[[str], None]
) -> Earlier | None:
    """None where `resume=True` finds no run of that name, and one is to be started.

    `finish_own` ends the run of an id if this process has it open, as when a notebook's cell is run again.
    """
    deadline = time.monotonic() + _WAIT_FOR_DATABASE
    while True:
        try:
            return _find(store, project, name, resume, finish_own)
        except DatabaseUnavailableError as error:
            if time.monotonic() > deadline:
                raise DatabaseUnavailableError(
                    f"The run cannot be resumed without reading where it stopped: {error} "
                    "Try again, or start a new run with resume=False."
                ) from None
            time.sleep(0.5)


def _find(
    store: Store, project: str, name: str | None, resume: bool | str, finish_own: Callable[[str], None]
) -> Earlier | None:
    with suppress(DatabaseUnavailableError):
        store.deliver_journals()  # also those of another machine, whose job may have been requeued here
    store.recover()
    found = store.runs(id=resume) if isinstance(resume, str) else store.started_as(project, name or "")
    if not found:
        if isinstance(resume, str):
            raise RunLookupError(
                f"resume={resume!r} is the id of no run in {store.location}. "
                "To resume by name, give name= with resume=True."
            )
        return None
    run = found[-1]
    finish_own(run.id)
    if writer := store.live_writer(run.id):
        raise ResumeError(
            f"Run {run.name!r} ({run.id}) is still being written by process {writer['pid']} on "
            f"{writer['host']}. Stop that process first, or start a run under another name."
        )
    entries = store.list_series([run.id])[run.id]
    last_steps = {key: last for key, each in entries.items() if (last := each.summary.last_step) is not None}
    meta = {key: each.meta for key, each in entries.items() if each.meta}
    return Earlier(store.runs(id=run.id)[0], last_steps, meta, store.series(run.id, SAMPLES_SEEN))
