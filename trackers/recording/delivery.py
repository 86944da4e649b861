"""The thread that folds a live run's journal into the database."""

import itertools
import time
from collections.abc import Callable
from contextlib import suppress

from ...core.errors import DatabaseError
from ...db.engine.connection import DatabaseLockedError
from ...db.journal.folding import Folding
from ...db.journal.format import Position
from ...db.journal.reader import JournalReader
from ...db.journal.recovery import left_overs
from ...db.journal.writer import JournalWriter
from ...db.model import Batch
from ...db.runs.deleting import give_space_back
from ...db.store import Store
from .background import BackgroundThread, pause
from .guard import Warnings

_INTERVAL = 0.5
_COSTLY_ROUND = 0.006  # seconds of CPU; it doubles the interval, since fewer and larger folds cost less
_INTERVAL_WHEN_ASKED = 0.2
_INTERVAL_IN_A_CROWD = 2.0
_HEARTBEAT = 5.0
_LOCK_IS_NORMAL_FOR = 15.0
_WAIT_WITHOUT_PROGRESS = (
    20.0  # how long `wait` bears no progress; a lock is likelier to pass than other failures
)
_WAIT_WHEN_BROKEN = 5.0
_LONGEST_WAIT = 120.0


class Delivery:
    def __init__(self, store: Store, journal: JournalWriter, warnings: Warnings) -> None:
        self.listeners: list[Callable[[Batch], object]] = []
        self.keep_journal = False  # also once it is delivered
        self._store = store
        self._journal = journal
        self._warnings = warnings
        self._reader = JournalReader(journal)
        self._folding = Folding(store.connector, journal.header, self._reader)
        self._listened_to = Position()
        self._error: Exception | None = None
        self._last_progress = time.monotonic()
        self._locked_since: float | None = None
        self._seen_revision: object = None
        self._last_visit = -_HEARTBEAT
        self._recovered = False
        self._tickets = itertools.count(1)
        self._requested = self._served = 0
        self._waited_at = -_INTERVAL
        self._stopping = self._complete = False
        self._thread = BackgroundThread("delivery", self._loop)

    def start(self) -> None:
        self._thread.start()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until all that was logged so far is in the database. By default, as long as it progresses.

        It takes no lock, since a signal handler may call it while its own thread is in here.
        """
        if self._thread.is_current:
            return False  # a listener's callback: the journal is delivered once it returns
        began, ticket = time.monotonic(), next(self._tickets)
        while self._served < ticket and self._thread.is_running:
            now = self._waited_at = time.monotonic()
            if self._requested < ticket:
                self._requested = ticket
                self._thread.wake()
            if now >= (self._deadline(began) if timeout is None else began + timeout):
                return False
            pause(began)
        return self._served >= ticket or self._complete

    def stop(self, timeout: float | None = None) -> bool:
        """Deliver the closed journal and delete it, or else say where it is."""
        delivered = self.wait(timeout)
        if not (delivered or self._thread.is_current or self._stopping):
            self._journal.hand_over()
            self._warnings.once("undelivered", self._say_where())
        self._stopping = True
        self._thread.wait_for_end(5 if delivered else 2)
        return delivered

    def _deadline(self, began: float) -> float:
        broken = self._error is not None and not isinstance(self._error, DatabaseLockedError)
        longest = _WAIT_WHEN_BROKEN if broken else _WAIT_WITHOUT_PROGRESS
        return min(max(began, self._last_progress) + longest, began + _LONGEST_WAIT)

    def _say_where(self) -> str:
        cause = self._error or f"{self._store.location} did not answer in time."
        start = f"run {self._journal.header.run.name!r} has not wholly reached the database: {cause}"
        if not self._journal.is_on_disk():
            return f"{start} Its journal could not be written either, so its last values are lost."
        return (
            f"{start} Nothing is lost: its journal is in {self._journal.folder}. It is delivered when the "
            f"database is next opened, or by `gradwatch sync --db {self._store.location}`."
        )

    def _loop(self) -> None:
        delivered = last_round = costly = False
        while not last_round:
            # Under a lock, runs that are waiting to finish go before those that can wait.
            interval = _INTERVAL * (1 + costly) if self._locked_since is None else _INTERVAL_IN_A_CROWD
            awaited = self._requested > self._served and time.monotonic() - self._waited_at < _INTERVAL
            self._thread.sleep(_INTERVAL_WHEN_ASKED if awaited else interval)
            ticket, last_round = self._requested, self._stopping
            if not (last_round and delivered and self._served == ticket > 0 and self._is_caught_up()):
                began = time.thread_time()
                delivered = self._round(asked=ticket > self._served)
                costly = time.thread_time() - began > _COSTLY_ROUND
            if delivered:
                self._served = ticket
        self._complete = delivered
        if delivered:
            if not self.keep_journal:
                self._journal.release()
            with suppress(DatabaseError):
                give_space_back(self._store.connector)  # that of the tails
        self._journal.close()
        self._store.close()

    def _is_caught_up(self) -> bool:
        position = self._folding.position
        return position is not None and self._reader.read(position) is None

    def _round(self, *, asked: bool) -> bool:
        """Fold all that is in the journal, and return whether that worked."""
        visit = asked or time.monotonic() - self._last_visit > _HEARTBEAT
        try:
            self._journal.retry()
            more = True
            while more:
                more = self._tell_listeners()
                if visit or self._error or not self._is_caught_up():
                    more |= self._fold()
            if visit:
                self._visit_other_journals()
        except Exception as error:  # noqa: BLE001  # if this thread died, the run would silently stop
            self._fail(error)
            with self._warnings.guard("reading the journal"):
                while self._tell_listeners():
                    pass
            return False
        self._error = self._locked_since = None
        return True

    def _fold(self) -> bool:
        more = self._folding.fold(heartbeat=time.time())
        self._last_progress = time.monotonic()
        assert self._folding.position is not None
        whole = self._journal.numbers()[0] == 0
        if self._folding.made_again:
            self._warnings.once(
                "made again",
                f"run {self._journal.header.run.name!r}, or all of {self._store.location}, was deleted while "
                f"it was running, and has been made again with {'all' if whole else 'the latest'} values of "
                "this attempt.",
            )
        self._journal.release(before=min(self._folding.position, self._listened_to).segment)
        return more

    def _tell_listeners(self) -> bool:
        """Listeners have a position of their own, so that they go on while the database is away."""
        stretch = self._reader.read(self._listened_to)
        if stretch is None:
            return False
        self._listened_to = stretch.end
        for listener in self.listeners:
            with self._warnings.guard(
                f"passing values on to {getattr(listener, '__qualname__', 'a listener')}"
            ):
                listener(stretch.batch)
        return stretch.more

    def _visit_other_journals(self) -> None:
        for journal in left_overs([self._journal.folder], f"{self._journal.header.attempt}-"):
            self._store.deliver(journal)
        self._last_visit = time.monotonic()
        if not self._recovered:
            self._recovered = True
            with self._warnings.guard("delivering the journals of dead runs"):
                self._store.recover()

    def _fail(self, error: Exception) -> None:
        self._error = error
        if isinstance(error, DatabaseLockedError) and self._is_lock_normal():
            return
        self._warnings.once(
            "database",
            f"{str(error).rstrip('.')}. Training goes on: values wait in the journal in "
            f"{self._journal.folder}, and are delivered when the database is back.",
        )

    def _is_lock_normal(self) -> bool:
        """A lock is normal for a while, and for as long as other writers are getting their turns."""
        now, revision = time.monotonic(), self._seen_revision
        with suppress(DatabaseError):
            revision = self._store.revision()
        if self._locked_since is None or revision != self._seen_revision:
            self._locked_since = self._last_progress = now
        self._seen_revision = revision
        return now - self._locked_since < _LOCK_IS_NORMAL_FOR
