"""Times PyTorch's loaders, as `run.batches` does for the one that it is given.

Here nobody says which loader trains. A batch counts as a training batch once a backward pass follows it.
"""

import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from ...live.batch_examples import examples_of
from ...recording.steps.steps import Steps
from ...run.batches import count_samples, loader_shards, loader_sizes
from ...run.loader_indices import listening, unread_indices
from .script_run import ScriptRun


class _Reading:
    """What has been fetched from one iterator since the last backward pass."""

    def __init__(self, loader: Any) -> None:
        self.loader = weakref.ref(loader)
        self.sizes, self.shards = loader_sizes(loader), loader_shards(loader)
        self.unread, self.ids = unread_indices(loader), None
        self.has_ended = False
        self.batches = self.samples = 0
        self.wait = 0.0


class Loaders:
    def __init__(self, script: ScriptRun) -> None:
        self._script = script
        self._steps: Steps | None = None  # known from the first backward pass on
        self._training: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._readings: dict[_Reading, None] = {}  # the latest last
        self._pause: ExitStack | None = None

    def backward_follows(self, steps: Steps) -> None:
        self._steps = steps
        self.resume()
        readings, self._readings = list(self._readings), {}
        trained = []
        for reading in readings:
            if reading.batches > 1:  # the loop reads ahead or skips, so which batch it trains on is not known
                reading.unread, reading.ids = deque(), None
            is_latest = reading is readings[-1]
            if is_latest or not (reading.has_ended or reading.batches > 1):
                # Beside another loader, as in `zip`, its wait counts and its samples do not.
                steps.loaded(reading.wait or None, reading.samples if is_latest else None, reading.shards)
                trained.append(reading)
                if (loader := reading.loader()) is not None:
                    self._training[id(loader)] = loader
            reading.batches, reading.samples, reading.wait = 0, 0, 0.0
        if trained:
            examples_of(self._script.recorder()).took(trained[0].ids if len(trained) == 1 else None)

    def resume(self) -> None:
        if self._pause:
            self._pause.close()
            self._pause = None

    def fetch(self, reading: _Reading, iterator: Any, started_in: float) -> Any:
        if not (self._script.follows_loop and self._script.is_automatic):
            return next(iterator)
        trains = id(reading.loader()) in self._training and torch.is_grad_enabled()
        steps = self._steps if trains else None
        if steps:
            self.resume()
            steps.load_begins()
        elif reading.batches and self._steps and not self._pause:
            self._pause = ExitStack()  # a second batch with no backward pass: this is a validation
            self._pause.enter_context(self._steps.paused())
        began = time.perf_counter() - started_in
        try:
            batch = next(iterator)
        except StopIteration:
            self.end(reading)
            raise
        wait = time.perf_counter() - began
        if steps:
            steps.loaded(wait)
        reading.wait += 0 if steps else wait
        reading.batches += 1
        reading.ids = reading.unread.popleft() if reading.unread else None
        reading.samples += next(reading.sizes, None) or count_samples(batch) or 0
        self._readings = {each: None for each in self._readings if each is not reading and not each.has_ended}
        self._readings[reading] = None
        return batch

    def end(self, reading: _Reading) -> None:
        reading.has_ended = True
        if self._steps and id(reading.loader()) in self._training:
            examples_of(self._script.recorder()).ran_out()
        if reading.batches > 1 and self._pause:
            self._readings.pop(reading, None)
        self.resume()

    def iterate(self, start: Callable[[Any], Any], loader: Any) -> Any:
        began = time.perf_counter()
        with listening(loader):
            iterator = start(loader)
        with self._script.warnings.guard("timing a loader"):
            return _TimedIterator(self, _Reading(loader), iterator, time.perf_counter() - began)
        return iterator


class _TimedIterator:
    """Unlike a generator, it goes on after a batch that raises, as the loader's own iterator does."""

    def __init__(self, loaders: Loaders, reading: _Reading, iterator: Any, started_in: float) -> None:
        self.__wrapped__ = iterator
        self.__loaders, self.__reading, self.__started_in = loaders, reading, started_in

    def __iter__(self) -> "_TimedIterator":
        return self

    def __next__(self) -> Any:
        # Starting the workers is part of the first wait.
        started_in, self.__started_in = self.__started_in, 0.0
        return self.__loaders.fetch(self.__reading, self.__wrapped__, started_in)

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __del__(self) -> None:
        self.__reading.has_ended = True
