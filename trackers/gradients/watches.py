"""The models that one run watches. Checks what the user passed, and hands it to its framework."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib.util import resolve_name
from typing import TYPE_CHECKING, Any

from .arrays import log_arrays
from .names import parameter_path
from .reporter import Reporter
from .schedule import DEFAULT_EVERY

if TYPE_CHECKING:
    from ..recording.recorder import Recorder
    from ..torch.models import WatchedModels

_FRAMEWORKS = {"torch": "torch", "keras": "tensorflow", "tensorflow": "tensorflow", "tf_keras": "tensorflow"}
_KERAS_WATCH = resolve_name("..tensorflow.watch", __package__)


class Watches:
    """Stands behind `Run.watch` and `Run.log_gradients`. A framework is imported on meeting its objects."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._reporters: dict[str | None, Reporter] = {}
        self._torch: WatchedModels | None = None

    def watch(
        self, model: Any, optimizer: Any = None, *, name: str | None = None, every: int = DEFAULT_EVERY
    ) -> None:
        """Record `model`'s gradients and weights at each step of `optimizer`."""
        framework = _framework([model, *model.values()] if isinstance(model, Mapping) else [model])
        if framework is None:
            raise TypeError(
                "watch() needs a torch.nn.Module, a Keras model or a mapping of names to tensors as "
                f"`model`, but got {type(model).__name__}. Pass the model itself, not its parameters."
            )
        reporter = self.reporter(name, every)
        if framework == "torch":
            self.torch.watch(reporter, model, optimizer)
        else:
            from ..tensorflow.watch import watch

            watch(reporter, model, optimizer)

    def log_gradients(self, gradients: Any) -> None:
        """Record one optimizer step from (gradient, variable) pairs, or a mapping of names to gradients."""
        pairs = _pairs(gradients)
        # With no `watch` to say otherwise, the caller sets the pace, and each call is a sample.
        reporter = self._reporters.get(None) or self.reporter(None, every=1)
        framework = _framework(item for pair in pairs for item in pair)
        if framework == "torch":
            self.torch.log_gradients(reporter, pairs)
        elif framework == "tensorflow":
            from ..tensorflow.watch import log_gradients

            log_gradients(reporter, pairs)
        else:
            log_arrays(reporter, {_path(key, index): value for index, (value, key) in enumerate(pairs)})

    def probe_modes(self, scope: str) -> Callable[[], None]:
        """Look for layers that run in training mode, until the function that this returns is called."""
        stops = []
        if self.recorder.enabled and "torch" in sys.modules:
            stops.append(self.torch.probe_modes(scope))
        if self.recorder.enabled and _KERAS_WATCH in sys.modules:
            from ..tensorflow.watch import probe_modes

            stops.append(probe_modes(self.recorder, scope))

        def stop() -> None:
            for each in stops:
                each()

        return stop

    def reporter(self, name: str | None = None, every: int = DEFAULT_EVERY) -> Reporter:
        """The one writer for the scope `name`, which from now on samples one step in `every`."""
        if name is not None and not (isinstance(name, str) and name.strip("/ ")):
            raise ValueError(f"`name` must be text such as 'critic', or None, but got {name!r}.")
        if isinstance(every, bool) or not isinstance(every, numbers.Integral) or every < 1:
            raise ValueError(f"`every` must be a whole number of steps, 1 or more, but got {every!r}.")
        if name not in self._reporters:
            self._reporters[name] = Reporter(self.recorder, name, int(every))
        self._reporters[name].schedule.every = int(every)
        return self._reporters[name]

    @property
    def torch(self) -> WatchedModels:
        """The PyTorch side, made on first use."""
        if self._torch is None:
            from ..torch.models import WatchedModels

            self._torch = WatchedModels(self)
        return self._torch


def _framework(objects: Iterable[Any]) -> str | None:
    """Tell the framework from the classes alone, so that asking imports neither."""
    for kind in dict.fromkeys(map(type, objects)):
        for base in kind.__mro__:
            if framework := _FRAMEWORKS.get(base.__module__.partition(".")[0]):
                return framework
    return None


def _pairs(gradients: Any) -> list[tuple[Any, Any]]:
    """Bring either form to (gradient, variable or name) pairs."""
    if isinstance(gradients, Mapping):
        pairs: list[Any] = [(gradient, str(name)) for name, gradient in gradients.items()]
    else:
        pairs = list(gradients) if isinstance(gradients, Iterable) else [gradients]
    if not pairs:
        raise ValueError(
            "log_gradients() got no gradients. A zip() can be read only once: "
            "make a list of it, if the optimizer reads it too."
        )
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                "log_gradients() needs (gradient, variable) pairs or a mapping of names to gradients, "
                f"but got {type(pair).__name__} in place of a pair. Pass zip(gradients, variables)."
            )
    return [(gradient, variable) for gradient, variable in pairs]


def _path(key: Any, index: int) -> str:
    return parameter_path(key) if isinstance(key, str) else f"parameter_{index}"
