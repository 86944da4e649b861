"""What every tracker writes through: it gives values their step, and puts them in the journal."""

import struct
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..db.limits import MAX_SERIES, MAX_STEP, check_name
from ..db.model import Batch, Ending, Stepping
from ..errors import LimitError
from . import open_runs
from .guard import Guard, Warnings
from .outlet import Outlet, WorkerAddress
from .resuming import Earlier, Rewind
from .steps import StepCounter
from .ticker import Ticker
from .timing import StepTimer
from .values import PLAIN_TYPES, Pending, as_step, convert

_DEVICE_WAIT = 10.0
_are_plain = PLAIN_TYPES.issuperset
_now = time.time


class Recorder:
    """Safe to use from any thread. With no outlet nothing is stored, and all else works the same."""

    def __init__(
        self,
        run_id: str = "",
        outlet: Outlet | None = None,
        earlier: Earlier | None = None,
        *,
        auto_step: bool = True,
    ) -> None:
        self.run_id = run_id
        self.enabled = outlet is not None
        self.finished = False
        self.watching = False
        self._outlet = outlet
        self._warnings = outlet.warnings if outlet else Warnings()
        self._lock = outlet.lock if outlet else threading.RLock()
        self._ticker = Ticker(self._warnings)
        self._steps = StepCounter(earlier.next_step if earlier else 0, automatic=auto_step)
        self._timer = StepTimer(partial(self.write, stepping=Stepping.SAMPLED))
        self._names: set[str] = set()
        self._latest_names: tuple[Any, ...] = (object(),)  # those of the last `log`
        self._meta: dict[str, dict[str, Any]] = {}
        self._flush_hooks: list[Callable[[], object]] = []
        self._finish_hooks: list[Callable[[], object]] = []
        self._closed_hooks: list[Callable[[], object]] = []
        self._step_hooks: list[Callable[[], object]] = []
        self._finishing = threading.RLock()
        self._ending: Ending | None = None
        self._result: bool | None = None
        self._earlier = earlier
        self.begun = False  # whether this attempt has had its first step
        self._rewind = Rewind()
        self._early_sample: dict[str, float] = {}

    # Steps

    @property
    def step(self) -> int:
        self.catch_up()
        return self._steps.step

    @step.setter
    def step(self, step: int) -> None:
        step = as_step(step)
        with self._lock:
            old = self.step
            self._steps.assign(step)
            if self.begun:
                self._timer.assigned(old, step, _now())
            else:
                self._rewind.assigned(step, self._timer.samples_seen)

    def claim(self, key: Hashable) -> int:
        """The step for something that counts as a name under the step rules, such as an optimizer's step."""
        with self._lock:
            before = self.step
            return self._stepped(before, self._steps.place((key,)), _now())

    def claim_all(self, keys: Sequence[Hashable]) -> list[int]:
        """`claim` for steps that were noticed late and together, so that they share their time."""
        with self._lock:
            before = self.step
            steps = [self._steps.place((key,)) for key in keys]
            if steps:
                self._stepped(before, steps[-1], _now())
            return steps

    def claim_backward(self) -> int:
        with self._lock:
            before = self.step
            if self._timer.pauses:
                return before  # an attack or a saliency map during validation is no iteration
            return self._stepped(before, self._steps.place_backward(), _now())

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
                    with self.guard("following the compiled steps"):
                        hook()
            finally:
                self._step_hooks[:0] = hooks

    def state(self) -> dict[str, int]:
        """`step` is the first that has no point yet. A counter that only the user moves is kept as well."""
        self.catch_up()
        state = {"step": self._steps.next_unused, "samples_seen": self._timer.samples_seen}
        return state if self._steps.automatic else state | {"counter": self._steps.step}

    def restore(self, step: int, counter: int, samples_seen: int | None) -> None:
        """Go on from a checkpoint. Unlike an assignment, this rewinds even after the first step."""
        with self._lock:
            self.step = counter
            self._rewind.loaded(step, has_samples=samples_seen is not None)
            if samples_seen is not None:
                self._timer.restore(samples_seen)
            if self.begun:
                self._send_rewind()

    # Values

    def log(self, values: Mapping[str, Any], step: int | None = None, time: float | None = None) -> None:
        """The user's `log`. This is the hottest path of the tracker: plain numbers take no detour."""
        if step is not None and not (type(step) is int and 0 <= step <= MAX_STEP):
            step = as_step(step)
        if type(values) is not dict or not _are_plain(map(type, numbers := values.values())):
            return self._log_any(values, step, time)
        names = self._latest_names
        if (given := tuple(values)) != names:
            if not (given and self._names.issuperset(given)):
                return self._log_any(values, step, time)
            # From here on the same tuple stands for these names, and is recognised by identity.
            names = self._latest_names = given
        steps = self._steps
        with self._lock:
            if self._step_hooks:
                self.catch_up()
            now, before = _now(), steps.step
            at = steps.place(names) if step is None else steps.place_at(names, step)
            if at > before and now < self._timer.due:
                self._timer.latest = (at, at + 1, now)
            else:
                self._stepped(before, at, now)
            if outlet := self._outlet:
                try:
                    outlet.points(names, step is not None, at, time or now, numbers)
                except struct.error:  # an integer past the range of a float, which `convert` names
                    steps.step = before
                    convert(values)
        return None

    def write(
        self,
        values: Mapping[str, float],
        step: int,
        stepping: Stepping = Stepping.AUTOMATIC,
        time: float | None = None,
    ) -> None:
        """Store floats at `step`, with no effect on the current step."""
        if not values or self._outlet is None:
            return
        with self._lock:
            self._admit(values)
            if not self.begun and stepping != Stepping.SAMPLED:
                self._begin(step)
            self._outlet.points(
                tuple(values), stepping, step, _now() if time is None else time, values.values()
            )

    def write_later(self, pending: Pending, step: int, stepping: Stepping = Stepping.AUTOMATIC) -> None:
        """Store values that are still on a device, once they arrive."""
        if self.enabled:
            self._ticker.later(pending, partial(self.write, step=step, stepping=stepping, time=_now()))

    def sample(self, values: Mapping[str, float]) -> None:
        """Store hardware readings at the step of this moment."""
        with self._lock:
            if self._earlier and not self.begun:
                self._early_sample.update(values)  # the step may yet be rewound
            else:
                self.write(values, self._steps.step, Stepping.SAMPLED)

    def record(
        self,
        kind: str,
        name: str,
        data: Mapping[str, Any],
        blob: bytes = b"",
        step: int | None = None,
        *,
        stepping: Stepping = Stepping.AUTOMATIC,
        time: float | None = None,
    ) -> None:
        """Store anything that is not one number, with no effect on the current step."""
        with self._lock:
            step = self.step if step is None else step
            if self._earlier and not self.begun:
                self._begin(step)
            where = {"step": step, "time": _now() if time is None else time, "stepping": int(stepping)}
            self._send({"type": "record", "kind": kind, "name": name, "data": data, **where}, blob)

    def log_record(
        self, kind: str, name: str, data: Mapping[str, Any], blob: bytes, step: int | None
    ) -> None:
        """A record that the user logs, whose name takes part in the step rules."""
        check_name(name, "A name")
        with self._lock:
            at = self.place([(kind, name)], step)
            self.record(kind, name, data, blob, at, stepping=Stepping(step is not None))

    def place(self, names: list[Any], step: int | None) -> int:
        """Apply the step rules to names that get a point together, and return their step."""
        step = None if step is None else as_step(step)
        with self._lock:
            before = self.step
            at = self._steps.place(names) if step is None else self._steps.place_at(names, step)
            self._stepped(before, at, _now())
            if step is not None:
                self._check_alignment(names, step)
            return at

    def has_logged(self, name: str) -> bool:
        return name in self._names

    def fact(self, name: str, value: Any) -> None:
        """Store a JSON value that describes the run. The latest one of a name wins."""
        self._send({"type": "fact", "name": name, "value": value}, standing=("fact", name))

    def define(self, name: str, **meta: Any) -> None:
        with self._lock:
            merged = self._meta[name] = {**self._meta.get(check_name(name, "A series name"), {}), **meta}
            self._send({"type": "define", "name": name, "meta": merged}, standing=("define", name))

    def meta(self, name: str) -> Mapping[str, Any]:
        """What this attempt and earlier ones have defined for a series."""
        return {**(self._earlier.meta.get(name, {}) if self._earlier else {}), **self._meta.get(name, {})}

    def configure(self, config: Mapping[str, Any]) -> None:
        self._send({"type": "config", "config": config}, standing="config")

    # Time

    def loaded(self, seconds: float | None, samples: int | None = None) -> None:
        """Count a batch, and the wait for it. Either may be unknown."""
        with self._lock:
            self.catch_up()
            self._timer.loaded(seconds, samples, _now())

    @property
    def is_paused(self) -> bool:
        return self._timer.pauses > 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block's time out of the step's."""
        began = _now()
        with self._lock:
            self.catch_up()
            self._timer.pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._timer.pauses -= 1
                if not self._timer.pauses:
                    self._timer.paused(began, _now())

    # Hooks and failures

    def guard(self, doing: str) -> Guard:
        return Guard(self._warnings, doing)

    def warn_once(self, key: str, message: str) -> None:
        self._warnings.once(key, message)

    def on_flush(self, hook: Callable[[], object]) -> None:
        """Have `hook` called in the caller's thread before each flush, and before the run finishes."""
        self._flush_hooks.append(hook)

    def on_finish(self, hook: Callable[[], object]) -> None:
        """Hooks run last in, first out, and may still write."""
        self._finish_hooks.append(hook)

    def every(self, seconds: float, task: Callable[[], object]) -> None:
        self._ticker.every(seconds, task)

    def listen(self, listener: Callable[[Batch], object]) -> None:
        """Have `listener` called in the background with each new stretch of what was logged."""
        if self._outlet:
            self._outlet.listen(listener)

    def on_closed(self, hook: Callable[[], object]) -> None:
        """Have `hook` called once the listeners have heard the whole attempt."""
        self._closed_hooks.append(hook)

    # The end

    def flush(self, timeout: float | None = None) -> bool:
        complete = self._gather(timeout)
        return (self._outlet is None or self._outlet.flush(timeout)) and complete

    def finish(self, ending: Ending, timeout: float | None = None) -> bool:
        with self._finishing:
            if self.finished:
                if self._result is None and self._outlet and self._ending:
                    # A signal's handler has interrupted this very method, and the process may not return.
                    self._ticker.stop()
                    return self._outlet.close(self._ending, timeout)
                return bool(self._result)
            complete = self._gather(timeout)
            self._ending, self.finished = self._ending or ending, True
            try:
                while self._finish_hooks:
                    with self.guard("detaching from the training"):
                        self._finish_hooks.pop()()
                self._flush_hooks, self._step_hooks = [], []
                self._ticker.stop()
                complete &= self._ticker.collect(_DEVICE_WAIT if complete else 0)
                self.write(self._early_sample, self._steps.step, Stepping.SAMPLED)
            finally:
                self._result = (self._outlet is None or self._outlet.close(ending, timeout)) and complete
                open_runs.remove(self)
        while self._closed_hooks:  # outside the lock, since a user's callback may call `finish` again
            with self.guard("closing a listener"):
                self._closed_hooks.pop()()
        return self._result

    def worker_address(self) -> WorkerAddress | None:
        return self._outlet.address if self._outlet else None

    def become_worker(self, outlet: Outlet | None = None) -> None:
        """Go on in a child process, which has none of the threads and must not share the parent's file."""
        self._outlet = outlet or (self._outlet and self._outlet.for_forked_child())
        self.enabled = self._outlet is not None
        self._lock = self._outlet.lock if self._outlet else threading.RLock()
        self._finishing = threading.RLock()
        self._ticker = Ticker(self._warnings)
        self._flush_hooks, self._finish_hooks, self._closed_hooks, self._step_hooks = [], [], [], []
        self._timer = StepTimer(lambda values, step, time: None)  # timing is the parent's
        self._earlier, self._rewind = None, Rewind()
        self._early_sample = {}

    def _gather(self, timeout: float | None) -> bool:
        """Bring everything that trackers still hold into the journal."""
        for hook in list(self._flush_hooks):
            with self.guard("collecting the latest values"):
                hook()
        complete = self._ticker.collect(_DEVICE_WAIT if timeout is None else timeout)
        with self._lock:
            if self._rewind.step is not None and not self.begun:
                self._begin(self._steps.step)
            self._timer.flush(self._steps.step, _now())
        return complete

    def _log_any(self, values: Mapping[str, Any], step: int | None, time: float | None) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(
                f'log() takes a mapping, as in {{"train/loss": loss}}, but got {type(values).__name__}.'
            )
        converted = convert(values)
        if not converted.names:
            return
        stepping = Stepping(step is not None)
        with self._lock:
            self._admit(converted.names)
            at = self.place(converted.names, step)
            self.write(converted.numbers, at, stepping, time)
        for pending in converted.pending:
            self.write_later(pending, at, stepping)

    def _admit(self, names: Any) -> None:
        if not self._names.issuperset(names):
            new = [check_name(name, "A series name") for name in names if name not in self._names]
            if len(self._names) + len(new) > MAX_SERIES:
                raise LimitError(
                    f"A run may have {MAX_SERIES:,} series, and {new[-1]!r} is one too many. "
                    "Is a step or a counter part of the name?"
                )
            self._names.update(new)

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
        self._timer.begin(max(step, self._steps.step), _now())

    def _send_rewind(self) -> None:
        if (step := self._rewind.settle()) is not None and self._earlier:
            self._send({"type": "rewind", "step": step}, standing="rewind")

    def _check_alignment(self, names: list[Any], step: int) -> None:
        if self._earlier and self._rewind.step is None and self.watching:
            last_steps = self._earlier.last_steps
            if name := next((name for name in names if last_steps.get(name, step - 1) >= step), None):
                self.warn_once(
                    "alignment",
                    f"{name!r} goes on from step {step}, but the watched model's series go on from "
                    f"step {self._earlier.next_step}, where the last attempt ended. To keep them aligned, "
                    "assign run.step (or call run.load_state_dict) after restoring the checkpoint.",
                )

    def _send(self, message: Mapping[str, Any], blob: bytes = b"", standing: Hashable = None) -> None:
        if self._outlet:
            with self._lock:
                self._outlet.message(message, blob, standing=standing)
