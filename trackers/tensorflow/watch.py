"""`Run.watch` and `Run.log_gradients` for TensorFlow's objects: checks them, and hands them on."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..gradients.arrays import log_arrays
from ..gradients.evidence import note_training_mode
from ..gradients.names import parameter_path, prefixed
from ..gradients.reporter import Reporter
from ..recording.recorder import Recorder
from . import versions
from .collector import Collector
from .names import identity, is_layer, is_variable, paths_without_model


def watch(reporter: Reporter, model: Any, optimizer: Any) -> None:
    """Record `model`'s gradients and weights whenever `optimizer` applies some."""
    recorder = reporter.recorder
    if is_layer(model) and versions.backend(model) != "tensorflow":
        raise TypeError(
            f"watch() follows a Keras model on the TensorFlow back end, not on {versions.backend(model)!r}. "
            "Use KerasCallback with fit(), or watch a mapping of names to the back end's own tensors."
        )
    import tensorflow as tf

    from . import replicas
    from .loops import Loops

    if not (is_layer(model) or isinstance(model, tf.Module | Mapping)):
        raise TypeError(
            "watch() needs a Keras model, a tf.Module or a mapping of names to variables as `model`, but got "
            f"{type(model).__name__}. The model comes first, and its optimizer second."
        )
    if optimizer is not None and not versions.is_optimizer(optimizer):
        raise TypeError(
            f"watch() needs one Keras optimizer as `optimizer`, but got {type(optimizer).__name__}. "
            "Call it once for each, with name=. For any other kind, use run.log_gradients."
        )
    _refuse_session_graph("watch")
    if not recorder.enabled or recorder.life.finished:
        return
    implied = optimizer is None
    optimizer = getattr(model, "optimizer", None) if implied and is_layer(model) else optimizer
    if not replicas.is_supported(getattr(optimizer, "_distribution_strategy", tf.distribute.get_strategy())):
        recorder.warnings.once("keras/strategy", replicas.UNSUPPORTED)
        return
    with recorder.warnings.guard("watching the model"), tf.init_scope():
        Collector.of(recorder).part(Loops).watch(reporter, model, optimizer, implied=implied)


def log_gradients(reporter: Reporter, pairs: Sequence[tuple[Any, Any]]) -> None:
    """Record one step from pairs of a gradient or None, and a variable or a name."""
    import tensorflow as tf

    tf.autograph.experimental.do_not_convert(_log_gradients)(reporter, pairs)


def probe_modes(recorder: Recorder, scope: str) -> Callable[[], None]:
    """Look for watched layers that run in training mode, until the function that this returns is called."""
    collector = Collector.existing(recorder)
    if collector is None or "tensorflow" not in sys.modules:
        return lambda: None
    from .forward import TrainingModes
    from .loops import Loops

    probes: list[tuple[str | None, TrainingModes]] = []
    with recorder.warnings.guard("checking the mode of a validation"):
        collector.part(Loops).compare_weights()
        for name, model in collector.part(Loops).models():
            probes.append((name, TrainingModes(model)))
            probes[-1][1].start()

    def stop() -> None:
        with recorder.warnings.guard("checking the mode of a validation"):
            ended = [probes.pop() for _ in range(len(probes))]
            for _, probe in ended:
                probe.stop()
            if any(probe.observed for _, probe in ended):
                layers = {
                    prefixed(name, path): kind for name, p in ended for path, kind in p.in_training.items()
                }
                note_training_mode(recorder, scope, recorder.steps.step, layers)

    return stop


def _log_gradients(reporter: Reporter, pairs: Sequence[tuple[Any, Any]]) -> None:
    import tensorflow as tf

    from . import replicas
    from .loops import Loops

    pairs = [_checked(index, *pair) for index, pair in enumerate(pairs)]
    if any(isinstance(gradient, tf.Tensor | tf.IndexedSlices) for gradient, _ in pairs):
        _refuse_session_graph("log_gradients")
    elif not _has_eager_variables(pairs):
        return log_arrays(reporter, _fetched_by_path(pairs))
    recorder = reporter.recorder
    if not recorder.enabled or recorder.life.finished:
        return None
    if not replicas.is_supported(tf.distribute.get_strategy()):
        return recorder.warnings.once("keras/strategy", replicas.UNSUPPORTED)
    with recorder.warnings.guard("recording gradients"):
        Collector.of(recorder).part(Loops).log_gradients(reporter, pairs)
    return None


def _fetched_by_path(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """Name gradients as `Session.run` returned them. A sparse one is made dense, which sums repeated rows."""
    variables = list({identity(key): key for _, key in pairs if not isinstance(key, str)}.values())
    paths = dict(zip(map(identity, variables), paths_without_model(variables), strict=True))
    return {key if isinstance(key, str) else paths[identity(key)]: _dense(value) for value, key in pairs}


def _dense(value: Any) -> Any:
    if not hasattr(value, "dense_shape"):
        return value
    rows = int(value.indices.max(initial=-1)) + 1 if value.dense_shape is None else value.dense_shape[0]
    dense = np.zeros((rows, *value.values.shape[1:]), value.values.dtype)
    np.add.at(dense, value.indices, value.values)
    return dense


def _checked(index: int, gradient: Any, key: Any) -> tuple[Any, Any]:
    import tensorflow as tf

    if isinstance(key, np.ndarray):
        key = f"parameter_{index}"  # a Session fetched the variable along with its gradient
    if not (isinstance(key, str) or is_variable(key)):
        raise TypeError(
            f"log_gradients() needs a variable or a name in the second place of pair {index}, but got "
            f"{type(key).__name__}. Pairs go in the order (gradient, variable)."
        )
    kinds = (tf.Tensor, tf.IndexedSlices, np.ndarray, np.generic, float)
    if not (gradient is None or isinstance(gradient, kinds) or hasattr(gradient, "dense_shape")):
        raise TypeError(
            f"log_gradients() needs a tensor, an array or None in the first place of pair {index}, but got "
            f"{type(gradient).__name__}. Pairs go in the order (gradient, variable)."
        )
    return gradient, parameter_path(key) if isinstance(key, str) else key


def _has_eager_variables(pairs: Sequence[tuple[Any, Any]]) -> bool:
    """Whether these variables can be read here, and not only through a session."""
    variables = [getattr(key, "_value", key) for _, key in pairs if not isinstance(key, str)]
    return bool(variables) and not any(getattr(each, "_in_graph_mode", True) for each in variables)


def _refuse_session_graph(call: str) -> None:
    import tensorflow as tf

    if not tf.executing_eagerly() and not tf.inside_function():
        raise TypeError(
            f"{call}() got the tensors of a tf.compat.v1 graph, which have no values yet. Pass what "
            "Session.run returns to run.log_gradients(zip(values, variables)), or use gradwatch.SessionHook."
        )
