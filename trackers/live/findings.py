"""Checks a run while it trains, and says each error or warning once."""

import logging
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from ...analysis.findings import Finding
from ...analysis.findings.engine import MUTED_FACT, check_kinds, examine
from ...analysis.findings.finding import gravest_first
from ...analysis.findings.history import History
from ...core.errors import GradwatchError
from ...core.evidence import Evidence
from ...core.log import warn
from ...db.model import Batch, Record, Series
from ...db.store import Store
from ..hardware.memory_limit import memory_limit
from ..recording.background import BackgroundThread
from ..recording.recorder import Recorder
from .history import LiveHistory

_SHARE = 0.002  # of a core
_FREE_SECONDS = 0.03  # of checking, so that a young run's first checks come quickly
_SOONEST = 0.5
_CATCH_UP_WAIT = 2.0
_CALLBACK_WAIT = 5.0
_EVIDENCE_KEPT = 200
_EARLIER_POINTS = 100_000
# These happen at one step, which the reduction of a long series may blur later.
_EVENTS = ("loss_spike", "resume_jump")

OnFinding = Callable[[Finding], object]


def check_arguments(on_finding: object, mute: str | Iterable[str]) -> frozenset[str]:
    """Refuse bad arguments of `start`, and return the kinds to mute."""
    if on_finding is not None and not callable(on_finding):
        raise TypeError(f"on_finding must be a function that takes a finding, but got {on_finding!r:.60}.")
    return check_kinds(mute)


