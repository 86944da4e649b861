"""The hook for `tf.compat.v1.train.MonitoredSession` and other Estimator-style loops."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..gradients import DEFAULT_EVERY
from ..run.run import Run, tracking_of
from ..tensorflow.v1.hook import TrainOpHook


class SessionHook(TrainOpHook):
    """Records each `Session.run` that runs `train_op`, and follows the graph's global step.

    Args:
        run: What `gradwatch.start` returned.
        train_op: The graph's training operation, as `apply_gradients` or `minimize` returned it.
        values: Scalar tensors to record at each step, by series name.
        gradients: The (gradient, variable) pairs of `compute_gradients`.
        summaries: A summary operation, whose result is stored as `Run.log_summary` stores it.
        name: The model's name in its series, for a run that trains several models.
        every: The number of steps between two samples of each parameter.

    Raises:
        TypeError: If `run` is not a run, or `train_op`, `values` or `gradients` are not parts of a graph.
        ValueError: If `name` is empty, or `every` is not a whole number from 1.

    Example:
        hook = gradwatch.SessionHook(run, train_op, values={"train/loss": loss}, gradients=pairs)
        with tf.compat.v1.train.MonitoredTrainingSession(hooks=[hook]) as session:
            session.run(train_op, feed)
    """

    def __init__(
        self,
        run: Run,
        train_op: Any,
        *,
        values: Mapping[str, Any] | None = None,
        gradients: Iterable[tuple[Any, Any]] = (),
        summaries: Any = None,
        name: str | None = None,
        every: int = DEFAULT_EVERY,
    ) -> None:
        reporter = tracking_of(run).reporters.get(name, every)
        super().__init__(reporter, train_op, values or {}, list(gradients), summaries)
