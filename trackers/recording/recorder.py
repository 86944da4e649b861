"""What every tracker writes through. A value is converted, given its step, and appended to the journal."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from ...core.errors import LimitError
from ...core.evidence import Evidence
from ...core.limits import MAX_SERIES, check_name
from ...core.secrets import mask_text, secrets_of_process
from ...db.journal.format import HELD
from ...db.model import Stepping
from . import clock
from .devices import cuda_graphs
from .devices.awaited import JaxValues, TensorFlowValues
from .guard import Warnings
from .lifecycle import Lifecycle
from .steps.counter import StepCounter
from .steps.resuming import Earlier
from .steps.steps import Output, Steps
from .steps.update_steps import UpdateStep
from .values import MOST_SERIES_OF_AN_ARRAY, Extras, Pending, convert
from .writers import Writer

_AUTOMATIC, _EXPLICIT, _SAMPLED = Stepping
RENAMED = "{}_builtin"  # a built-in metric's series, where a metric of the user's has its name


class Recorder:
    """Safe to use from any thread. With no writer nothing is stored, and all else works the same.

    `steps`, `writer` and `life` belong to one process, and are made anew in a forked child.
    """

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
        self.keeps_source = True  # whether the text of the user's lines may be stored
        self.on_evidence: Callable[[Evidence], None] = lambda _: None
        self.on_program_seen: Callable[[], None] = lambda: None  # the look at the first steps is over
        self.as_histogram: Callable[[Any], Mapping[str, Any]] | None = None  # for large arrays in `log`
        self.secrets: set[str] = set()  # the values that were masked in the config
        self.warnings = warnings or Warnings()
        self._counter = StepCounter(earlier.next_step if earlier else 0, automatic=auto_step)
        self._names: set[str] = set()
        self._logged_names: set[str] = set()  # those of `_names` that the user has logged
        self._built_in: set[str] = set()  # those that hold a built-in metric, until the user wants the name
        self._meta: dict[str, dict[str, Any]] = {}
        self._build(writer or Writer(), earlier, timed=True)

    @property
    def is_recording(self) -> bool:
        """Whether what is measured now would be stored with the attempt."""
        return self.enabled and not self.life.finished

    def become_worker(self, writer: Writer | None = None) -> None:
        """Go on in a child process, which has none of the threads and must not share the parent's file."""
        self._build(writer or self.writer.for_forked_child(), None, timed=False)

    def _build(self, writer: Writer, earlier: Earlier | None, *, timed: bool) -> None:
        self.enabled = writer.address is not None
        self.writer, self._lock = writer, writer.lock
        self.life = Lifecycle(writer, self.warnings, self._release_held)
        output = Output(
            write=self.write if timed else lambda *_: None,
            hold=self._hold if timed else lambda *_: None,
            rewind=lambda step: self._send({"type": "rewind", "step": step}, lasting="rewind"),
            every=self.life.every if self.enabled else lambda *_: None,
        )
        self.steps = Steps(self._counter, earlier, self._lock, self.warnings, output)
        self._earlier = earlier
        self._early_reading: dict[str, float] = {}
        self._configured = False

    def log(self, values: Mapping[str, Any], step: int | None = None, time: float | None = None) -> None:
        """The user's `log`."""
        numbers, extras = convert(values, self._logged_names)
        if extras is not None:
            with self.warnings.guard("reading values from the device"):
                self._start_reading(extras)
        names = tuple(numbers) if extras is None else extras.names
        if not names:
            return
        stepping = _AUTOMATIC if step is None else _EXPLICIT
        with self._lock:
            if extras is not None:
                self._admit(extras.series)
                self.leave_to_user(extras.series)
                self._logged_names.update(extras.series)
            now = clock.now()
            at = self.steps.place(names, step, now)
            self._append(numbers, at, stepping, time or now)
        if extras is not None:
            self._store_extras(extras, at, stepping, time)

    def write(
        self,
        values: Mapping[str, float],
        step: int,
        stepping: Stepping = _AUTOMATIC,
        time: float | None = None,
    ) -> None:
        """Store floats at `step`, with no effect on the current step."""
        time = clock.now() if time is None else time
        with self._lock:
            if isinstance(step, UpdateStep):
                self._hold(values, step, stepping, time)
                step.then(partial(self.write, values, stepping=stepping, time=time))
            elif self.enabled:
                self._admit(values)
                self._append(values, step, stepping, time)

    def write_numbers(self, values: Mapping[str, Any], step: int, stepping: Stepping) -> None:
        """`write` for numbers of any type that `log` takes, which may be on a device."""
        numbers, extras = convert(values, self._names)
        self.write(numbers, step, stepping)
        if extras is not None:
            self._start_reading(extras)
            self._store_extras(extras, step, stepping, None)

    def write_later(self, pending: Pending, step: int, stepping: Stepping = _AUTOMATIC) -> None:
        """Store values that are still on a device, once they arrive."""
        if self.enabled:
            self.life.ticker.later(
                pending, partial(self.write, step=step, stepping=stepping, time=clock.now())
            )

    def sample(self, values: Mapping[str, float]) -> None:
        """Store hardware readings at the step of this moment."""
        with self._lock:
            if self.steps.awaits_training:
                self._early_reading.update(values)
            else:
                self.write(values, self.steps.step_of_a_reading(), _SAMPLED)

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
            data = {**data, "text": self.mask(data["text"])}
        with self._lock:
            step = self.steps.step if step is None else step
            time = clock.now() if time is None else time
            again = partial(self.record, kind, name, data, blob, stepping=stepping, time=time)
            message = {"type": "record", "kind": kind, "data": data, "step": int(step), "time": time}
            if isinstance(step, UpdateStep):
                held = message | {"name": name, "stepping": stepping + HELD}
                self._until_settled(step, partial(self.writer.message, held, blob))
                return step.then(again)
            if self.steps.awaits_training or self.steps.evaluations.scopes:
                moved = self.steps.evaluations.place_record(
                    kind, name, step, again, resumed=not self.steps.begun
                )
                name, stepping = moved, stepping if moved == name else Stepping.EXPLICIT
            return self._send(message | {"name": name, "stepping": int(stepping)}, blob)

    def observe(self, evidence: Evidence) -> None:
        self.record("evidence", evidence.name, evidence.as_data(), step=evidence.step)
        self.on_evidence(evidence)

    def log_record(
        self, kind: str, name: str, data: Mapping[str, Any], blob: bytes, step: int | None
    ) -> None:
        """A record that the user logs, whose name takes part in the step rules."""
        check_name(name, "A name")
        with self._lock:
            at = self.steps.place([(kind, name)], step)
            self.record(kind, name, data, blob, at, stepping=Stepping(step is not None))

    def user_logs(self, name: str) -> bool:
        return name in self._logged_names

    def name_built_ins(self, names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
        """Give the new name of each built-in metric whose own is the user's, or is `taken`."""
        earlier, renamed = self._earlier.last_steps if self._earlier else {}, {}
        with self._lock:
            for name in names:
                other = RENAMED.format(name)
                if name in self._logged_names or name in taken or other in self._names or other in earlier:
                    renamed[name] = other
                elif name not in earlier and name not in self._names:
                    # Otherwise it may hold the user's points too.
                    self._built_in.add(name)
        return renamed

    def leave_to_user(self, names: Iterable[str]) -> None:
        """The user is about to give these series points, so a built-in metric's so far move out of them."""
        with self._lock:
            renamed = {name: RENAMED.format(name) for name in self._built_in.intersection(names)}
            if not renamed:
                return
            self._built_in -= renamed.keys()
            self._names.update(renamed.values())
            self._send({"type": "rename", "names": renamed})
            for old, new in renamed.items():
                self._counter.rename(old, new)
                if meta := self._meta.pop(old, None):
                    self.define(new, **meta)
                    self.define(old, **{key: meta[key] for key in meta if key != "error_bound"})

    def has_logged(self, name: str) -> bool:
        return name in self._names

    def fact(self, name: str, value: Any) -> None:
        """Store a JSON value that describes the run. The latest one of a name wins."""
        self._send({"type": "fact", "name": name, "value": value}, lasting=("fact", name))

    def describe_hardware(self, found: Mapping[str, Any]) -> None:
        """Correct the attempt's provenance with what has become known since it began."""
        self._send({"type": "hardware", "found": found}, lasting="hardware")

    def define(self, name: str, **meta: Any) -> None:
        with self._lock:
            merged = self._meta[name] = {**self._meta.get(check_name(name, "A series name"), {}), **meta}
            self._send({"type": "define", "name": name, "meta": merged}, lasting=("define", name))

    def meta(self, name: str) -> Mapping[str, Any]:
        """What this attempt and earlier ones have defined for a series."""
        return {**(self._earlier.meta.get(name, {}) if self._earlier else {}), **self._meta.get(name, {})}

    def configure(self, config: Mapping[str, Any], changed: Mapping[str, Any] | None = None) -> None:
        """Store the config. Where only the settings in `changed` are new, only those are written."""
        if changed is None or not self._configured:
            self._configured = True
            self._send({"type": "config", "config": config}, lasting="config")
        else:
            for key, value in changed.items():
                self._send({"type": "setting", "key": key, "value": value}, lasting=("config", key))

    def mask(self, text: str) -> str:
        return self.masking()(text)

    def masking(self) -> Callable[[str], str]:
        """`mask` for many texts. It looks for the process's secrets only once."""
        return partial(mask_text, known=self.secrets | secrets_of_process())

    def _append(self, values: Mapping[str, float], step: int, stepping: Stepping, time: float) -> None:
        if not values:
            return
        if stepping is not _SAMPLED and self.steps.may_be_from_a_checkpoint(values, step):
            again = partial(self.write, step=step, stepping=stepping, time=time)
            values, step, moved = self.steps.evaluations.place(
                values, step, again, resumed=not self.steps.begun
            )
            stepping = _EXPLICIT if moved else stepping
            self._admit(values)
        names = tuple(values)
        if self.steps.observer:
            self.steps.observer.arrived(names, values, step, stepping)
        self.writer.points(names, stepping, step, time, values.values())

    def _hold(self, values: Mapping[str, float], step: UpdateStep, stepping: Stepping, time: float) -> None:
        entry = (tuple(values), stepping + HELD, int(step), time, values.values())
        if values:
            self._until_settled(step, partial(self.writer.points, *entry))

    def _until_settled(self, step: UpdateStep, append: Callable[[], object]) -> None:
        """Journal what waits for its step, so that it outlives a process that is killed meanwhile."""
        if step.is_waiting:
            settled = self.writer.hold(append)
            step.then(lambda _: settled())

    def _start_reading(self, extras: Extras) -> None:
        if extras.jax_arrays:
            self.steps.device.latest_values = values = JaxValues(extras.jax_arrays)
            extras.pending.append(values)
        if extras.tensorflow_tensors:
            extras.pending.append(TensorFlowValues(extras.tensorflow_tensors))
        if not extras.torch_tensors:
            return
        from .torch_transfer import plain, read_later

        if not cuda_graphs.capturing():
            extras.pending.append(read_later(extras.torch_tensors))
            return
        # They have no value yet. The copies are part of the graph, so each replay leaves its values in them.
        copies = {name: plain(tensor).clone() for name, tensor in extras.torch_tensors.items()}
        extras.series = [name for name in extras.series if name not in copies]
        cuda_graphs.at_replays(self.life, self.warnings, partial(self.log, copies))

    def _store_extras(self, extras: Extras, step: int, stepping: Stepping, time: float | None) -> None:
        for pending in extras.pending:
            self.write_later(pending, step, stepping)
        for name, array in extras.arrays.items():
            with self.warnings.guard("making a histogram of an array that was given to log()"):
                assert self.as_histogram
                self.record(
                    "histogram", name, self.as_histogram(array), b"", step, stepping=stepping, time=time
                )
        if name := extras.array_name or "":
            self.warnings.once(
                "array in log",
                f"log() got several values for {name!r}. Up to {MOST_SERIES_OF_AN_ARRAY} get a series each "
                f"({name}/0, {name}/1, ...), and more a histogram. For one curve, log their mean.",
            )
        for name, text in extras.texts.items():
            self.record("text", name, {"text": text}, step=step, stepping=stepping, time=time)
            self.warnings.once(
                "text in log",
                f"log() got text for {name!r}. Text is stored as log_text() stores it, and is on no chart. "
                "For a number, use float().",
            )

    def _release_held(self) -> None:
        with self._lock:
            self.steps.release_held(for_good=self.life.finished)
            if self.life.finished:
                early, self._early_reading = self._early_reading, {}
                self.write(early, self.steps.step_of_a_reading(), _SAMPLED)

    def _admit(self, names: Any) -> None:
        if not self._names.issuperset(names):
            new = [check_name(name, "A series name") for name in names if name not in self._names]
            if len(self._names) + len(new) > MAX_SERIES:
                raise LimitError(
                    f"A run may have {MAX_SERIES:,} series, and {new[-1]!r} is one too many. "
                    "Is a step or a counter part of the name?"
                )
            self._names.update(new)

    def _send(self, message: Mapping[str, Any], blob: bytes = b"", lasting: Hashable = None) -> None:
        with self._lock:
            self.writer.message(message, blob, lasting=lasting)