class LiveFindings:
    """The checks have a thread of their own, and so has the callback: neither holds up delivery."""

    def __init__(
        self,
        recorder: Recorder,
        *,
        on_finding: OnFinding | None = None,
        mute: str | Iterable[str] = (),
        earlier: Store | None = None,
    ) -> None:
        """`earlier` is the database of a run that is resumed."""
        self._mute = check_arguments(on_finding, mute)
        self.on_new: OnFinding = lambda _: None  # unlike `on_finding`, it must not wait
        self._recorder = recorder
        self._history = LiveHistory(partial(_read_earlier, earlier, recorder.run_id) if earlier else None)
        self._resumed = earlier is not None
        self._lock = threading.RLock()  # a signal handler may finish the run inside `findings`
        self._batches: queue.SimpleQueue[Batch] = queue.SimpleQueue()
        self._latest: list[Finding] = []
        self._events: dict[str, Finding] = {}
        self._reported: set[str] = set()
        self._evidence: deque[Record] = deque(maxlen=_EVIDENCE_KEPT)
        self._telling = threading.RLock()
        self._closed = False
        self._pid = os.getpid()
        self._calls: queue.SimpleQueue[Finding | None] = queue.SimpleQueue()
        self._check_thread = BackgroundThread("findings", self._loop)
        self._callback_thread: BackgroundThread | None = None
        if not recorder.enabled:
            return
        if self._mute or self._resumed:
            recorder.fact(MUTED_FACT, sorted(self._mute))
        recorder.writer.listen(self._receive)
        recorder.on_evidence, recorder.on_program_seen = self._keep_evidence, self._check_program
        recorder.life.on_closed(self._close)
        self._check_thread.start()
        if on_finding is not None:
            self._callback_thread = BackgroundThread("on-finding", partial(self._call, on_finding))
            self._callback_thread.start()

    def findings(self) -> list[Finding]:
        """Check all that has been logged so far."""
        if self._recorder.enabled and not self._closed and os.getpid() == self._pid:
            if not (self._callback_thread and self._callback_thread.is_current):
                self._recorder.life.flush(_CATCH_UP_WAIT)
            self._check()
        return list(self._latest)

    def _receive(self, batch: Batch) -> None:
        self._batches.put(batch)
        self._check_thread.wake()

    def _loop(self) -> None:
        due, accounted = time.monotonic() + _SOONEST, _FREE_SECONDS
        while not self._closed:
            self._check_thread.sleep(due - time.monotonic())
            if self._add_batches() or time.monotonic() >= due:
                began = time.thread_time()
                self._check()
                # Taking values in counts too, but must not put the checks off for ever.
                ended = time.thread_time()
                spent, accounted = min(ended - accounted, 3 * (ended - began)), max(ended, accounted)
                due = time.monotonic() + max(_SOONEST, spent / _SHARE)

    def _add_batches(self) -> bool:
        alarming = False
        with self._lock, self._recorder.warnings.guard("following the run for findings"):
            while not self._batches.empty():
                alarming |= self._history.add(self._batches.get())
        return alarming

    def _check(self, *, last: bool = False) -> None:
        found: Sequence[Finding] = ()
        with self._lock, self._recorder.warnings.guard("checking for findings"):
            if self._closed:
                return
            self._closed = last
            self._add_batches()
            # No step is due in a validation, nor while a notebook waits for its next cell.
            waiting = self._recorder.steps.is_paused or hasattr(sys, "ps1")
            history = self._history.snapshot(_memory_limit())
            found = examine(history, self._mute | {"stalled"} if waiting else self._mute).findings
            kinds = {each.kind for finding in found for each in (finding, *finding.symptoms)}
            for finding in found:
                self._events.update({finding.kind: finding} if finding.kind in _EVENTS else {})
            blurred = [event for kind, event in self._events.items() if kind not in kinds]
            self._latest = gravest_first([*found, *blurred])
        self._tell(found)

    def _keep_evidence(self, evidence: Evidence) -> None:
        self._evidence.append(Record("evidence", evidence.name, int(evidence.step), 0.0, evidence.as_data()))

    def _check_program(self) -> None:
        """Judge the program at once, in the caller's thread, since fast steps outrun the database."""
        if self._closed or os.getpid() != self._pid:
            return
        with self._recorder.warnings.guard("checking for findings"):
            records = {"evidence": list(self._evidence)}
            history = History(status="running", records=records, config=self._history.config)
            self._tell(examine(history, self._mute).findings)

    def _tell(self, found: Iterable[Finding]) -> None:
        with self._telling, self._recorder.warnings.guard("telling of findings"):
            for finding in filter(self._is_new, found):
                self.on_new(finding)
                if self._callback_thread:
                    self._calls.put(finding)
                warn(str(finding), logging.ERROR if finding.severity == "error" else logging.WARNING)

    def _is_new(self, finding: Finding) -> bool:
        key = f"alert {finding.message}" if finding.kind == "alert" else finding.kind
        if finding.severity == "info" or key in self._reported:
            return False
        if (
            self._resumed
            and finding.kind == "loss_spike"
            and (finding.step or 0) < (self._history.first_step or 0)
        ):
            return False  # the attempt that it happened in has said so
        self._reported.update([key], (each.kind for each in finding.symptoms))
        return True

    def _call(self, on_finding: OnFinding) -> None:
        while (finding := self._calls.get()) is not None:
            try:
                on_finding(finding)
            except BaseException as error:  # noqa: BLE001 - sys.exit() here would end only this thread
                self._recorder.warnings.once(
                    "on_finding",
                    f"on_finding raised {type(error).__name__}: {error}. Training goes on. It runs in a "
                    "thread of its own: to stop the training, have it set a flag that the loop reads.",
                )

    def _close(self) -> None:
        if os.getpid() != self._pid:
            return  # a forked child has none of the threads, and the lock may be held
        self._check(last=True)
        self._history = LiveHistory(None)  # a finished run may be kept for long
        self._calls.put(None)
        for thread in (self._check_thread, self._callback_thread):
            if thread:
                thread.wait_for_end(_CALLBACK_WAIT)  # an alert should leave before the process does


@cache
def _memory_limit() -> float:
    return float(memory_limit())


def _read_earlier(store: Store, run_id: str, name: str) -> Series | None:
    try:
        return store.series(run_id, name, max_points=_EARLIER_POINTS)
    except GradwatchError:  # the database is away, so this attempt is judged by itself
        return None
