"""A stand-in for PyTorch's `SummaryWriter`, which writes its event files and a run as well."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...db.engine.location import Address
from ...formats.events import hparams
from ...formats.events.summaries import records_of
from ...formats.events.tensors import scalar_of
from ..recording.recorder import Recorder
from ..run.run import Run, tracking_of
from ..run.starting import start
from .names import SeriesNames

_FLUSH_SECONDS = 2.0  # the longest that `flush` waits for the database, and the least between two waits


def _torch_writer() -> Any:
    """Import PyTorch's writer. It asks TensorBoard for file functions, which would load TensorFlow.

    TensorBoard settles on TensorFlow or on its own stub once for the process, and `tf.summary` needs the
    first. So the stub is lent only to the modules that write files.
    """
    try:
        compat: Any = import_module("tensorboard.compat")
        undecided = compat.tf
        # This package's own modules are those that `tf.summary` uses, so they must not get the stub.
        files: Any = import_module("tensorboard.summary.writer.event_file_writer")
        if "tensorflow" not in sys.modules and "torch.utils.tensorboard" not in sys.modules:
            files.tf = compat.tf = import_module("tensorboard.compat.tensorflow_stub")
        try:
            return import_module("torch.utils.tensorboard").SummaryWriter
        finally:
            compat.tf = undecided
    except ModuleNotFoundError as error:
        raise ImportError(
            f"gradwatch.SummaryWriter stands in for PyTorch's, but {error.name} is not installed. "
            "Install gradwatch[torch], or use gradwatch.start(tensorboard=...)."
        ) from error


if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter as _TorchWriter
else:
    _TorchWriter = _torch_writer()


class SummaryWriter(_TorchWriter):
    """Takes every argument and method of `torch.utils.tensorboard.SummaryWriter`.

    The keyword-only arguments are those of `gradwatch.start`; `name` is `log_dir` by default. Tags get the
    series names that an import gives them. With `purge_step`, the run of that name is resumed from there.

    Raises:
        ImportError: PyTorch is not installed.

    Example:
        with gradwatch.SummaryWriter("runs/baseline", project="digits") as writer:
            writer.add_scalar("Loss/train", loss, step)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
        *,
        project: str = "default",
        name: str | None = None,
        config: Any = None,
        tags: Iterable[str] = (),
        group: str | None = None,
        db: Address = None,
    ) -> None:
        resume = purge_step is not None and bool(log_dir) and any(Path(log_dir or "").glob("*tfevents*"))
        self._local = threading.local()
        self._hparams: dict[str, Any] = {}
        self._trials = 0
        self._next_flush = 0.0
        base: Any = super()
        base.__init__(log_dir, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self._place: dict[str, Any] = {"project": project, "db": db}
        try:
            name = str(self.log_dir)[-500:] if name is None else name
            self._run = start(name=name, config=config, tags=tags, group=group, resume=resume, **self._place)
        except BaseException:
            base.close()
            raise
        self._names = SeriesNames(self._recorder)
        if not hasattr(_TorchWriter, "_get_file_writer"):  # the private method that this class overrides
            self._recorder.warnings.once("file writer", "With this PyTorch, the run gets only the scalars.")
        if purge_step is not None:
            self._run.step = max(int(purge_step), 0)

    @property
    def run(self) -> Run:
        """The run, for `watch`, `validation` and the rest."""
        return self._run

    @property
    def _recorder(self) -> Recorder:
        return tracking_of(self._run).recorder

    @property
    def _torch(self) -> Any:
        return super()  # whose methods are not annotated

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        self._local.muted = True  # the event holds a float32, and the run should have the number as given
        try:
            self._torch.add_scalar(tag, scalar_value, global_step, walltime, new_style, double_precision)
        finally:
            self._local.muted = False
        self._log({tag: scalar_value}, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        self._torch.add_scalars(main_tag, tag_scalar_dict, global_step, walltime)
        self._log(
            {f"{main_tag}/{key}": value for key, value in tag_scalar_dict.items()}, global_step, walltime
        )

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """A call that contradicts an earlier one is another trial of a sweep, and makes a run of its own."""
        self._torch.add_hparams(hparam_dict, metric_dict, hparam_domain_discrete, run_name, global_step)
        self._trials += 1
        with self._recorder.warnings.guard("storing hyperparameters"):
            if all(repr(self._hparams.get(key, value)) == repr(value) for key, value in hparam_dict.items()):
                self._hparams |= hparam_dict
                self._live_run().config.update(hparam_dict)
                self._log(metric_dict, global_step, None)
                return
            name = f"{self._run.name}/{run_name or f'trial-{self._trials}'}"
            with start(name=name, config={**self._run.config, **hparam_dict}, **self._place) as trial:
                self._log(metric_dict, global_step, None, trial)

    def flush(self) -> None:
        """Values are safe in the journal at once, so a loop that flushes at every step need not wait."""
        self._torch.flush()
        if time.monotonic() >= self._next_flush and not self._recorder.life.finished:
            delivered = self._run.flush(_FLUSH_SECONDS)
            self._next_flush = time.monotonic() + (_FLUSH_SECONDS if delivered else 600)

    def close(self) -> None:
        """Finish the run. As with PyTorch's writer, adding more afterwards opens it again."""
        try:
            self._torch.close()
        finally:
            self._run.finish()

    def _get_file_writer(self) -> Any:
        """Every other kind of summary passes through this writer, so it is copied there."""
        writer = self._torch._get_file_writer()
        if "add_summary" not in vars(writer):
            write = writer.add_summary

            def add_summary(summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
                write(summary, global_step, walltime)
                if not getattr(self._local, "muted", False):
                    self._copy(summary, global_step, walltime)

            writer.add_summary = add_summary
        return writer

    def _copy(self, summary: Any, step: Any, walltime: float | None) -> None:
        with self._recorder.warnings.guard("copying a summary to the run"):
            for value in summary.value:
                plugin = value.metadata.plugin_data.plugin_name
                if (number := scalar_of(value)) is not None:
                    self._log({value.tag: number}, step, walltime)
                elif plugin == hparams.PLUGIN:
                    self._live_run().config.update(hparams.config_of(value))
                for record in records_of(value, plugin, 0, 0):
                    run = self._live_run()
                    if record.kind == "text":  # first, so that the secrets among its settings are known
                        run.config.update(hparams.config_in_text(record.name, record.data["text"]))
                    key = (record.kind, record.name)
                    at = self._recorder.steps.place([key], None if step is None else int(step))
                    self._recorder.record(*key, record.data, record.blob, at, time=walltime)

    def _log(
        self, values: Mapping[str, Any], step: Any, walltime: float | None, trial: Run | None = None
    ) -> None:
        with self._recorder.warnings.guard("copying a scalar to the run"):
            recorder = tracking_of(trial or self._live_run()).recorder
            numbers = {
                self._names.of(tag): float(value.item() if hasattr(value, "item") else value)
                for tag, value in values.items()
            }
            # Written as automatic points whatever their step, so that `purge_step` supersedes them all.
            at = recorder.steps.place(list(numbers), None if step is None else int(step))
            recorder.write(numbers, at, time=walltime)

    def _live_run(self) -> Run:
        if self._recorder.life.finished:
            self._run = start(resume=self._run.id, **self._place)
            self._names.recorder = self._recorder
        return self._run
