"""Reads the database for all of the dashboard's threads, and caches results between requests."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from ..api import database
from ..api.runs.health import Health, Report, check, health_of
from ..api.runs.run_view import RunView
from ..api.views.chart_specs import Contents
from ..core.errors import DatabaseNotFoundError, RunLookupError
from ..db.model import Attempt, Series, Summary
from .versioned_cache import VersionedCache

_CACHED_VALUES = 1000
_OVERVIEW_POINTS = 500_000  # about 20 MB
_REEXAMINE_SECONDS = 5.0
_HEALTH_SECONDS = 0.3
_RECHECK_STATUS = 1.0  # seconds; a run can turn `killed` with no change in the database


@dataclass(frozen=True)
class _Listing:
    runs: list[RunView]
    by_id: dict[str, RunView]
    projects: list[str]
    revision: object
    made: float
    cost: float


def live_share(run: RunView, share: float = 0.005) -> float | None:
    """The share of a core that renewing one cached value may take. None, for no limit, once a run ends."""
    return share if run.status == "running" else None


class CachedReader:
    """The dashboard's access to the database, which need not exist until the first run makes it."""

    def __init__(self, address: str | None, *, read_only: bool, must_exist: bool) -> None:
        self.first_project: str | None = None
        self._address = address
        self._read_only = read_only
        self._database: database.Database | None = None
        self._listing: _Listing | None = None
        self._listing_lock = threading.Lock()
        self.cached = VersionedCache(_CACHED_VALUES).get
        self._overviews = VersionedCache(_OVERVIEW_POINTS, lambda series: len(series) + 50)
        # One thread examines all runs. That takes much memory, which the allocator keeps for each thread.
        self._examiner = ThreadPoolExecutor(1)
        try:
            self._database = database.open(address, read_only=read_only)
        except DatabaseNotFoundError:
            if must_exist:
                raise

    @property
    def database(self) -> database.Database:
        if self._database is None:
            self._database = database.open(self._address, read_only=self._read_only)
        return self._database

    def projects(self) -> list[str]:
        """The one with the latest activity comes first, unless `first_project` is among them."""
        return sorted(self._current().projects, key=lambda name: name != self.first_project)

    def runs(self, project: str) -> list[RunView]:
        """Newest first."""
        return [run for run in self._current().runs if run.project == project]

    def find(self, ids: Sequence[str]) -> list[RunView]:
        """Those of the runs that exist, in the order given."""
        listing = self._current()
        found = [listing.by_id[run_id] for run_id in dict.fromkeys(ids) if run_id in listing.by_id]
        if time.monotonic() - listing.made > 0.4:
            # A long listing is renewed rarely, but a chart of a live run must not wait for that.
            found = [fresh for run in found if (fresh := self._renewed(run))]
        return found

    def run(self, run_id: str) -> RunView:
        run = self._current().by_id.get(run_id)
        if run is None:
            raise RunLookupError(f"There is no run {run_id!r:.60}. It may have been deleted.")
        return run

    def trashed(self) -> list[RunView]:
        """The deleted runs that can still be restored."""
        revision = self._current().revision
        return [] if revision is None else self.cached("trashed", revision, self.database.trashed)

    def changed(self) -> None:
        """Call after an edit, so that the next read shows it."""
        with self._listing_lock:
            self._listing = None

    def attempts(self, run: RunView) -> list[Attempt]:
        return self.cached(("attempts", run.id), run.revision, run.attempts)

    def contents(self, run: RunView) -> Contents:
        def read() -> Contents:
            facts = (fact for key, fact in run.facts().items() if key.partition("/")[0] == "gradients")
            return Contents(run.meta(), next((fact.get("clipping") for fact in facts), None))

        return self.cached(("contents", run.id), run.revision, read, live_share(run))

    def overview(self, run: RunView, name: str, summary: Summary, points: int) -> Series:
        """A whole series, reduced. It goes no further than `summary`, though the run may have."""
        return self._overviews.get(
            (run.id, name, points),
            (run.revision, summary),
            lambda: run.series(name, max_points=points, steps=(None, summary.last_step)),
        )

    def health(self, runs: Sequence[RunView]) -> dict[str, Health]:
        """Examine runs for a fraction of a second. The rest are "pending" until a later call reaches them."""
        return self._examiner.submit(health_of, runs, _HEALTH_SECONDS).result()

    def report(self, run: RunView) -> Report:
        """A live run is examined every few seconds, changed or not: it can stall."""
        version = time.monotonic() // _REEXAMINE_SECONDS if run.status == "running" else run.revision
        # The cache times the work by its thread's clock, so it must be called on the examining thread.
        examine = partial(self.cached, ("report", run.id), (run.status, version), partial(check, run))
        return self._examiner.submit(examine, live_share(run, 0.01)).result()

    def _renewed(self, run: RunView) -> RunView | None:
        try:
            return self.database.run(run.id) if run.status == "running" else run
        except RunLookupError:
            return None

    def _current(self) -> _Listing:
        with self._listing_lock:
            old, now = self._listing, time.monotonic()
            # However many runs there are and however often pages ask, this takes a tenth of a core at most.
            if old and now - old.made < 10 * old.cost:
                return old
            try:
                revision = self.database.revision
            except DatabaseNotFoundError:
                self._database = None
                return _Listing([], {}, [], None, now, 0)
            if old and old.revision == revision and now - old.made < max(_RECHECK_STATUS, 100 * old.cost):
                return old
            started = time.thread_time()
            runs = self.database.runs()[::-1]
            projects = list(dict.fromkeys(run.project for run in sorted(runs, key=lambda run: -run.updated)))
            by_id = {run.id: run for run in runs}
            self._listing = _Listing(runs, by_id, projects, revision, now, time.thread_time() - started)
            return self._listing
