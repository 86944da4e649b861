"""What the trainer adapters share: a run that follows a framework's own step."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import ExitStack
from numbers import Real
from typing import TYPE_CHECKING, Any

from ...db.model import Stepping
from ..run import Run

if TYPE_CHECKING:
    from ..torch.watcher import Watcher


class Follower:
    """Keeps the run on the framework's step, and takes the gap before a batch as the wait for it."""

    def __init__(self, run: Run, every: int) -> None:
        if not isinstance(run, Run):
            raise TypeError(f"`run` must be what gradwatch.start() returned, but got {type(run).__name__}.")
        run._watches.reporter(None, every)  # a bad `every` fails here, not in the middle of training
        self.run = run
        self.watchers: list[Watcher] = []
        self._every = every
        self._silent = False
        self._step = 0
        self._idle_since: float | None = None
        self._pause: ExitStack | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Follower, (self.run, self._every)  # hooks stay with the process that attached them

    def set_rank(self, rank: int) -> None:
        """Ranks that a trainer spawns or forks each inherit a run that stores. Only the first may use it."""
        self._silent = rank != 0 and self.run._recorder.enabled

    def begin(self, step: int, model: Any, optimizers: Any) -> None:
        """Training starts at `step`. In a resumed run, that rewinds it."""
        self.run.step = self._step = step
        self.watchers = []
        if self._silent:
            return
        with self.run._recorder.guard("watching the model"):
            watches = self.run._watches
            self.watchers = watches.torch.watch(watches.reporter(None, self._every), model, optimizers)
        for watcher in self.watchers:
            watcher.clock = lambda: self._step
        self.idle()

    def end(self) -> None:
        """Training is over. Should the user go on with the optimizer, the run's own step rules apply."""
        for watcher in self.watchers:
            watcher.clock, watcher.never_clipped = None, False
            watcher.flush()  # a spawned rank never finishes the run
        self.idle()

    def batch(self, step: int, samples: int | None) -> None:
        """A batch has arrived for `step`."""
        recorder = self.run._recorder
        self._resume()
        if self._idle_since is not None:
            recorder.loaded(time.perf_counter() - self._idle_since)
        self._idle_since, self._step = None, step
        if recorder.step != step:
            recorder.step = step
        recorder.loaded(None, samples)

    def idle(self) -> None:
        """From here to the next batch, the loop only waits for input."""
        self._resume()
        self._idle_since = time.perf_counter()

    def pause(self) -> None:
        """What follows is no part of a training step: validation, or a checkpoint."""
        self._idle_since = None
        if self._pause is None:
            self._pause = ExitStack()
            self._pause.enter_context(self.run._recorder.paused())

    def write(self, values: Mapping[str, Any], step: int, own_counter: bool = False) -> None:
        """Store the numbers among `values`. With `own_counter`, `step` is not the training step."""
        recorder = self.run._recorder
        with recorder.guard("storing the trainer's metrics"):
            numbers = {name: float(value) for name, value in values.items() if _is_number(value)}
            if not self._silent:
                recorder.write(numbers, step, Stepping.EXPLICIT if own_counter else Stepping.AUTOMATIC)

    def _resume(self) -> None:
        if self._pause is not None:
            self._pause.close()
        self._pause = None


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "shape", None) in ((), (1,))
