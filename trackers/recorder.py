"""What every tracker writes through: it gives values their step, and puts them in the journal."""

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..db.limits import MAX_SERIES, MAX_STEP, check_name
from ..db.model import Batch, Ending, Stepping
from ..db.secrets import mask_text, secrets_of_process
from ..errors import LimitError
from .clock import now as _now
from .guard import Guard, Warnings
from .lifecycle import Lifecycle
from .resuming import Earlier, Rewind
from .steps import StepCounter
from .timing import StepTimer
from .values import PLAIN_TYPES, Pending, as_step, convert
from .writers import WorkerAddress, Writer

_are_plain = PLAIN_TYPES.issuperset


class Recorder:
    """Safe to use from any thread. With no writer nothing is stored, and all else works the same."""

    def __init__(
        self,
        run_id: str = "",
        writer: Writer | None = None,
        earlier: Earlier | None = None,
        *,
        auto_step: bool = True,
        warnings: Warnings | None = None,
    ) -> None:
        self.run_id = run_id
        self.watching = False
        self.begun = False  # whether this attempt has had its first step
        self.secrets: set[str] = set()  # the values that were masked in the config
        self._warnings = warnings or Warnings()
        self._steps = StepCounter(earlier.next_step if earlier else 0, automatic=auto_step)
        self._names: set[str] = set()
        self._latest_names: tuple[Any, ...] = (object(),)  # those of the last `log`
        self._meta: dict[str, dict[str, Any]] = {}
        self._build(writer or Writer(), earlier, StepTimer(partial(self.write, stepping=Stepping.SAMPLED)))

    def _build(self, writer: Writer, earlier: Earlier | None, timer: StepTimer) -> None:
        """Make all that belongs to one process."""
        self.enabled = writer.address is not None
        self._writer, self._lock = writer, writer.lock
        self._life = Lifecycle(writer, self._warnings, self._release_held)
        self._timer = timer
        self._step_hooks: list[Callable[[], object]] = []
        self._earlier, self._rewind = earlier, Rewind()
        self._early_sample: dict[str, float] = {}
        self._configured = False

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
            try:
                self._writer.points(names, step is not None, at, time or now, numbers)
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
        if not values or not self.enabled:
            return
        with self._lock:
            self._admit(values)
            if not self.begun and stepping != Stepping.SAMPLED:
                self._begin(step)
            self._writer.points(
                tuple(values), stepping, step, _now() if time is None else time, values.values()
            )

    def write_later(self, pending: Pending, step: int, stepping: Stepping = Stepping.AUTOMATIC) -> None:
        """Store values that are still on a device, once they arrive."""
        if self.enabled:
            self._life.ticker.later(pending, partial(self.write, step=step, stepping=stepping, time=_now()))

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
        if kind == "text":
            data = {**data, "text": self._mask(data["text"])}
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

    def configure(self, config: Mapping[str, Any], changed: Mapping[str, Any] | None = None) -> None:
        """Store the config. Where only the settings in `changed` are new, only those are written."""
        if changed is None or not self._configured:
            self._configured = True
            self._send({"type": "config", "config": config}, standing="config")
        else:
            for key, value in changed.items():
                self._send({"type": "setting", "key": key, "value": value}, standing=("config", key))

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
        self._life.on_flush(hook)

    def on_finish(self, hook: Callable[[], object]) -> None:
        self._life.on_finish(hook)

    def on_closed(self, hook: Callable[[], object]) -> None:
        self._life.on_closed(hook)

    def every(self, seconds: float, task: Callable[[], object]) -> None:
        self._life.ticker.every(seconds, task)

    def listen(self, listener: Callable[[Batch], object]) -> None:
        """Have `listener` called in the background with each new stretch of what was logged."""
        self._writer.listen(listener)

    # The end

    @property
    def finished(self) -> bool:
        return self._life.finished

    def flush(self, timeout: float | None = None) -> bool:
        return self._life.flush(timeout)

    def finish(self, ending: Ending, timeout: float | None = None) -> bool:
        return self._life.finish(replace(ending, error=ending.error and self._mask(ending.error)), timeout)

    def worker_address(self) -> WorkerAddress | None:
        return self._writer.address

    def become_worker(self, writer: Writer | None = None) -> None:
        """Go on in a child process, which has none of the threads and must not share the parent's file."""
        untimed = StepTimer(lambda values, step, time: None)  # timing is the parent's
        self._build(writer or self._writer.for_forked_child(), None, untimed)

    def _release_held(self) -> None:
        with self._lock:
            if self._rewind.step is not None and not self.begun:
                self._begin(self._steps.step)
            self._timer.flush(self._steps.step, _now())
            if self.finished:
                self._step_hooks = []
                early, self._early_sample = self._early_sample, {}
                self.write(early, self._steps.step, Stepping.SAMPLED)

    def _mask(self, text: str) -> str:
        return mask_text(text, self.secrets | secrets_of_process())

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
        with self._lock:
            self._writer.message(message, blob, standing=standing)
