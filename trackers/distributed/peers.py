"""What one rank knows of the other ranks of its run."""

import contextlib
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Mapping

from ..recording.recorder import Recorder
from .collective_pass import FINISHED, CollectivePass, poll_times
from .job import Job, find_job, from_process_group
from .job_store import JobStore, StoreError
from .loaders import Loaders
from .samples import JobSamples
from .torch_internals import count_collectives

_ANNOUNCE_SECONDS = 0.5
# Rank 0 concludes that it tracks alone once its run is this old and no other rank has announced itself.
_GRACE_SECONDS = 10.0
_LEAST_GRACE_SECONDS = 2.0
_COLLECTIVES_OF_TRAINING = 3  # fewer may be only barriers around `start`, and no sign of training
_IDENTITY_SECONDS = 30.0

# Ranks never talk in `start`, so each one's n-th start in a project is taken to be the same run.
_starts: Counter[str] = Counter()


def find_peers(project: str = "") -> "Peers | None":
    """Place a new run among the ranks of its job, without waiting for any. None if it must stay apart.

    A process that is no rank yet counts as rank 0, since it may become that: Lightning starts the other
    ranks from inside `fit`.
    """
    if os.environ.get("GRADWATCH_RANKS") == "separate":
        return None
    _starts[project] += 1
    # On one machine torchrun's count of restarts is the same for all ranks. See `JobStore.join_latest_try`.
    one_machine = os.environ.get("GROUP_WORLD_SIZE") == "1"
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "") if one_machine else ""
    return Peers(JobStore(f"gradwatch/{restart}/{_starts[project]}/{project}/"))


class Peers:
    """The link between the ranks of one run. `rank` is fixed at the start, and rank 0 does the storing."""

    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._job = find_job()
        self.rank = self._job.rank if self._job else 0
        self._started = time.monotonic()
        self._collectives_before = count_collectives()
        self._lock = threading.Lock()
        self._announced = self._waited = False
        self._passes: Counter[str] = Counter()
        self._seen: dict[int, bytes] = {}
        self._identity: tuple[str, str] | None = None
        self._samples = JobSamples(store)
        self.loaders = Loaders(lambda: self._recorder.steps.step)

    def attach(self, recorder: Recorder, run_id: str, run_name: str) -> None:
        """Tell the other ranks of this one, as soon as there is a way to."""
        self._recorder, self._own = recorder, (run_id, run_name)
        if self._job:
            self.loaders.start()
        if from_process_group():  # then the store is known to answer, and this takes no waiting
            self._announce()
        if recorder.enabled or self._job:
            recorder.life.every(_ANNOUNCE_SECONDS, self._announce_later)
        recorder.steps.job_samples = self._count_samples
        recorder.life.on_finish(self._finish)

    @property
    def job(self) -> Job | None:
        """This process's place in its job, or None while it trains alone."""
        if not self._announced:  # from then on the others rely on it
            self._job = find_job() or self._job
        return self._job

    def identity(self) -> tuple[str, str]:
        """Give the id and name of the run that rank 0 stores, waiting for rank 0 to start it if need be."""
        if self.rank == 0:
            return self._own
        with contextlib.suppress(StoreError):
            for waited in poll_times():
                if self._identity or not self._announce() or self._fetch_identity():
                    break
                if waited > _IDENTITY_SECONDS:
                    self._identity = self._own  # so that the next question is not as slow
                    break
        if self._identity in (None, self._own):
            self._recorder.warnings.once(
                "ranks/identity",
                f"Rank {self.rank} has not heard from rank 0, so run.id and run.name are not the stored "
                "run's. Read them once the process group is up and rank 0 has called start().",
            )
        return self._identity or self._own

    def enter_pass(self, scope: str) -> CollectivePass | None:
        """Enter the next collective pass of a scope. None when no other rank can be reached."""
        job = self.job
        if job is None or not self._announce():
            return None
        self._passes[scope] += 1
        return CollectivePass(self._store, job, scope, self._passes[scope], self._alone)

    def share(self, readings: Mapping[str, float]) -> None:
        """Offer this rank's latest hardware readings to rank 0."""
        if self._announce():
            with contextlib.suppress(StoreError):
                self._store.put(f"readings/{self.rank}", json.dumps([time.monotonic(), readings]).encode())

    def collect(self) -> dict[str, float]:
        """Give the readings that the other ranks have shared since the last call."""
        readings: dict[str, float] = {}
        if self._announce() and self._job:
            with contextlib.suppress(StoreError):
                for rank in range(1, self._job.size):
                    message = self._store.read(f"readings/{rank}")
                    if message and message != self._seen.get(rank):
                        self._seen[rank] = message
                        readings |= json.loads(message)[1]
        return readings

    def _count_samples(self, samples: int, shards: int | None) -> int:
        # The process group is cheap to ask, and the only thing that can make a job of this one later.
        job = self._job or (self.job if from_process_group() else None)
        if job is None:
            return samples
        shards = shards or max(job.size // self._recorder.steps.ranks_per_batch, 1)
        return self._samples.add(job, samples, shards)

    def _announce_later(self) -> None:
        if self.job:
            self.loaders.start()
        if not self._announce() or self._job is None:
            return
        self._samples.exchange(self._job)
        if self.rank and not self._identity:
            with contextlib.suppress(StoreError):
                self._fetch_identity()  # while the store is there: `run.id` may be read after it has gone

    def _announce(self) -> bool:
        """Note in the store that this rank has started the run. Returns whether the store can be used."""
        if self.job is None or not self._store.reachable():
            return False
        with self._lock, contextlib.suppress(StoreError):
            job = self.job
            if job and (self._store.join_latest_try(job.rank) or not self._announced):
                self._identity = None
                self._store.put(f"rank/{job.rank}", b"started")
                if job.rank == 0:
                    self._store.put("identity", json.dumps(self._own).encode())
                else:
                    self._store.put("others_started", b"1")
                self._announced = True
        return self._announced

    def _fetch_identity(self) -> bool:
        if message := self._store.read("identity"):
            run_id, name = json.loads(message)
            self._identity = (run_id, name)
        return message is not None

    def _alone(self) -> bool:
        """On rank 0: has no other rank started this run? Only the first answer takes any time."""
        grace = max(_GRACE_SECONDS - (time.monotonic() - self._started), _LEAST_GRACE_SECONDS)
        collectives = (count_collectives() or 0) - (self._collectives_before or 0)
        if self._recorder.steps.begun and collectives >= _COLLECTIVES_OF_TRAINING:
            # The others have trained along, so they are past the line that starts a run. With the process
            # group up, that announced them at once; before it, their background thread has to.
            grace = _LEAST_GRACE_SECONDS if self._collectives_before is None else 0
        for waited in poll_times():
            if self._store.has("others_started"):
                return False
            if self._waited or waited > grace:
                break
        self._waited = True
        return True

    def _finish(self) -> None:
        self.loaders.close()
        with contextlib.suppress(StoreError):
            if self._announce() and self._job:
                self._store.put(f"rank/{self._job.rank}", FINISHED)
                if self._job.rank:
                    self._samples.report(self._job, final=True)
                else:
                    self._recorder.steps.correct_samples(self._samples.settle(self._job))
                late = time.monotonic() - self._started > _GRACE_SECONDS
                if self.rank and not self._fetch_identity() and late:
                    self._recorder.warnings.once(
                        "ranks/no-writer",
                        f"Rank {self.rank} started a run and rank 0 did not, so nothing was stored. Call "
                        "start() on rank 0, or set GRADWATCH_RANKS=separate to give each rank its own run.",
                    )
