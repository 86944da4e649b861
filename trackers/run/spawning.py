"""Let a spawned process that imports the program again find the run that its parent started there.

A loader's workers do so wherever processes are not forked, and would otherwise each start a run.
"""

import json
import multiprocessing
import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...db.journal.format import Header
from ...db.model import NewRun
from ..distributed.job import from_process_group
from ..recording.writers import WorkerAddress, WorkerWriter

_VARIABLE = "GRADWATCH_STARTED_RUNS"  # nothing else reaches a spawned process before it imports the program
_MOST_RUNS = 8  # those that an import starts are a process's first

_started: dict[str, Any] = {}


class ParentsRun(NamedTuple):
    id: str
    name: str
    writer: WorkerWriter | None


def tell_children(project: str, name: str | None, run: NewRun, address: WorkerAddress | None) -> None:
    """Note a run under the arguments that started it."""
    key = json.dumps([project, name])
    if key not in _started and len(_started) < _MOST_RUNS:
        where = address and [str(address.folder), replace(address.header, environment={}).as_message()]
        _started[key] = [run.id, run.name, where]
        os.environ[_VARIABLE] = json.dumps(_started)


def parents_run(project: str, name: str | None) -> ParentsRun | None:
    """Give the run that the same call started in the parent, if this process is importing the program."""
    if not getattr(multiprocessing.current_process(), "_inheriting", False):
        return None
    found = json.loads(os.environ.get(_VARIABLE, "{}")).get(json.dumps([project, name]))
    if found is None:
        return None
    run_id, run_name, where = found
    return ParentsRun(
        run_id, run_name, where and _FirstRanks(WorkerAddress(Path(where[0]), Header.from_message(where[1])))
    )


class _FirstRanks(WorkerWriter):
    """Processes that go on to form a process group are ranks, of which only the first stores."""

    _is_muted = False

    def points(
        self, names: tuple[str, ...], stepping: int, step: int, time: float, values: Iterable[Any]
    ) -> None:
        if self._stores():
            super().points(names, stepping, step, time, values)

    def message(self, message: Mapping[str, Any], blob: bytes = b"", *, lasting: Hashable = None) -> None:
        if self._stores():
            super().message(message, blob, lasting=lasting)

    def _stores(self) -> bool:
        self._is_muted |= (from_process_group() or (0, 1))[0] > 0
        return not self._is_muted
