"""TensorFlow and Keras behind the `Framework` protocol: the one object that a run has for them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..gradients.arrays import log_arrays
from ..gradients.reporter import Reporter, Reporters
from . import internals, versions
from .fit.state import FitState
from .graph.reader import BackgroundReader
from .paths import is_layer

if TYPE_CHECKING:
    from .loops.watched import WatchedLoops


class TensorFlowFramework:
    """TensorFlow's part of one run. It makes the parts, and gives each what it needs.

    Keras may run on another back end, so TensorFlow is imported only by the methods that need it.
    """

    def __init__(self, reporters: Reporters) -> None:
        self._reporters, self._recorder = reporters, reporters.recorder
        self._optimizer_classes: dict[Any, str] = {}  # for each variable that an optimizer was given

    @cached_property
    def fit(self) -> FitState:
        return FitState(self._reporters, self._reader, self._optimizer_classes)

    def watch(self, reporter: Reporter, model: Any, optimizer: Any) -> None:
        """Record `model`'s gradients and weights whenever `optimizer` applies some."""
        if is_layer(model) and (backend := versions.backend(model)) != "tensorflow":
            raise TypeError(
                f"watch() follows a Keras model on the TensorFlow back end, not on {backend!r}. "
                "Use KerasCallback with fit(), or watch a mapping of names to the back end's own tensors."
            )
        import tensorflow as tf

        from .loops.arguments import check_watch

        check_watch(model, optimizer)
        if not self._recorder.is_recording:
            return
        implied = optimizer is None
        optimizer = getattr(model, "optimizer", None) if implied and is_layer(model) else optimizer
        if not versions.is_supported_strategy(
            internals.strategy_of(optimizer) or tf.distribute.get_strategy()
        ):
            self._recorder.warnings.once("keras/strategy", versions.UNSUPPORTED_STRATEGY)
        elif reason := internals.why_unusable(model, optimizer):
            self._recorder.warnings.once("keras/untraced", reason)
        else:
            with self._recorder.warnings.guard("watching the model"), tf.init_scope():
                self._loops.watch(reporter, model, optimizer, implied=implied)

    def log_gradients(self, reporter: Reporter, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Record one step from pairs of a gradient or None, and a variable or a name."""
        import tensorflow as tf

        tf.autograph.experimental.do_not_convert(self._log_gradients)(reporter, pairs)

    def probe_modes(self, scope: str) -> Callable[[], None]:
        """Look for watched layers that run in training mode, until the returned function is called."""
        return self._loops.begin_validation(scope) if "_loops" in vars(self) else lambda: None

    def _log_gradients(self, reporter: Reporter, pairs: Sequence[tuple[Any, Any]]) -> None:
        from .loops.arguments import are_from_session, checked_pairs, fetched_by_path

        pairs = checked_pairs(pairs)
        if are_from_session(pairs):
            log_arrays(reporter, fetched_by_path(pairs))
        elif self._recorder.is_recording:
            with self._recorder.warnings.guard("recording gradients"):
                self._loops.log_gradients(reporter, pairs)

    @cached_property
    def _reader(self) -> BackgroundReader:
        return BackgroundReader(self._recorder)

    @cached_property
    def _loops(self) -> "WatchedLoops":
        from .loops.watched import WatchedLoops

        return WatchedLoops(self._recorder, self._reader, self._optimizer_classes)
