"""The callback for Keras's `model.fit` and `model.evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ..gradients import DEFAULT_EVERY
from ..recording.recorder import Recorder
from ..run.run import Run, tracking_of
from ..run.training_methods import Task
from ..tensorflow.fit.callback import FitCallback
from ..tensorflow.fit.evaluation.passes import ScoringOptions
from ..tensorflow.fit.state import FitState
from ..tensorflow.framework import TensorFlowFramework


class KerasCallback(FitCallback):
    """Records each batch's loss, gradients and weights, and validates over the whole set.

    It works in `fit` and `evaluate`, with Keras 3 and with Keras 2 (`tf_keras`). What it cannot record gives
    one warning, and training goes on.

    Args:
        run: What `gradwatch.start` returned.
        task: A task of `Run.validation`, None for the loss alone, or "auto" to go by the compiled loss.
        outputs: "logits" or "probabilities". By default the loss, the last activation or the values tell.
        classes: The names of the classes, in the order of their labels.
        ignore_index: A label to leave out. The default is the loss's `ignore_class`, or else -100.
        metrics: Functions of a batch's outputs and targets, by name, as in `Run.validation`.
        confusion_metrics: Functions of the confusion matrix, by name, as in `Run.validation`.
        scope: The first segment of a pass's series. The default is "val" within `fit`, and "test" in an
            `evaluate` of its own.
        name: The model's name in its series, for a run that trains several models.
        every: The number of steps between two samples of each parameter.

    Raises:
        TypeError: If `run` is not a run, or another argument is of the wrong kind.
        ValueError: If `task`, `outputs`, `scope`, `name` or `every` has a value that is not allowed.

    Example:
        with gradwatch.start("digits") as run:
            model.fit(train, validation_data=valid, callbacks=[gradwatch.KerasCallback(run)])
    """

    def __init__(
        self,
        run: Run,
        *,
        task: Task | Literal["auto"] | None = "auto",
        outputs: Literal["logits", "probabilities"] | None = None,
        classes: Sequence[Any] | None = None,
        ignore_index: int | None = None,
        metrics: Mapping[str, Callable[..., Any]] | None = None,
        confusion_metrics: Mapping[str, Callable[..., Any]] | None = None,
        scope: str | None = None,
        name: str | None = None,
        every: int = DEFAULT_EVERY,
    ) -> None:
        reporters = tracking_of(run).reporters
        scoring = ScoringOptions(
            run.validation, task, outputs, classes, ignore_index, metrics, confusion_metrics
        )
        # These two calls check the arguments, so that a wrong one fails here and not after the first epoch.
        scoring.validation("val" if scope is None else scope, "multiclass", "logits", None)
        reporters.get(name, every)
        super().__init__(scoring, scope, name, every)
        self._run = run

    # Tuners copy their callbacks. A run can be copied and its parts cannot, so these are looked up each time.

    @property
    def _recorder(self) -> Recorder:
        return tracking_of(self._run).recorder

    @property
    def _state(self) -> FitState:
        return tracking_of(self._run).framework(TensorFlowFramework).fit

    @property
    def _config(self) -> dict[str, Any]:
        return self._run.config
