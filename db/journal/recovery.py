"""Delivers the journals that their writers left behind."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..connection import Connector, MemoryConnector
from ..liveness import STALE_AFTER, is_alive
from ..model import Ending
from .files import JournalFiles, find_journals
from .folding import Folding
from .format import Header
from .reader import JournalReader

KILLED = (
    "The process ended without closing the run: it was killed (kill -9, or for lack of memory) or crashed."
)


@dataclass(frozen=True)
class LeftOver:
    files: JournalFiles
    header: Header
    alive: bool | None
    state: tuple[int, int, float]

    @property
    def last_written(self) -> float:
        return self.state[2]

    def is_abandoned(self) -> bool:
        """Whether its writer is gone, has long been silent, has given up, or (a worker) never delivers."""
        silent = self.alive is None and time.time() - self.last_written > STALE_AFTER
        return self.alive is False or silent or self.header.is_worker or self.files.is_closed()


def left_overs(folders: Iterable[Path], prefix: str = "") -> Iterator[LeftOver]:
    """The readable journals in `folders`, the oldest attempt first."""
    headers = [(header, files) for files in find_journals(folders, prefix) if (header := files.header())]
    for header, files in sorted(headers, key=lambda pair: (pair[0].started, pair[0].token)):
        alive = is_alive(header.process)
        # Listed again, now that a dead writer is known to have stopped adding segments.
        for current in [files] if alive else find_journals([files.folder], f"{files.token}."):
            try:
                state = current.state()
            except FileNotFoundError:
                continue
            yield LeftOver(current, header, alive, state)


def deliver(connector: Connector | MemoryConnector, journal: LeftOver, *, delete: bool = True) -> None:
    """Fold a whole journal. Its files are kept as long as their writer might come back."""
    final = journal.alive is False or journal.files.is_closed()
    folding = Folding(connector, journal.header, JournalReader(journal.files))
    try:
        while folding.fold(heartbeat=journal.last_written):
            pass
    except FileNotFoundError:
        return  # another process has just delivered it
    if final:
        crash = journal.files.crash_report()
        folding.end(Ending("killed", journal.last_written, crash or KILLED))
        if delete:
            journal.files.delete()
