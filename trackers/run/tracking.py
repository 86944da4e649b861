"""What stands behind a `Run`: its recorder, and the frameworks whose models it watches."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from ..framework import Framework
from ..gradients.arrays import log_arrays
from ..gradients.names import parameter_path
from ..gradients.reporter import Reporters
from ..recording.recorder import Recorder

F = TypeVar("F", bound=Framework)


def _torch() -> type[Framework]:
    from ..torch.framework import TorchFramework

    return TorchFramework


def _tensorflow() -> type[Framework]:
    from ..tensorflow.framework import TensorFlowFramework

    return TensorFlowFramework


# For each package that defines models or tensors, the function that imports the code for it.
_LOADERS = {"torch": _torch, "keras": _tensorflow, "tensorflow": _tensorflow, "tf_keras": _tensorflow}


class Tracking:
    """Hands models and gradients to their framework. Adapters get a run's from `tracking_of(run)`."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.reporters = Reporters(recorder)
        self._frameworks: dict[type[Framework], Framework] = {}

    def framework(self, kind: type[F]) -> F:
        """This run's one instance of `kind`, made on first use."""
        if kind not in self._frameworks:
            self._frameworks[kind] = kind(self.reporters)
        return cast(F, self._frameworks[kind])

    def watch(self, model: Any, optimizer: Any, name: str | None, every: int) -> None:
        kind = _framework_of([model, *model.values()] if isinstance(model, Mapping) else [model])
        if kind is None:
            raise TypeError(
                "watch() needs a torch.nn.Module, a Keras model or a mapping of names to tensors as "
                f"`model`, but got {type(model).__name__}. Pass the model itself, not its parameters."
            )
        reporter = self.reporters.get(name, every)
        self.framework(kind).watch(reporter, model, optimizer)
        self.recorder.watching = True

    def log_gradients(self, gradients: Any) -> None:
        pairs = _pairs(gradients)
        reporter = self.reporters.for_logged_gradients()
        if kind := _framework_of(item for pair in pairs for item in pair):
            self.framework(kind).log_gradients(reporter, pairs)
        else:
            log_arrays(reporter, {_path(key, index): value for index, (value, key) in enumerate(pairs)})
        self.recorder.watching = True

    def probe_modes(self, scope: str) -> list[Callable[[], None]]:
        """Have each imported framework look for layers in training mode. Returns the functions that stop."""
        if not self.recorder.enabled:
            return []
        kinds = dict.fromkeys(load() for package, load in _LOADERS.items() if sys.modules.get(package))
        return [self.framework(kind).probe_modes(scope) for kind in kinds]


def _framework_of(objects: Iterable[Any]) -> type[Framework] | None:
    """Tell the framework from the objects' classes, so that asking imports no other."""
    for kind in dict.fromkeys(map(type, objects)):
        for base in kind.__mro__:
            if load := _LOADERS.get(base.__module__.partition(".")[0]):
                return load()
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
