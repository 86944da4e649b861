"""Decide when the hardware is read, and what the readings are called."""

import threading
import time
from typing import TYPE_CHECKING

from ..distributed.job import from_process_group
from ..distributed.peers import Peers
from .allocators import framework_memory
from .gpu import Gpu, load_nvml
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
    sampler = _Sampler(recorder, peers)
    if peers and peers.rank and from_process_group():
        sampler.sample()  # rank 0 may finish a short run before this rank's first tick
    recorder.life.every(_TICK_SECONDS, sampler.tick)
    recorder.life.on_finish(lambda: sampler.sample(last=True))


class _Sampler:
    def __init__(self, recorder: "Recorder", peers: Peers | None) -> None:
        self._recorder, self._peers = recorder, peers
        self._tree = ProcessTree() if recorder.enabled else None
        self._started = self._last = time.monotonic()
        self._lock = threading.Lock()

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._started < _YOUNG_SECONDS or now - self._last > _SETTLED_SECONDS - _TICK_SECONDS / 2:
            self._last = now
            self.sample()

    def sample(self, *, last: bool = False) -> None:
        readings: dict[str, float] = {}
        with self._lock:
            with self._recorder.warnings.guard("reading the GPUs"):
                readings |= self._read_gpus()
                if self._peers and self._peers.rank:
                    if readings:
                        self._peers.share(readings)
                elif self._peers:
                    readings |= self._peers.collect()
            if self._tree:
                with self._recorder.warnings.guard("reading CPU and memory use"):
                    readings |= self._tree.read(last=last)
        # Outside the lock: SIGTERM may finish the run, and so sample, in a thread that holds the recorder's.
        if self._tree:
            self._recorder.sample(readings)

    def _read_gpus(self) -> dict[str, float]:
        nvml, own = load_nvml(), framework_memory()
        gpus = nvml.visible() if nvml else {}
        job = self._peers.job if self._peers else None
        if job:
            gpus = _used_by_rank(gpus, set(own), job.local_rank)
        found = {index: nvml.read(gpu) for index, gpu in gpus.items()} if nvml else {}
        section = f"gpu/rank{job.rank}" if job else "gpu"
        return {
            f"{section}/{index}/{field}": value
            for source in (found, own)
            for index, reading in source.items()
            for field, value in reading.items()
        }


def _used_by_rank(gpus: dict[int, Gpu], holding: set[int], local_rank: int | None) -> dict[int, Gpu]:
    """Each rank usually sees all the GPUs of its machine, and should not report its neighbours'."""
    used = holding if holding or local_rank is None else {local_rank}
    return {index: gpu for index, gpu in gpus.items() if index in used} or gpus
