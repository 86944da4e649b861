"""TensorFlow and Keras behind the `Framework` protocol."""

from collections.abc import Callable, Sequence
from typing import Any

from ..gradients.reporter import Reporter, Reporters
from . import watch


class TensorFlowFramework:
    """TensorFlow's part of one run. Making one does not import TensorFlow."""

    def __init__(self, reporters: Reporters) -> None:
        self._recorder = reporters.recorder

    def watch(self, reporter: Reporter, model: Any, optimizer: Any) -> None:
        watch.watch(reporter, model, optimizer)

    def log_gradients(self, reporter: Reporter, pairs: Sequence[tuple[Any, Any]]) -> None:
        watch.log_gradients(reporter, pairs)

    def probe_modes(self, scope: str) -> Callable[[], None]:
        return watch.probe_modes(self._recorder, scope)
