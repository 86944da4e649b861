"""The run that a training script holds."""

import sys
import weakref
from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

from ...analysis.findings.alerts import ALERTS, as_finding
from ...analysis.findings.finding import SEVERITIES
from ...core.errors import LimitError
from ...core.limits import MAX_TEXT_LENGTH, storable
from ...db.model import Stepping
from ..recording.recorder import Recorder
from ..recording.values import as_step
from ..recording.writers import WorkerAddress, WorkerWriter
from .config import Config
from .ending import open_runs
from .logging_methods import LoggingMethods
from .tracking import Tracking
from .training_methods import TrainingMethods

if TYPE_CHECKING:
    from ...analysis.findings import Finding
    from ..distributed.peers import Peers
    from ..live.findings import LiveFindings
    from ..live.notices import Notices


class Run(LoggingMethods, TrainingMethods):
    """One training, as `gradwatch.start` returns it. Threads and worker processes may share it.

    A bad argument raises. A failure of the tracker itself gives one warning, and training goes on.

    Example:
        with gradwatch.start("digits", config={"lr": 0.01}) as run:
            run.watch(model, optimizer)
            for x, y in run.batches(loader):
                run.log({"train/loss": train_step(x, y)})
    """

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        config: object,
        peers: "Peers | None" = None,
        live: "LiveFindings | None" = None,
        notices: "Notices | None" = None,
    ) -> None:
        super().__init__(recorder)
        self._name = name
        self._peers = peers
        self._live = live
        self._notices = notices
        self._tracking = _trackings[id(self)] = Tracking(recorder)
        self._config = Config(config, recorder)

    @property
    def id(self) -> str:
        """Identifies the run, as in `start(resume=id)`. The same on every rank."""
        return self._identity()[0]

    @property
    def name(self) -> str:
        """The name given to `start`, or one made from the id."""
        return self._identity()[1]

    @property
    def step(self) -> int:
        """The step that values go to. Assigned before a resumed run's first step, it rewinds the run."""
        return self._recorder.steps.step

    @step.setter
    def step(self, step: int) -> None:
        self._recorder.steps.step = step

    @property
    def config(self) -> dict[str, Any]:
        """The settings, with nested keys joined by dots. Changes are stored as they are made."""
        return self._config

    @config.setter
    def config(self, config: Any) -> None:
        self._config.replace(config)

    def findings(self) -> list["Finding"]:
        """List what has gone wrong so far, the gravest first.

        Example:
            if any(finding.severity == "error" for finding in run.findings()):
                break
        """
        return self._live.findings() if self._live else []

    def alert(self, text: str, *, severity: Literal["error", "warning", "info"] = "warning") -> None:
        """Store a notice of your own among the findings, and send it to the webhooks of `start(notify=)`.

        Args:
            text: What to say. The same text is shown and sent only once.
            severity: "error", "warning" or "info". An error makes `gradwatch check` exit with 1.

        Raises:
            TypeError, ValueError: `text` is not a string or is empty, or `severity` has another value.
            LimitError: `text` is too long.

        Example:
            if accuracy < 0.5:
                run.alert(f"Accuracy fell to {accuracy:.0%}.")
        """
        if not isinstance(text, str):
            raise TypeError(f"alert() needs a string, but got {type(text).__name__}. Use str().")
        if not text.strip():
            raise ValueError("alert() needs a text that is not empty.")
        if len(text) > MAX_TEXT_LENGTH:
            raise LimitError(f"alert() takes {MAX_TEXT_LENGTH:,} characters, but got {len(text):,}.")
        if severity not in SEVERITIES:
            raise ValueError(f'severity must be "error", "warning" or "info", but got {severity!r:.60}.')
        text, step = storable(self._recorder.mask(text)), self.step
        data = {"text": text, "severity": severity}
        self._recorder.record(ALERTS.kind, "alert", data, step=step, stepping=Stepping.SAMPLED)
        if self._notices:
            self._notices.alert(as_finding(text, severity, step))

    def state_dict(self) -> dict[str, int]:
        """Give the step to go on from and the samples seen, to be saved with a checkpoint.

        Example:
            torch.save({"model": model.state_dict(), "run": run.state_dict()}, path)
        """
        return self._recorder.steps.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint. Once a resumed run trains, what was logged after it is superseded.

        Args:
            state: What `state_dict` returned.

        Raises:
            ValueError: `state` is something else.

        Example:
            run.load_state_dict(checkpoint["run"])
        """
        if not isinstance(state, Mapping) or "step" not in state:
            raise ValueError(
                f"load_state_dict() needs what run.state_dict() returned, but got {state!r:.60}."
            )
        step = as_step(state["step"])
        samples_seen = as_step(state["samples_seen"]) if "samples_seen" in state else None
        self._recorder.steps.restore(step, as_step(state.get("counter", step)), samples_seen)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for what was logged to reach the database, and return whether it has.

        Args:
            timeout: The most seconds to wait. The default wait is bounded too.

        Example:
            delivered = run.flush(timeout=5)
        """
        return self._recorder.life.flush(timeout)

    def finish(self, timeout: float | None = None) -> bool:
        """End the run, and return as `flush` does. Leaving `with`, or the interpreter, does this too.

        Called from an `except` or `finally` block, it takes its status from the exception being handled.

        Args:
            timeout: The most seconds to wait for the database. What has not arrived stays in the journal.

        Example:
            run.finish()
        """
        error = open_runs.own_error(self._recorder, sys.exception())
        return open_runs.finish(self._recorder, error, timeout)

    def __enter__(self) -> Self:
        open_runs.leave_to_with(self._recorder)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        open_runs.finish(self._recorder, error)

    def __repr__(self) -> str:
        return f"<gradwatch.Run {self._name!r} at step {self.step}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # a copy of a model or a callback that holds the run still logs to it

    def __reduce__(self) -> tuple[Any, ...]:
        identity = (self._recorder.run_id, self._name)
        return _in_worker, (*identity, self._recorder.writer.address, self.step, self._config.stored)

    def _identity(self) -> tuple[str, str]:
        if self._peers is not None and self._peers.rank:
            return self._peers.identity()
        return self._recorder.run_id, self._name


# By the identity of the run. The values are weak, since an adapter's hooks lead from one back to its run.
_trackings: weakref.WeakValueDictionary[int, Tracking] = weakref.WeakValueDictionary()


def tracking_of(run: Run) -> Tracking:
    """The way for an adapter to a run's recorder and watched models, which `Run` does not show to users."""
    if not isinstance(run, Run):
        raise TypeError(f"`run` must be what gradwatch.start() returned, but got {type(run).__name__}.")
    return _trackings[id(run)]


def _in_worker(
    run_id: str, name: str, address: WorkerAddress | None, step: int, config: dict[str, Any]
) -> Run:
    """Unpickle a run, as in a spawned loader worker: it can log, and cannot end the run."""
    recorder = Recorder(run_id)
    run = Run(recorder, name, config)
    recorder.steps.step = step
    recorder.become_worker(WorkerWriter(address) if address else None)
    return run
