"""Gives each value its step, by the rules of `docs/api.md`, and knows when an attempt has begun to train."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from ....core.limits import MAX_STEP
from ....db.model import Stepping
from .. import clock
from ..guard import Warnings
from ..values import as_step
from .counter import BACKWARD, StepCounter
from .evaluations import Evaluations
from .resuming import Earlier, Rewind
from .timing import StepTimer
from .update_steps import LONGEST_WAIT, UpdateStep, UpdateSteps


@dataclass(frozen=True)
class Output:
    """What `Steps` needs of its run: to store timings and a rewind, and to be called now and then."""

    write: Callable[[Mapping[str, float], int, Stepping, float], object]
    hold: Callable[[Mapping[str, float], UpdateStep, Stepping, float], object]
    rewind: Callable[[int], object]
    every: Callable[[float, Callable[[], object]], object]


class Observer(Protocol):
    """Is told what each step holds, with the lock held."""

    def placed(self, names: Collection[Hashable], step: int) -> None:
        """Values have been given their step. They may still be on a device."""

    def updated(self, step: int) -> None:
        """An optimizer has stepped."""

    def arrived(
        self, names: tuple[str, ...], values: Mapping[str, float], step: int, stepping: Stepping
    ) -> None:
        """Values are about to be stored."""


class Steps:
    """Safe to use from any thread: it shares `lock` with the writer."""

    def __init__(
        self,
        counter: StepCounter,
        earlier: Earlier | None,
        lock: "threading.RLock",
        warnings: Warnings,
        output: Output,
    ) -> None:
        self.begun = False  # whether this attempt has had its first step
        self.evaluations = Evaluations(earlier)
        self.job_samples: Callable[[int, int | None], int] = lambda samples, shards: samples
        self.ranks_per_batch = 1  # more under tensor parallelism
        self.observer: Observer | None = None
        self._counter = counter
        self._earlier = earlier
        self._lock = lock
        self._warnings = warnings
        self._output = output
        self._timer = StepTimer(self._write_timing)
        self.device = self._timer.device
        self._rewind = Rewind()
        self._updates: UpdateSteps | None = None
        self._step_hooks: list[Callable[[], object]] = []

    @property
    def step(self) -> int:
        self.catch_up()
        return self._counter.step

    @step.setter
    def step(self, step: int) -> None:
        step = as_step(step)
        with self._lock:
            old = self.step
            self._counter.assign(step)
            if self._updates:
                self._updates.assigned(step)
            if self.begun:
                self._timer.assigned(old, step, clock.now())
            else:
                self._rewind.assigned(step, self._timer.samples_seen)

    def follow_updates(self) -> UpdateSteps:
        """From now on, an optimizer's steps go where the loop's `step=` puts their iteration."""
        with self._lock:
            if self._updates is None:
                self._updates = UpdateSteps(self._counter.step, counts_updates=self._counter.automatic)
                if self._rewind.step is not None:
                    self._updates.assigned(self._counter.step)
                self._output.every(1.0, self._release_late_updates)
            return self._updates

    def claim(self, key: Hashable) -> int:
        """The step for something that counts as a name under the step rules, such as an optimizer's step.

        Pass on the very object to `write` and `record`, since the step may yet change.
        """
        return self.claim_all((key,))[0]

    def claim_all(self, keys: Sequence[Hashable]) -> list[int]:
        """`claim` for steps that were noticed late and together, so that they share their time."""
        with self._lock:
            before, now = self.step, clock.now()
            steps = [self._claimed(key, self._counter.place((key,)), now) for key in keys]
            if steps:
                self._trained(before, steps[-1], now)
                if self.observer and len(steps) == 1:
                    self.observer.updated(steps[0])
            return steps

    def claim_backward(self) -> None:
        with self._lock:
            before, now = self.step, clock.now()
            if not self._timer.pauses:  # an attack or a saliency map during validation is no iteration
                self._trained(before, self._claimed(BACKWARD, self._counter.place_backward(), now), now)

    def before_steps(self, hook: Callable[[], object]) -> None:
        """Have `hook` called before a step rule is applied, to claim steps that a compiled graph took."""
        self._step_hooks.append(hook)

    def catch_up(self) -> None:
        if not self._step_hooks:
            return
        with self._lock:
            hooks, self._step_hooks = self._step_hooks, []  # they claim steps themselves
            try:
                for hook in hooks:
                    with self._warnings.guard("following the compiled steps"):
                        hook()
            finally:
                self._step_hooks[:0] = hooks

    def state(self) -> dict[str, int]:
        """`step` is the first that has no point yet. A counter that only the user moves is kept as well."""
        self.catch_up()
        state = {"step": self._counter.next_unused, "samples_seen": self._timer.samples_seen}
        return state if self._counter.automatic else state | {"counter": self._counter.step}

    def restore(self, step: int, counter: int, samples_seen: int | None) -> None:
        """Go on from a checkpoint. Unlike an assignment, this rewinds even after the first step."""
        with self._lock:
            self.step = counter
            self._rewind.loaded(step, has_samples=samples_seen is not None)
            if samples_seen is not None:
                self._timer.restore(samples_seen)
            if self.begun:
                self._send_rewind()

    def place(self, names: Collection[Hashable], step: int | None, now: float | None = None) -> int:
        """Apply the step rules to names that get a point together, and return their step."""
        if step is not None and not (type(step) is int and 0 <= step <= MAX_STEP):
            step = as_step(step)
        with self._lock:
            if self._step_hooks:
                self.catch_up()
            before, now = self._counter.step, now or clock.now()
            evaluates = not self.begun and self._earlier and self.evaluations.precedes_training(names, step)
            if self._updates:
                before = self._tell_updates(names, step, now, may_go_back=not evaluates)
            at = self._counter.place(names) if step is None else self._counter.place_at(names, step)
            if self.begun and at > before:
                self._timer.advanced(at, now)
            elif not (self.begun or evaluates):
                self._begin(at)
            if self.observer:
                self.observer.placed(names, at)
            return at

    @property
    def awaits_training(self) -> bool:
        """Whether this is a resumed run that has not trained yet, whose step may still be rewound."""
        return self._earlier is not None and not self.begun

    def may_be_from_a_checkpoint(self, values: Collection[str], step: int) -> bool:
        """Whether values that are about to be stored may be results of a checkpoint. Else training is on."""
        if self.begun:
            return bool(self.evaluations.scopes)
        if self._earlier and self.evaluations.precedes_training(values, step):
            return True
        self._begin(step)
        return False

    def validating(self, scope: str) -> None:
        """A pass is about to be stored, which may be a checkpoint's."""
        with self._lock:
            if self.begun:
                self.evaluations.validating(scope)

    def step_of_a_reading(self) -> int:
        """Where a hardware reading of this moment goes."""
        if self.awaits_training:  # a point at its own step would supersede those after a checkpoint
            return max(self.evaluations.earlier_steps.values(), default=0) + 1
        return (
            self._updates.reached if self._updates and not self._updates.count_holds else self._counter.step
        )

    def release_held(self, *, for_good: bool) -> None:
        """Write the values that wait for their step, and the timings that were held back."""
        with self._lock:
            if self._updates:
                self._updates.release()
            if not self.awaits_training:
                self._timer.flush(self._counter.step, clock.now())
            if for_good:
                self._step_hooks = []

    def load_begins(self) -> None:
        """Call this before the wait that `loaded` will report. Time in which a device works on is no wait."""
        if self.device.is_ahead:
            with self._lock:
                self._timer.load_begins(clock.now())

    def loaded(self, seconds: float | None, samples: int | None = None, shards: int | None = None) -> None:
        """Count a batch of this rank's, and the wait for it. Either may be unknown.

        `shards` is the number of parts into which the batch's loader splits its set, if that is known.
        """
        with self._lock:
            self.catch_up()
            if samples and not self._timer.pauses:
                samples = self.job_samples(samples, shards)
            self._timer.loaded(seconds, samples, clock.now())

    def correct_samples(self, difference: int) -> None:
        with self._lock:
            self._timer.samples_seen += difference

    @property
    def is_paused(self) -> bool:
        return self._timer.pauses > 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block's time out of the step's."""
        with self._lock:
            began = self.device.moment(clock.now())
            self.catch_up()
            self._timer.pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._timer.pauses -= 1
                if not self._timer.pauses:
                    self._timer.paused(began, clock.now())

    def _release_late_updates(self) -> None:
        with self._lock:
            if self._updates:
                self._updates.release(claimed_before=clock.now() - LONGEST_WAIT)

    def _claimed(self, key: Hashable, counted: int, now: float) -> int:
        return self._updates.claim(key, counted, now) if self._updates else counted

    def _trained(self, before: int, step: int, now: float) -> None:
        if self.evaluations.scopes:
            self.evaluations.training()
        if not (self.begun and self._updates) or self._updates.count_holds:
            self._stepped(before, step, now)

    def _tell_updates(self, names: Any, step: int | None, now: float, *, may_go_back: bool = True) -> int:
        """Let waiting updates have the step of this call. Returns the step that the timer has reached."""
        updates, steps = self._updates, self._counter
        assert updates
        if step is None:
            updates.logged_without_step()
            return steps.step
        is_first, reached = not updates.has_given, steps.step if updates.count_holds else updates.origin
        # A series that ended far below the run's last step is counted in something else, such as epochs.
        ends = (self.evaluations.earlier_steps.get(name, -1) for name in names)
        may_go_back &= (
            is_first and self._earlier is not None and any(2 * end >= updates.origin for end in ends)
        )
        if not updates.logged(names, step, may_go_back=may_go_back):
            return steps.step
        if is_first and self.begun and step != steps.step:
            self._timer.renumbered(step, now)
            reached = step
        steps.step = step
        return reached

    def _write_timing(self, values: dict[str, float], step: int, *, time: float) -> None:
        def write(at: int) -> None:
            # Times for one update are not times for one step, if steps turn out to be tokens.
            kept = {name: values[name] for name in values if abs(at - step) <= 1 or "samples" in name}
            self._output.write(kept, at, Stepping.SAMPLED, time)

        if isinstance(step, UpdateStep):
            self._output.hold(values, step, Stepping.SAMPLED, time)
            step.then(write)
        else:
            write(step)

    def _stepped(self, before: int, step: int, now: float) -> int:
        if not self.begun:
            self._begin(step)
        elif step > before:
            self._timer.advanced(step, now)
        return step

    def _begin(self, step: int) -> None:
        self.begun = True
        self._send_rewind()
        if self._earlier and (samples := self._rewind.samples_before(self._earlier)) is not None:
            self._timer.restore(samples)
        self._timer.begin(max(step, self._counter.step), clock.now())
        self.evaluations.training()

    def _send_rewind(self) -> None:
        if (step := self._rewind.settle()) is not None and self._earlier:
            self._output.rewind(step)
