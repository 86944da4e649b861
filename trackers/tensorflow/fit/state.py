"""What all the Keras callbacks of one run share."""

from collections.abc import Callable
from typing import Any

from ...gradients.reporter import Reporters
from ..graph.reader import BackgroundReader

_KEPT = 8  # Each holds its model, and one run may train many models in turn.


class FitState:
    """Keeps traced functions from one `fit` to the next, so that calling it in a loop traces once."""

    def __init__(
        self, reporters: Reporters, reader: BackgroundReader, optimizer_classes: dict[Any, str]
    ) -> None:
        self.reporters, self.reader, self.optimizer_classes = reporters, reader, optimizer_classes
        # Says whether a model has other weights than the run's latest `fit` ended with.
        self.is_checkpoint: Callable[[Any], bool] = lambda model: False
        # For each callback, the function that stores what it still holds of an epoch.
        self.unstored: dict[object, Callable[[], None]] = {}
        self._kept: dict[Any, tuple[Any, Callable[[], None]]] = {}  # each with its last callback's `detach`
        reporters.recorder.life.on_flush(self.finish_epoch)
        reporters.recorder.life.on_finish(self._close)

    def reuse(self, key: Any, make: Callable[[], Any], detach: Callable[[], None]) -> Any:
        """The `Training` or `Evaluation` for `key`. It is made anew if its model was compiled again."""
        kept, last_detach = self._kept.pop(key, (None, detach))
        if kept is not None and last_detach != detach and kept.function.is_installed:
            last_detach()  # That callback's `fit` was interrupted.
        if kept is None or not kept.function.is_current:
            kept = make()
        self._kept[key] = kept, detach
        if len(self._kept) > _KEPT:
            self._kept.pop(next(iter(self._kept)))[0].function.uninstall()
        return kept

    def finish_epoch(self) -> None:
        while self.unstored:
            with self.reporters.recorder.warnings.guard("recording an epoch's metrics"):
                self.unstored.popitem()[1]()

    def _close(self) -> None:
        self.is_checkpoint = lambda model: False  # This lets go of the model.
        while self._kept:
            kept, detach = self._kept.popitem()[1]
            detach()
            kept.function.uninstall()
