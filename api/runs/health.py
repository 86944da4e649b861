"""Applies the findings' rules to stored runs: in full for one, and as a cached verdict for many."""

import threading
import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Literal
from weakref import WeakKeyDictionary

from ...analysis.findings import Finding, Report
from ...analysis.findings.curve import Curve
from ...analysis.findings.engine import (
    KINDS,
    MUTED_FACT,
    NAMES_READ,
    RECORDS_READ,
    VERSION,
    check_kinds,
    examine,
)
from ...analysis.findings.history import History, SeriesSummary, Start
from ...core.errors import RunLookupError
from ...db.derived_cache import DerivedCache
from ...db.model import Record
from ...db.store import Store

if TYPE_CHECKING:
    from .run_view import RunView

__all__ = ["KINDS", "Finding", "Health", "Report", "check", "check_kinds", "health_of", "history_of"]

_WHOLE_UP_TO = 100_000  # points; a longer series is read reduced, but for its beginning
_HEAD_STEPS = 2_000
_CACHE = f"health-{VERSION}"
_LIVE_SECONDS = 5.0  # between checks of one live run, at least
_LIVE_SHARE = 0.01  # of a core, for each live run


@dataclass(frozen=True)
class Health:
    """A run's findings at a glance.

    The state is "unchecked" where the run logged no loss and no gradient, so that little could be found,
    and "pending" where `health_of` ran out of time.
    """

    state: Literal["error", "warning", "ok", "unchecked", "pending"]
    errors: int = 0
    warnings: int = 0
    title: str = ""  # of the gravest finding


@dataclass(frozen=True)
class _Verdict:
    version: tuple[int, float]
    status: str
    health: Health
    due: float = 0.0  # when a live run is to be checked again

    def holds_for(self, run: "RunView") -> bool:
        # A run stalls, or is found killed, with no change of revision.
        fresh = time.monotonic() < self.due if run.status == "running" else self.version == _version(run)
        return fresh and self.status == run.status


_verdicts: WeakKeyDictionary[Store, dict[str, _Verdict]] = WeakKeyDictionary()
_lock = threading.Lock()


def check(run: "RunView", mute: str | Iterable[str] = ()) -> Report:
    """Examine a run as it is now. The kinds that it was started with as `mute` stay muted."""
    muted = check_kinds(mute)
    kept = run.facts().get(MUTED_FACT)
    return examine(history_of(run), [*muted, *(kept if isinstance(kept, list) else ())])


def health_of(runs: Iterable["RunView"], seconds: float | None = None) -> dict[str, Health]:
    """Each run's health, by id. A run that has ended is examined once, and its verdict is kept.

    After `seconds` no further run is examined: those keep their last verdict, or are "pending" until a later
    call gets to them. Runs are taken in the order given, those with no verdict first.
    """
    deadline = None if seconds is None else time.monotonic() + seconds
    by_store: dict[Store, list[RunView]] = {}
    for run in runs:
        by_store.setdefault(run._store, []).append(run)
    found: dict[str, Health] = {}
    for store, own in by_store.items():
        with _lock:
            known = _verdicts.setdefault(store, {})
        _bring_up_to_date(store, own, known, deadline)
        found |= {run.id: known[run.id].health if run.id in known else Health("pending") for run in own}
    return found


def history_of(run: "RunView") -> History:
    """What the rules read of a stored run."""
    current = run._current()
    entries = run._store.list_series([run.id])[run.id]
    attempts = run.attempts()
    if not attempts:
        raise run._deleted()

    def read(name: str) -> Curve:
        whole = _curve(run, name, max_points=_WHOLE_UP_TO)
        if entries[name].summary.count <= _WHOLE_UP_TO or not len(whole):
            return whole
        # A loss is judged against where it began, which a reduced series blurs.
        cut = whole.step(min(whole.steps.searchsorted(whole.steps[0] + _HEAD_STEPS), len(whole) - 1))
        return _curve(run, name, max_points=_WHOLE_UP_TO, last=cut).followed_by(whole.since(cut + 1))

    return History(
        series={
            name: SeriesSummary(
                float("nan") if e.summary.last is None else e.summary.last, e.summary.nonfinite
            )
            for name, e in entries.items()
            if e.summary.count
        },
        read=read,
        status=current.status,
        now=time.time(),
        last_step=current.last_step,
        error=current.error,
        meta={name: entry.meta for name, entry in entries.items() if entry.meta},
        records={kind: _records(run, kind) for kind in RECORDS_READ},
        config=current.config,
        attempts=[Start(attempt.started, attempt.first_step) for attempt in attempts],
        memory_limit=attempts[-1].environment.get("hardware", {}).get("memory"),
    )


def _records(run: "RunView", kind: str) -> list[Record]:
    names = run._store.record_names(run.id, kind)[:NAMES_READ]
    found = [record for name in names for record in run.records(kind, name, last=RECORDS_READ[kind])]
    return sorted(found, key=lambda record: record.step)


def _curve(run: "RunView", name: str, max_points: int, last: int | None = None) -> Curve:
    found = run.series(name, max_points=max_points, steps=(None, last))
    return Curve.of(name, found.steps, found.values, found.times, found.means, found.counts)


def _bring_up_to_date(
    store: Store, runs: list["RunView"], known: dict[str, _Verdict], deadline: float | None
) -> None:
    def stale() -> list["RunView"]:
        return [run for run in runs if run.id not in known or not known[run.id].holds_for(run)]

    cache = DerivedCache(store.location, _CACHE)
    if ended := [run for run in stale() if run.status != "running"]:
        stored = cache.read()
        for run in ended:
            if (entry := stored.get(run.id)) and entry[:3] == [*_version(run), run.status]:
                known[run.id] = _Verdict(_version(run), run.status, Health(*entry[3:]))
    new = {}
    for run in sorted(stale(), key=lambda run: known[run.id].due if run.id in known else -1):
        began = time.thread_time()
        try:
            health = _summarise(check(run))
        except RunLookupError:  # deleted since it was listed
            health = Health("unchecked")
        pause = max(_LIVE_SECONDS, (time.thread_time() - began) / _LIVE_SHARE)
        known[run.id] = _Verdict(_version(run), run.status, health, time.monotonic() + pause)
        if run.status != "running":
            new[run.id] = [*_version(run), run.status, *astuple(health)]
        if deadline is not None and time.monotonic() > deadline:
            break
    cache.add(new)


def _version(run: "RunView") -> tuple[int, float]:
    """Two copies of a database can reach one revision by different changes, so the time counts too."""
    return run.revision, run.updated


def _summarise(report: Report) -> Health:
    severities = [finding.severity for finding in report.findings]
    errors, warnings = severities.count("error"), severities.count("warning")
    if errors or warnings:
        return Health("error" if errors else "warning", errors, warnings, report.findings[0].title)
    return Health("unchecked" if "non_finite" in report.not_checked else "ok")
