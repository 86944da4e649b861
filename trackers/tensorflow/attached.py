"""Keeps a run's traced functions from one `fit` to the next, so that calling it in a loop traces once."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..gradients.reporter import Reporters
from ..recording.recorder import Recorder
from .collector import Collector
from .evaluation import Evaluation
from .training import Training

Follower = TypeVar("Follower", Training, Evaluation)

_KEPT = 8  # each holds its model, and one run may train many in turn


class Attached:
    def __init__(self, collector: Collector) -> None:
        self._recorder = collector.recorder
        self._kept: dict[Any, tuple[Any, Callable[[], None]]] = {}  # each with its last callback's detach
        self._recorder.life.on_finish(self._close)

    def training(
        self, reporters: Reporters, model: Any, name: str | None, every: int, detach: Callable[[], None]
    ) -> Training:
        return self._get((id(model), name, every), lambda: Training(reporters, model, name, every), detach)

    def evaluation(self, model: Any, detach: Callable[[], None]) -> Evaluation:
        return self._get(id(model), lambda: Evaluation(self._recorder, model), detach)

    def is_checkpoint(self, model: Any) -> bool:
        """Whether `model` has other weights than the run's latest `fit` ended with."""
        trainings = [kept for kept, _ in self._kept.values() if isinstance(kept, Training)]
        return bool(trainings) and trainings[-1].has_other_weights(model)

    def _get(self, key: Any, make: Callable[[], Follower], detach: Callable[[], None]) -> Follower:
        kept, last_detach = self._kept.pop(key, (None, detach))
        if kept is not None and last_detach != detach and kept.function.is_installed:
            last_detach()  # that callback's `fit` was interrupted
        follower: Follower = kept if kept is not None and kept.function.is_current else make()
        self._kept[key] = follower, detach
        if len(self._kept) > _KEPT:
            self._kept.pop(next(iter(self._kept)))[0].function.uninstall()
        return follower

    def _close(self) -> None:
        while self._kept:
            follower, detach = self._kept.popitem()[1]
            detach()
            follower.function.uninstall()


def attached(recorder: Recorder) -> Attached:
    return Collector.of(recorder).part(Attached)
