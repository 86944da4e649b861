"""Count the samples of the whole job on rank 0, with no collective in the training's way."""

import contextlib
import json
import threading
from collections import deque

from .collective_pass import poll_times
from .job import Job
from .job_store import JobStore, StoreError

_BATCHES_REMEMBERED = 1 << 14
_LAST_WAIT = 1.5  # seconds; a rank reports twice a second


class JobSamples:
    """Each rank is taken to keep step with rank 0, and its reports correct that where its batches differ."""

    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._own = self._given = 0  # this rank's samples, and the job's that `add` has returned
        self._batches = 0
        self._totals: deque[int] = deque(maxlen=_BATCHES_REMEMBERED)  # `_own` after each batch
        self._paces: dict[int, float] = {}  # a rank's samples for each of rank 0's, as last reported
        self._surplus = 0.0  # the sum of the paces, less 1 for each rank
        self._shares_all = True  # false once a loader has shown that some ranks read the same examples
        self._reported = 0

    def add(self, job: Job, samples: int, shards: int) -> int:
        """Count a batch of this rank's, and give the job's samples that it stands for."""
        with self._lock:
            if shards != job.size:
                self._shares_all = False
            self._own, self._batches = self._own + samples, self._batches + 1
            self._totals.append(self._own)
            added = samples * shards
            if self._shares_all and self._paces:
                # A correction is spread over some batches, or it would show as a burst of throughput.
                pace = job.size + self._surplus
                added = round(min(max(self._own * pace - self._given, samples), 2 * samples * pace))
            self._given += added
            return added

    def exchange(self, job: Job) -> None:
        """Report this rank's count, or on rank 0 take in the others'."""
        if self._batches == self._reported or not self._shares_all:
            return
        with contextlib.suppress(StoreError):
            if job.rank:
                self.report(job, final=False)
            else:
                self._reported = self._batches
                self._take_in(self._read(job))

    def report(self, job: Job, *, final: bool) -> None:
        with self._lock:
            self._reported, message = self._batches, [self._batches, self._own, final]
        self._store.put(f"samples/{job.rank}", json.dumps(message).encode())

    def settle(self, job: Job) -> int:
        """On rank 0, at the end: give what the count lacks, once the others have told theirs."""
        if not (self._batches and self._shares_all and self._store.has("others_started")):
            return 0
        for waited in poll_times():
            reports = self._read(job)
            done = [final or batches == self._batches for batches, _, final in reports.values()]
            if (all(done) and len(done) == job.size - 1) or waited > _LAST_WAIT:
                break
        # A rank that counts no batches, as where only rank 0 calls `run.batches`, keeps step with rank 0.
        counts = [samples for batches, samples, _ in reports.values() if batches]
        return sum(counts) + self._own * (job.size - len(counts)) - self._given

    def _read(self, job: Job) -> dict[int, tuple[int, int, bool]]:
        messages = {rank: self._store.read(f"samples/{rank}") for rank in range(1, job.size)}
        return {rank: json.loads(message) for rank, message in messages.items() if message}

    def _take_in(self, reports: dict[int, tuple[int, int, bool]]) -> None:
        with self._lock:
            for rank, (batches, samples, _) in reports.items():
                if batches and 0 <= (behind := self._batches - batches) < len(self._totals):
                    self._paces[rank] = samples / self._totals[-1 - behind]
            self._surplus = sum(self._paces.values()) - len(self._paces)
