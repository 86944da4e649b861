"""Tells which Keras, back end and strategy a model uses, and hides how Keras 3 and Keras 2 differ."""

import sys
from typing import Any

_PACKAGES = ("keras", "tf_keras")
UNSUPPORTED_STRATEGY = (
    "Under a strategy that spans machines or TPUs, gradients and whole-set validation are not recorded. "
    "Only what Keras or the loop itself logs is."
)


def imported() -> list[Any]:
    """The Keras packages that the program has imported."""
    return [sys.modules[name] for name in _PACKAGES if name in sys.modules]


def package_of(value: Any) -> Any:
    """The Keras that a model, layer, optimizer, loss or metric comes from, or None."""
    roots = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((sys.modules.get(root) for root in roots if root in _PACKAGES), None)


def is_keras2(value: Any) -> bool:
    package = package_of(value)
    return package is not None and not hasattr(package, "ops")


def is_builtin(definition: Any) -> bool:
    """Whether a class or function is Keras's own."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] in _PACKAGES


def backend(model: Any) -> str:
    return str(package_of(model).backend.backend())


def is_optimizer(value: Any) -> bool:
    package = package_of(value)
    if package is None:
        return False
    optimizers = package.optimizers
    legacy = (optimizers.legacy.Optimizer,) if is_keras2(value) else ()
    return isinstance(value, (optimizers.Optimizer, *legacy)) or hasattr(value, "inner_optimizer")


def inner(optimizer: Any) -> Any:
    """The optimizer inside one that scales the loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def apply_method(optimizer: Any) -> str:
    """The method that every update goes through."""
    return "apply_gradients" if is_keras2(optimizer) else "apply"


def is_supported_strategy(strategy: Any) -> bool:
    """A sum across machines would hang unless all of them were tracked, and a TPU holds no buffer."""
    tf = sys.modules["tensorflow"]
    local = isinstance(strategy, tf.distribute.MirroredStrategy | tf.distribute.OneDeviceStrategy)
    return local or (strategy.num_replicas_in_sync == 1 and "TPU" not in type(strategy).__name__)
