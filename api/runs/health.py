"""Applies the findings' rules to stored runs: in full for one, and as a cached summary for many."""

import threading
import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from ...analysis.findings import Finding, Report
from ...analysis.findings.engine import KINDS, VERSION, check_kinds
from ...core.errors import RunLookupError
from ...db.derived_cache import DerivedCache
from ...db.store import Store
from .run_view import RunView, by_store, check, history_of

__all__ = ["KINDS", "Finding", "Health", "Report", "check", "check_kinds", "health_of", "history_of"]

_CACHE = f"health-{VERSION}"
_LIVE_SECONDS = 5.0  # between checks of one live run, at least
_LIVE_SHARE = 0.01  # of a core, for each live run


@dataclass(frozen=True)
class Health:
    """A summary of a run's findings.

    The state is "unchecked" where the run logged no loss and no gradient, so that little could be found,
    and "pending" where `health_of` ran out of time.
    """

    state: Literal["error", "warning", "ok", "unchecked", "pending"]
    errors: int = 0
    warnings: int = 0
    title: str = ""  # of the most severe finding


@dataclass(frozen=True)
class _CachedHealth:
    version: tuple[int, float]
    status: str
    health: Health
    due: float = 0.0  # when a live run is to be checked again

    def is_current_for(self, run: RunView) -> bool:
        # A run stalls, or is found killed, with no change of revision.
        fresh = time.monotonic() < self.due if run.status == "running" else self.version == _version(run)
        return fresh and self.status == run.status


_cached: WeakKeyDictionary[Store, dict[str, _CachedHealth]] = WeakKeyDictionary()
_lock = threading.Lock()


def health_of(runs: Iterable[RunView], seconds: float | None = None) -> dict[str, Health]:
    """Each run's health, by id. A run that has ended is examined once, and the result is cached.

    After `seconds` no further run is examined: those keep their last health, or are "pending" until a later
    call gets to them. Runs are taken in the order given, those never examined first.
    """
    deadline = None if seconds is None else time.monotonic() + seconds
    found: dict[str, Health] = {}
    for store, own in by_store(runs).items():
        with _lock:
            known = _cached.setdefault(store, {})
        _bring_up_to_date(store, own, known, deadline)
        found |= {run.id: known[run.id].health if run.id in known else Health("pending") for run in own}
    return found


def _bring_up_to_date(
    store: Store, runs: list[RunView], known: dict[str, _CachedHealth], deadline: float | None
) -> None:
    def stale() -> list[RunView]:
        return [run for run in runs if run.id not in known or not known[run.id].is_current_for(run)]

    cache = DerivedCache(store.location, _CACHE)
    if ended := [run for run in stale() if run.status != "running"]:
        stored = cache.read()
        for run in ended:
            if (entry := stored.get(run.id)) and entry[:3] == [*_version(run), run.status]:
                known[run.id] = _CachedHealth(_version(run), run.status, Health(*entry[3:]))
    new = {}
    for run in sorted(stale(), key=lambda run: known[run.id].due if run.id in known else -1):
        began = time.thread_time()
        try:
            health = _summarise(check(run))
        except RunLookupError:  # deleted since it was listed
            health = Health("unchecked")
        pause = max(_LIVE_SECONDS, (time.thread_time() - began) / _LIVE_SHARE)
        known[run.id] = _CachedHealth(_version(run), run.status, health, time.monotonic() + pause)
        if run.status != "running":
            new[run.id] = [*_version(run), run.status, *astuple(health)]
        if deadline is not None and time.monotonic() > deadline:
            break
    cache.add(new)


def _version(run: RunView) -> tuple[int, float]:
    """Two copies of a database can reach one revision by different changes, so the time counts too."""
    return run.revision, run.updated


def _summarise(report: Report) -> Health:
    severities = [finding.severity for finding in report.findings]
    errors, warnings = severities.count("error"), severities.count("warning")
    if errors or warnings:
        return Health("error" if errors else "warning", errors, warnings, report.findings[0].title)
    return Health("unchecked" if "non_finite" in report.not_checked else "ok")
