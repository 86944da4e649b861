"""What happens around each `run` of a `tf.compat.v1.train.MonitoredSession`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ...gradients.arrays import array_norm
from ...gradients.histogram import HISTOGRAM_VALUES, stride
from ...gradients.measurement import Measurement, Parameter
from ...gradients.reporter import Reporter
from ...gradients.schedule import Due
from ..graph import reductions
from ..graph.dependencies import ancestors, norm_before_clipping
from ..graph.ring_buffer import HOST, Placement
from ..paths import is_variable, paths_without_model
from .summaries import log_summary


class TrainOpHook(tf.compat.v1.train.SessionRunHook):  # type: ignore[misc]
    """The base of `SessionHook`, which describes the arguments."""

    def __init__(
        self, reporter: Reporter, train_op: Any, values: Mapping[str, Any], pairs: list[Any], summaries: Any
    ) -> None:
        _check(train_op, values, pairs)
        self._recorder, self._reporter = reporter.recorder, reporter
        self._train_op = _operation(train_op)
        self._fetches: dict[str, Any] = {"values": dict(values)}
        if summaries is not None:
            self._fetches["summaries"] = summaries
        paths = paths_without_model([variable for _, variable in pairs])
        self._variables = {path: variable for path, (_, variable) in zip(paths, pairs, strict=True)}
        self._gradients = {path: g for path, (g, _) in zip(paths, pairs, strict=True) if g is not None}
        self._samples: dict[str, Any] = {}
        self._trains: dict[Any, bool] = {}
        self._global_step: Any = None
        self._step: int | None = None
        self._due = Due()
        self._before: dict[str, Any] = {}

    def begin(self) -> None:
        """Add the measuring operations. After this call, the graph is final."""
        with self._recorder.warnings.guard("adding gradient norms to the graph"):
            self._global_step = tf.compat.v1.train.get_global_step()
            values = [reductions.values_of(each, Placement(HOST, False)) for each in self._gradients.values()]
            self._fetches["squares"] = reductions.exact_squares(values)
            norms = {norm_before_clipping(each) for each in self._gradients.values()}
            if len(norms) == 1 and (norm := norms.pop()) is not None:
                self._fetches["unclipped"] = norm
            self._samples = {
                path: reductions.strided_sample(
                    reductions.real(gradient), self._count(path), HISTOGRAM_VALUES
                )
                for path, gradient in self._gradients.items()
            }

    def after_create_session(self, session: Any, coord: Any) -> None:
        with self._recorder.warnings.guard("reading the global step"):
            restored = 0 if self._global_step is None else int(session.run(self._global_step))
            if restored and (restored > self._recorder.steps.step or not self._recorder.steps.begun):
                self._recorder.steps.step = restored

    def before_run(self, run_context: Any) -> Any:
        self._step = None
        if self._recorder.is_recording:
            with self._recorder.warnings.guard("preparing a training step"):
                if any(map(self._is_training, tf.nest.flatten(run_context.original_args.fetches))):
                    return tf.compat.v1.train.SessionRunArgs(self._prepare(run_context.session))
        return None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._step is None:
            return
        with self._recorder.warnings.guard("recording a training step"):
            results, step = run_values.results, self._step
            self._recorder.log(results["values"])
            if "summaries" in results:
                log_summary(self._recorder, results["summaries"])
            if self._variables and "squares" in results:
                self._report(step, results, run_context.session)

    def _prepare(self, session: Any) -> dict[str, Any]:
        step = self._reporter.claim()
        self._due = self._reporter.schedule.advance(step)
        # The weights are fetched separately. Along with the training op, they would race with its update.
        self._before = _copies(session.run(self._variables)) if self._due.sample else {}
        self._step = step
        return {**self._fetches, "samples": self._samples if self._due.histograms else {}}

    def _report(self, step: int, results: Mapping[str, Any], session: Any) -> None:
        reporter, before, sample = self._reporter, self._before, self._due.sample
        after = session.run(self._variables) if sample else {}
        if sample:
            reporter.describe(
                framework="tensorflow", clipping="after" if "unclipped" in results else "unknown"
            )
            reporter.parameters(step, [_row(path, each) for path, each in self._variables.items()])
            reporter.missing(step, [path for path in self._variables if path not in self._gradients])
        measured = Measurement(
            gradient_norms=dict(zip(self._gradients, np.sqrt(results["squares"]).tolist(), strict=True)),
            weight_norms={path: array_norm(values) for path, values in before.items()},
            update_norms={path: array_norm(after[path] - values) for path, values in before.items()},
            unclipped=float(results["unclipped"]) if "unclipped" in results else None,
        )
        reporter.report(step, measured, sample)
        for path, values in results["samples"].items():
            reporter.histogram(step, "gradients", path, values, self._count(path))
        for path, values in before.items() if self._due.histograms else ():
            reporter.histogram(step, "weights", path, values.ravel()[:: stride(values.size)], values.size)

    def _is_training(self, fetch: Any) -> bool:
        """Whether `fetch` runs the training op. Other calls may not feed what the gradients need."""
        if isinstance(fetch, str):
            fetch = self._train_op.graph.as_graph_element(fetch)
        root = _operation(fetch)
        if root not in self._trains:
            found = ancestors(root, control=True) if isinstance(root, tf.Operation) else ()
            self._trains[root] = any(operation is self._train_op for operation, _ in found)
        return self._trains[root]

    def _count(self, path: str) -> int:
        return int(self._variables[path].shape.num_elements())


def _operation(fetch: Any) -> Any:
    return getattr(fetch, "op", fetch if isinstance(fetch, tf.Operation) else None)


def _copies(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {path: np.array(values) for path, values in arrays.items()}  # they may share the variable's memory


def _row(path: str, variable: Any) -> Parameter:
    return Parameter(path, tuple(variable.shape), variable.dtype.base_dtype.name, True, None)


def _check(train_op: Any, values: Mapping[str, Any], pairs: list[Any]) -> None:
    if _operation(train_op) is None:
        raise TypeError(
            f"`train_op` must be the graph's training operation, but got {type(train_op).__name__}. "
            "Pass what apply_gradients or minimize returned."
        )
    for name, value in values.items():
        if _operation(value) is None:
            raise TypeError(
                f"values[{name!r}] must be a tensor of the graph, but got {type(value).__name__}."
            )
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and is_variable(pair[1]) for pair in pairs):
        raise TypeError("`gradients` must be (gradient, variable) pairs, as compute_gradients returns them.")
