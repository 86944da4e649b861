"""What every tracker writes through: it gives values their step, and puts them in the journal."""

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ...core.errors import LimitError
from ...core.evidence import Evidence
from ...core.limits import MAX_SERIES, MAX_STEP, check_name
from ...core.secrets import mask_text, secrets_of_process
from ...db.model import Batch, Ending, Stepping
from .clock import now as _now
from .guard import Guard, Warnings
from .lifecycle import Lifecycle
from .steps.counter import BACKWARD, StepCounter
from .steps.evaluations import Evaluations
from .steps.resuming import Earlier, Rewind
from .steps.timing import StepTimer
from .steps.update_steps import LONGEST_WAIT, UpdateStep, UpdateSteps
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
        self._logged_names: set[str] = set()  # those of `_names` that the user has logged
        self._latest_names: tuple[Any, ...] = (object(),)  # those of the last `log`
        self._meta: dict[str, dict[str, Any]] = {}
        self._build(writer or Writer(), earlier, StepTimer(self._write_timing))

    def _build(self, writer: Writer, earlier: Earlier | None, timer: StepTimer) -> None:
        """Make all that belongs to one process."""
        self.enabled = writer.address is not None
        self._writer, self._lock = writer, writer.lock
        self._life = Lifecycle(writer, self._warnings, self._release_held)
        self._timer = timer
        self._step_hooks: list[Callable[[], object]] = []
        self._earlier, self._rewind = earlier, Rewind()
        self.evaluations = Evaluations(earlier)
        self._updates: UpdateSteps | None = None
        self._early_sample: dict[str, float] = {}
        self._configured = False
        self.job_samples: Callable[[int, int | None], int] = lambda samples, shards: samples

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
            if self._updates:
                self._updates.assigned(step)
            if self.begun:
                self._timer.assigned(old, step, _now())
            else:
                self._rewind.assigned(step, self._timer.samples_seen)

    def follow_updates(self) -> UpdateSteps:
        """From now on, an optimizer's steps go where the loop's `step=` puts their iteration."""
        with self._lock:
            if self._updates is None:
                self._updates = UpdateSteps(self._steps.step, counts_updates=self._steps.automatic)
                if self._rewind.step is not None:
                    self._updates.assigned(self._steps.step)
                if self.enabled:
                    self.every(1.0, self._release_late_updates)
            return self._updates

    def claim(self, key: Hashable) -> int:
        """The step for something that counts as a name under the step rules, such as an optimizer's step.

        Pass on the very object to `write` and `record`, since the step may yet change.
        """
        return self.claim_all((key,))[0]

    def claim_all(self, keys: Sequence[Hashable]) -> list[int]:
        """`claim` for steps that were noticed late and together, so that they share their time."""
        with self._lock:
            before, now = self.step, _now()
            steps = [self._claimed(key, self._steps.place((key,)), now) for key in keys]
            if steps:
                self._trained(before, steps[-1], now)
            return steps

    def claim_backward(self) -> None:
        with self._lock:
            before, now = self.step, _now()
            if not self._timer.pauses:  # an attack or a saliency map during validation is no iteration
                self._trained(before, self._claimed(BACKWARD, self._steps.place_backward(), now), now)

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
            if not (given and self._logged_names.issuperset(given)) or self._is_evaluating():
                return self._log_any(values, step, time)
            # From here on the same tuple stands for these names, and is recognised by identity.
            names = self._latest_names = given
        steps = self._steps
        with self._lock:
            if self._step_hooks:
                self.catch_up()
            now, before = _now(), steps.step
            if self._updates:
                before = self._tell_updates(names, step, now)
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
            return None
        with self._lock:
            time = _now() if time is None else time
            if isinstance(step, UpdateStep):
                return step.then(partial(self.write, values, stepping=stepping, time=time))
            if stepping != Stepping.SAMPLED and (self.evaluations.scopes or not self.begun):
                if self.begun or (self._earlier and self.evaluations.precedes_training(values, step)):
                    again = partial(self.write, step=step, stepping=stepping, time=time)
                    values, step, moved = self.evaluations.place(values, step, again, resumed=not self.begun)
                    stepping = Stepping.EXPLICIT if moved else stepping
                else:
                    self._begin(step)
            self._admit(values)
            self._writer.points(tuple(values), stepping, step, time, values.values())
        return None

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
                updates = self._updates
                step = updates.origin if updates and not updates.count_holds else self._steps.step
                self.write(values, step, Stepping.SAMPLED)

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
            time = _now() if time is None else time
            again = partial(self.record, kind, name, data, blob, stepping=stepping, time=time)
            if isinstance(step, UpdateStep):
                return step.then(again)
            if self._is_evaluating():
                moved = self.evaluations.place_record(kind, name, step, again, resumed=not self.begun)
                name, stepping = moved, stepping if moved == name else Stepping.EXPLICIT
            where = {"step": step, "time": time, "stepping": int(stepping)}
            return self._send({"type": "record", "kind": kind, "name": name, "data": data, **where}, blob)

    def observe(self, evidence: Evidence) -> None:
        self.record("evidence", evidence.name, evidence.as_data(), step=evidence.step)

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
            before, now = self.step, _now()
            evaluates = self._earlier and not self.begun and self.evaluations.precedes_training(names, step)
            if self._updates:
                before = self._tell_updates(names, step, now, may_go_back=not evaluates)
            at = self._steps.place(names) if step is None else self._steps.place_at(names, step)
            if not evaluates:
                self._stepped(before, at, now)
            return at

    def validating(self, scope: str) -> None:
        """A pass is about to be stored, which may be a checkpoint's."""
        with self._lock:
            if self.begun:
                self.evaluations.validating(scope)
                if self.evaluations.scopes:
                    self._latest_names = (object(),)

    def user_logs(self, name: str) -> bool:
        return name in self._logged_names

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

    def loaded(self, seconds: float | None, samples: int | None = None, shards: int | None = None) -> None:
        """Count a batch of this rank's, and the wait for it. Either may be unknown.

        `shards` is the number of parts into which the batch's loader splits its set, if that is known.
        """
        with self._lock:
            self.catch_up()
            if samples and not self._timer.pauses:
                samples = self.job_samples(samples, shards)
            self._timer.loaded(seconds, samples, _now())

    def correct_samples(self, difference: int) -> None:
        with self._lock:
            self._timer.samples_seen += difference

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
            if self._updates:
                self._updates.release()
            # Until a resumed run trains, a point at its step would supersede those after a checkpoint.
            untrained = self._earlier and not self.begun
            if not untrained:
                self._timer.flush(self._steps.step, _now())
            if self.finished:
                self._step_hooks = []
                early, self._early_sample = self._early_sample, {}
                past_earlier = max(self.evaluations.earlier_steps.values(), default=0) + 1
                self.write(early, past_earlier if untrained else self._steps.step, Stepping.SAMPLED)

    def _release_late_updates(self) -> None:
        with self._lock:
            if self._updates:
                self._updates.release(claimed_before=_now() - LONGEST_WAIT)

    def _mask(self, text: str) -> str:
        return mask_text(text, self.secrets | secrets_of_process())

    def _log_any(self, values: Mapping[str, Any], step: int | None, time: float | None) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(
                f'log() takes a mapping, as in {{"train/loss": loss}}, but got {type(values).__name__}.'
            )
        converted = convert(values)
        texts = [("text", check_name(name, "A name")) for name in converted.texts]
        if not (converted.names or texts):
            return
        stepping = Stepping(step is not None)
        with self._lock:
            self._admit(converted.names)
            self._logged_names.update(converted.names)
            at = self.place([*converted.names, *texts], step)
            self.write(converted.numbers, at, stepping, time)
            for name, text in converted.texts.items():
                self.record("text", name, {"text": text}, step=at, stepping=stepping, time=time)
        if texts:
            self.warn_once(
                "text in log",
                f"log() got text for {texts[0][1]!r}. Text is stored as log_text() stores it, and is on no "
                "chart. For a number, use float().",
            )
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

    def _is_evaluating(self) -> bool:
        """Whether what is logged now may be a checkpoint's."""
        return bool(self.evaluations.scopes) if self.begun else self._earlier is not None

    def _claimed(self, key: Hashable, counted: int, now: float) -> int:
        return self._updates.claim(key, counted, now) if self._updates else counted

    def _trained(self, before: int, step: int, now: float) -> None:
        if self.evaluations.scopes:
            self.evaluations.training()
        if not (self.begun and self._updates) or self._updates.count_holds:
            self._stepped(before, step, now)

    def _tell_updates(self, names: Any, step: int | None, now: float, *, may_go_back: bool = True) -> int:
        """Let waiting updates have the step of this call. Returns the step that the timer has reached."""
        updates, steps = self._updates, self._steps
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
            self.write(kept, at, Stepping.SAMPLED, time)

        step.then(write) if isinstance(step, UpdateStep) else write(step)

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
        self.evaluations.training()

    def _send_rewind(self) -> None:
        if (step := self._rewind.settle()) is not None and self._earlier:
            self._send({"type": "rewind", "step": step}, standing="rewind")

    def _send(self, message: Mapping[str, Any], blob: bytes = b"", standing: Hashable = None) -> None:
        with self._lock:
            self._writer.message(message, blob, standing=standing)
