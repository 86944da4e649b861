"""Keeps a run on the step of a trainer that counts its own, and places what the trainer logs."""

import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from ...core.names import STEP_TIME
from ...db.model import Stepping
from ..live.batch_examples import examples_of
from ..recording.steps.evaluations import STEP_SERIES, place_checkpoint
from ..run.loader_indices import listen_to_every_loader, unread_indices
from ..run.run import Run, tracking_of
from ..torch.framework import TorchFramework
from ..torch.model_tree import ModelTree, weights_version
from ..torch.watcher import Watcher
from .names import SeriesNames

_OFFSET_SERIES = STEP_TIME  # this series' meta keeps the offset for a later attempt


@dataclass
class _Progress:
    """What all the trainers that log to one run share."""

    names: SeriesNames
    offset: int = 0  # added to the trainer's step to give the run's
    last_step: int | None = None  # the run's step at the latest training batch of this attempt
    steps_of_weights: dict[int | None, int] = field(default_factory=dict)  # by `weights_version`
    evaluated: set[str] = field(default_factory=set)  # series with a result for `last_step`
    settings: set[str] = field(default_factory=set)  # config keys that a trainer, not the user, has set


_progress: weakref.WeakKeyDictionary[Run, _Progress] = weakref.WeakKeyDictionary()


