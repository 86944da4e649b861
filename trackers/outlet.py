"""Where a recorder's entries go: the attempt's own journal, or a worker's beside it."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..db.journal.format import Header, crash_path
from ..db.journal.writer import JournalWriter
from ..db.liveness import this_process
from ..db.model import Batch, Ending, new_id
from ..db.store import Store
from . import crash_reports
from .delivery import Delivery
from .guard import Warnings

_FIRST_FOLD_WAIT = 2.0


@dataclass(frozen=True)
class WorkerAddress:
    """What another process needs to add to an attempt. It holds no database URL, as it may be pickled."""

    folder: Path
    header: Header


class Outlet:
    """A worker's outlet: a journal that is opened on first use, and that other processes deliver.

    `points` and `message` need `lock`, which the caller holds.
    """

    def __init__(self, address: WorkerAddress, warnings: Warnings | None = None) -> None:
        self.address = address
        self.warnings = warnings or Warnings()
        self.lock = threading.RLock()
        self.points: Callable[..., None] = self._first_points
        self._journal: JournalWriter | None = None
        self._pid = os.getpid()

    def message(self, message: Mapping[str, Any], blob: bytes = b"", *, standing: Hashable = None) -> None:
        self._open().message(message, blob, standing=standing)

    def listen(self, listener: Callable[[Batch], object]) -> None:
        """Only the process that started the run reads its journal."""

    def flush(self, timeout: float | None) -> bool:
        return self._journal is None

    def close(self, ending: Ending, timeout: float | None) -> bool:
        """A worker has no say in how the run ends."""
        return self.flush(timeout)

    def for_forked_child(self) -> "Outlet":
        if self._journal:
            self._journal.close()
        return Outlet(self.address, self.warnings)

    def _first_points(self, *entry: Any) -> None:
        self._open().points(*entry)

    def _open(self) -> JournalWriter:
        if self._journal is None:
            header = self.address.header
            header = replace(header, token=f"{header.attempt}-{new_id()}", process=this_process())
            self._journal = JournalWriter([self.address.folder], header, self.lock)
            self.points = self._journal.points
        return self._journal


class MainOutlet(Outlet):
    """The outlet of the process that started the attempt. Once closed, it goes on as a worker's."""

    def __init__(self, store: Store, header: Header) -> None:
        lock = threading.RLock()
        journal = JournalWriter(store.location.journal_folders, header, lock)
        super().__init__(WorkerAddress(journal.folder, header))
        self.lock, self.points, self._journal = lock, journal.points, journal
        self._delivery: Delivery | None = Delivery(store, journal, self.warnings)
        self._crash_report = crash_path(journal.folder, header.token)
        crash_reports.watch(self._crash_report)

    def start(self) -> None:
        """Begin delivering. The run shows at once, unless the database is away."""
        assert self._delivery
        self._delivery.start()
        self._delivery.wait(_FIRST_FOLD_WAIT)

    def listen(self, listener: Callable[[Batch], object]) -> None:
        if self._delivery:
            self._delivery.listeners.append(listener)

    def flush(self, timeout: float | None) -> bool:
        delivery, journal = self._delivery, self._journal
        if delivery is None or journal is None:
            return super().flush(timeout)
        return delivery.wait(timeout) and not journal.dropped

    def close(self, ending: Ending, timeout: float | None) -> bool:
        with self.lock:
            delivery, journal = self._delivery, self._journal
            if delivery is None or journal is None:  # a signal's handler has closed it meanwhile
                return super().close(ending, timeout)
            journal.retry(final=True)
            journal.message({"type": "ending", **vars(ending)}, standing="ending")
            journal.end()
            self._delivery, self._journal, self.points = None, None, self._first_points
        crash_reports.release(self._crash_report)
        return delivery.stop(timeout) and not journal.dropped

    def _open(self) -> JournalWriter:
        if self._journal is None and os.getpid() == self._pid:
            self.warnings.once(
                "after the end",
                f"run {self.address.header.run.name!r} has finished. What is logged now is kept, and reaches "
                "the database when that is next read.",
            )
        return super()._open()
