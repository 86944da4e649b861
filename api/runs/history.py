"""Reads what the findings' rules need of a stored run, and applies the rules."""

import time
from collections.abc import Iterable

from ...analysis.findings import Report
from ...analysis.findings.curve import Curve
from ...analysis.findings.engine import (
    MUTED_FACT,
    NAMES_READ,
    RECORDS_READ,
    check_kinds,
    examine,
)
from ...analysis.findings.history import History, SeriesSummary, Start
from ...core.errors import RunLookupError
from ...db.model import RunInfo
from ...db.store import Store

_WHOLE_UP_TO = 100_000  # points; a longer series is read reduced, except for its beginning
_HEAD_STEPS = 2_000


def deleted_error(name: str, run_id: str) -> RunLookupError:
    return RunLookupError(f"Run {name!r} ({run_id}) has been deleted.")


def examine_run(store: Store, run: RunInfo, mute: str | Iterable[str]) -> Report:
    muted = check_kinds(mute)
    kept = store.facts(run.id).get(MUTED_FACT)
    return examine(read_history(store, run), [*muted, *(kept if isinstance(kept, list) else ())])


def read_history(store: Store, run: RunInfo) -> History:
    entries = store.list_series([run.id])[run.id]
    attempts = store.attempts(run.id)
    if not attempts:
        raise deleted_error(run.name, run.id)

    def read_until(name: str, last: int | None) -> Curve:
        found = store.series(run.id, name, max_points=_WHOLE_UP_TO, steps=(None, last))
        if found is None:
            raise deleted_error(run.name, run.id)
        return Curve.of(name, found.steps, found.values, found.times, found.means, found.counts)

    def read(name: str) -> Curve:
        whole = read_until(name, None)
        if entries[name].summary.count <= _WHOLE_UP_TO or not len(whole):
            return whole
        # A loss is judged against where it began, which a reduced series blurs.
        cut = whole.step(min(whole.steps.searchsorted(whole.steps[0] + _HEAD_STEPS), len(whole) - 1))
        return read_until(name, cut).followed_by(whole.since(cut + 1))

    return History(
        series={
            name: SeriesSummary(
                float("nan") if e.summary.last is None else e.summary.last, e.summary.nonfinite
            )
            for name, e in entries.items()
            if e.summary.count
        },
        read=read,
        status=run.status,
        now=time.time(),
        last_step=run.last_step,
        error=run.error,
        meta={name: entry.meta for name, entry in entries.items() if entry.meta},
        records={
            kind: store.latest_records(run.id, kind, names=NAMES_READ, last=last)
            for kind, last in RECORDS_READ.items()
        },
        config=run.config,
        attempts=[Start(attempt.started, attempt.first_step) for attempt in attempts],
        memory_limit=attempts[-1].environment.get("hardware", {}).get("memory"),
    )