class TrainerTracker:
    """The calls go `begin`, then `batch` and `idle` or `pause` for each step, then `end`.

    Each adapter has its own, and only translates its trainer's events into these calls. Every `step` given
    here is the trainer's, not the run's.
    """

    def __init__(self, run: Run, every: int) -> None:
        tracking = self._tracking = tracking_of(run)
        tracking.reporters.get(None, every)  # a bad `every` fails here, not in the middle of training
        self.run = run
        self.recorder = tracking.recorder
        self._watchers: list[Watcher] = []
        self.training = False  # true from `begin` to `end`
        self._every = every
        self._progress = _progress.setdefault(run, _Progress(SeriesNames(self.recorder)))
        self._silent = False
        self._step = 0
        self._idle_since: float | None = None
        self._pause: ExitStack | None = None
        self._listening = ExitStack()
        self._loader: Callable[[], Any] = lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainerTracker, (self.run, self._every)  # hooks stay with the process that attached them

    def set_rank(self, rank: int) -> None:
        """Ranks that a trainer spawns or forks each inherit a run that stores. Only the first may use it."""
        self._silent = rank != 0 and self.recorder.enabled

    def name(self, tag: str, spelled: str | None = None) -> str:
        """The series for a name that the trainer logs. `spelled` is that name with its scope added."""
        return self._progress.names.of(tag, spelled, watching=True)

    def is_measured(self, series: str) -> bool:
        """Whether watching the model records this series, so that the trainer's own is not needed."""
        if series == "grad_norm/unclipped":
            return any(watcher.gives_norms() for watcher in self._watchers)
        return series == "optim/lr" and bool(self._watchers)

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Add the trainer's settings to the config, except where the user has set the same key."""
        config, own = self.run.config, self._progress.settings
        before = set(config)
        if not self._silent:
            config.update({key: value for key, value in settings.items() if key in own or key not in before})
        own |= config.keys() - before

    def begin(self, step: int, model: Any, optimizers: Any, *, restored: bool) -> None:
        """Training starts at `step`, and the model is watched. In a resumed run, that rewinds the run."""
        progress, recorder = self._progress, self.recorder
        progress.offset = self._offset(step, restored)
        if progress.offset != recorder.meta(_OFFSET_SERIES).get("trainer_offset", 0) and not self._silent:
            recorder.define(_OFFSET_SERIES, trainer_offset=progress.offset)
        self._step = step + progress.offset
        if progress.last_step is None:
            recorder.steps.restore(self._step, self._step, None)
        else:
            recorder.steps.step = self._step
        self.training, self._watchers = True, []
        if self._silent:
            return
        with recorder.warnings.guard("watching the model"):
            reporter = self._tracking.reporters.get(None, self._every)
            self._watchers = self._tracking.framework(TorchFramework).watch(reporter, model, optimizers)
        for watcher in self._watchers:
            watcher.clock = lambda: self._step
        self.idle()

    def end(self) -> None:
        """Training is over. Should the user go on with the optimizer, the run's own step rules apply."""
        self.training, self._loader = False, lambda: None
        self._listening.close()
        for watcher in self._watchers:
            watcher.clock = None
            watcher.flush()  # a spawned rank never finishes the run
        self.idle()

    def batch(self, step: int, samples: int | None) -> None:
        """A batch has arrived. The time since `idle` was the wait for it."""
        recorder, progress = self.recorder, self._progress
        self._resume()
        if self._idle_since is not None:
            recorder.steps.loaded(time.perf_counter() - self._idle_since)
        self._idle_since = None
        self._step = progress.last_step = step + progress.offset
        progress.evaluated.clear()
        if recorder.steps.step != self._step:
            recorder.steps.step = self._step
        recorder.steps.loaded(None, samples)

    def listen_to_loaders(self, training: Callable[[], Any]) -> None:
        """Call this before the trainer starts its loaders. `training` gives the one that it trains on."""
        self._loader = training
        self._listening.close()
        if self.recorder.enabled and not self._silent:
            self._listening.callback(listen_to_every_loader())
            self.recorder.life.on_finish(self._listening.close)

    def took_batches(self, count: int) -> None:
        """After `batch`: the step has taken the training loader's next `count` batches."""
        unread = unread_indices(self._loader())
        for _ in range(min(count, len(unread))):
            examples_of(self.recorder).took_at(self._step, unread.popleft())

    def idle(self) -> None:
        """From here to the next batch, the loop only waits for input."""
        self._resume()
        self.recorder.steps.load_begins()
        self._idle_since = time.perf_counter()

    def pause(self) -> None:
        """What follows, such as validation or a checkpoint, is no part of a training step."""
        self._idle_since = None
        if self._pause is None:
            self._pause = ExitStack()
            self._pause.enter_context(self.recorder.steps.paused())

    def write(self, values: Mapping[str, Any], step: int, own_counter: bool = False) -> None:
        """Store the numbers among `values`. With `own_counter`, `step` counts something else."""
        if own_counter:
            self._write(values, step, Stepping.EXPLICIT)
        else:
            self._progress.evaluated.update(values)
            self._write(values, step + self._progress.offset, Stepping.AUTOMATIC)

    def remember_weights(self, model: Any, step: int) -> None:
        """The model's weights are, at this moment, those of `step`."""
        with self.recorder.warnings.guard("noting which weights the model has"):
            self._progress.steps_of_weights = {}
            if (version := weights_version(ModelTree(model))) is not None:
                self._progress.steps_of_weights[version] = step + self._progress.offset

    def write_evaluation(self, values: Mapping[str, Any], model: Any, step: int | None = None) -> None:
        """Store an evaluation made outside training. `step` is that of the checkpoint, if it is known."""
        progress, recorder = self._progress, self.recorder
        values = {name: value for name, value in values.items() if _is_number(value)}
        earlier = recorder.steps.evaluations.earlier_steps
        if progress.last_step is None and not (earlier or recorder.watching):
            # The run has no training to place this after.
            return self._write(values, step or recorder.steps.step, Stepping.AUTOMATIC)
        if step is None:
            step = progress.steps_of_weights.get(weights_version(ModelTree(model)))
        elif progress.last_step is None:
            step += recorder.meta(_OFFSET_SERIES).get("trainer_offset", 0)
        else:
            step += progress.offset
        repeated = any(name.startswith("val/") for name in progress.evaluated & values.keys())
        if step is not None and step == progress.last_step and not repeated:
            progress.evaluated.update(values)
            return self._write(values, step, Stepping.AUTOMATIC)
        latest = (
            max(recorder.steps.state()["step"] - 1, 0) if progress.last_step is None else progress.last_step
        )
        existing = {name for name in values if name in earlier or recorder.has_logged(name)}
        placed = place_checkpoint(values, latest if step is None else step, existing, earlier)
        for name, moved in placed.names.items():
            if moved != name and name not in existing and (tag := recorder.meta(name).get("tag")):
                recorder.define(moved, tag=tag)
        renamed = {placed.names[name]: value for name, value in values.items()}
        if values and step is not None and placed.step != step:
            renamed[STEP_SERIES] = step
        return self._write(renamed, placed.step, Stepping.EXPLICIT)

    def _offset(self, step: int, restored: bool) -> int:
        """A trainer whose steps the run has passed already, as a second one has, goes on after them."""
        progress, recorder = self._progress, self.recorder
        if progress.last_step is not None:
            goes_on = restored and step + progress.offset > progress.last_step
            return progress.offset if goes_on else max(progress.last_step + 1 - step, 0)
        if not recorder.steps.evaluations.earlier_steps:
            return (
                recorder.steps.state()["step"] - step
                if recorder.steps.begun and recorder.steps.step > step
                else 0
            )
        offset = int(recorder.meta(_OFFSET_SERIES).get("trainer_offset", 0))
        return offset if restored and step + offset <= recorder.steps.state()["step"] else 0

    def _write(self, values: Mapping[str, Any], step: int, stepping: Stepping) -> None:
        if self._silent:
            return
        with self.recorder.warnings.guard("storing the trainer's metrics"):
            numbers = {name: value for name, value in values.items() if _is_number(value)}
            self.recorder.write_numbers(numbers, step, stepping)

    def _resume(self) -> None:
        if self._pause is not None:
            self._pause.close()
        self._pause = None


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "shape", None) in ((), (1,))
