"""Decide when the hardware is read, and what the readings are called."""

import threading
import time
from typing import TYPE_CHECKING

from ...db.model import Stepping
from ..distributed.job import from_process_group
from ..distributed.peers import Peers
from ..recording import clock
from .gpu import load_library
from .gpu_readings import GpuReadings, When
from .system import ProcessTree

if TYPE_CHECKING:
    from ..recording.recorder import Recorder

_TICK_SECONDS = 1.0  # NVML refreshes utilization no faster
# A young run is read at every tick, so that a short one still draws a curve.
_YOUNG_SECONDS = 30.0
_SETTLED_SECONDS = 5.0


def start_sampling(recorder: "Recorder", peers: Peers | None) -> None:
    """Read the hardware from the recorder's background thread, and once more when the run finishes."""
    if not recorder.enabled and (peers is None or peers.rank == 0):
        return
    load_library()  # in this thread, since AMD's import takes over the process's standard output for a moment
    sampler = _Sampler(recorder, peers)
    if peers and peers.rank and from_process_group():
        sampler.sample()  # rank 0 may finish a short run before this rank's first tick
    recorder.life.every(_TICK_SECONDS, sampler.tick)
    recorder.life.on_finish(lambda: sampler.sample(last=True))


class _Sampler:
    def __init__(self, recorder: "Recorder", peers: Peers | None) -> None:
        self._recorder, self._peers = recorder, peers
        self._tree = ProcessTree() if recorder.enabled else None
        self._gpus = GpuReadings()
        self._named: list[str] = []
        self._started = self._last = time.monotonic()
        self._lock = threading.Lock()

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._started < _YOUNG_SECONDS or now - self._last > _SETTLED_SECONDS - _TICK_SECONDS / 2:
            self._last = now
            self.sample()

    def sample(self, *, last: bool = False) -> None:
        recorder, peers = self._recorder, self._peers
        earlier: list[tuple[When, dict[str, float]]] = []
        readings: dict[str, float] = {}
        when = None if recorder.steps.awaits_training else (recorder.steps.step_of_a_reading(), clock.now())
        with self._lock:
            with recorder.warnings.guard("reading the GPUs"):
                job = peers.job if peers else None
                earlier = self._gpus.read(when, job, training=recorder.steps.begun or bool(job), last=last)
                readings = earlier.pop()[1] if earlier else {}
            with recorder.warnings.guard("sharing the GPUs' readings"):
                if peers and not peers.rank:
                    readings |= peers.collect()
                elif peers and readings:
                    peers.share(readings)
            if self._tree:
                with recorder.warnings.guard("reading CPU and memory use"):
                    readings |= self._tree.read(last=last)
            names = self._gpus.numbering.names()
        # Outside the lock: SIGTERM may finish the run, and so sample, in a thread that holds the recorder's.
        if not self._tree:
            return
        if names != self._named:
            self._named = names
            recorder.describe_hardware({"gpus": names})
        for then, values in earlier:
            if then is not None:
                recorder.write(values, then[0], Stepping.SAMPLED, then[1])
        recorder.sample(readings)
