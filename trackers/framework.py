"""What a run needs from a deep-learning framework. `torch/` and `tensorflow/` each implement it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .gradients.reporter import Reporter, Reporters


class Framework(Protocol):
    """One framework's part of one run. It is made when the run first meets that framework's objects.

    Each method raises `TypeError` for an argument of the wrong kind. Any other failure becomes a warning.
    """

    def __init__(self, reporters: Reporters) -> None: ...

    def watch(self, reporter: Reporter, model: Any, optimizer: Any) -> object:
        """Record `model`'s gradients and weights at each step of `optimizer`, which may be None."""

    def log_gradients(self, reporter: Reporter, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Record one optimizer step from pairs of a gradient or None, and a variable or a name."""

    def probe_modes(self, scope: str) -> Callable[[], None]:
        """Look for layers that a validation runs in training mode, until the returned function is called."""
