"""All that differs between Keras 3 and Keras 2 (`tf_keras`), with the private parts that it takes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from ..recording.patches import patched, replaced

_PACKAGES = ("keras", "tf_keras")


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


# Layers


def sublayers(layer: Any) -> list[Any]:
    if not is_keras2(layer):
        return list(layer._layers)
    metric = package_of(layer).metrics.Metric  # which is a layer there
    return [each for each in layer._flatten_layers(False, False) if not isinstance(each, metric)]


def own_variables(layer: Any) -> tuple[list[Any], list[Any]]:
    """A layer's own variables: those that it would train, and the others."""
    if is_keras2(layer):
        return layer._trainable_weights, layer._non_trainable_weights
    return layer._trainable_variables, layer._non_trainable_variables


def as_keras_runs(owner: Any, call: Callable[..., Any]) -> Callable[..., Any]:
    """Keras 2 lets AutoGraph convert the user's methods, which a wrapper between them must not prevent."""
    if not is_keras2(owner):
        return call
    autograph = sys.modules["tensorflow"].__internal__.autograph
    converted: Callable[..., Any] = autograph.tf_convert(call, autograph.control_status_ctx())
    return converted


# Optimizers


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


def steps_taken(optimizer: Any) -> Any:
    """The optimizer's counter. Unlike Keras 3's `iterations`, it counts each micro-batch."""
    optimizer = inner(optimizer)
    return optimizer.iterations if is_keras2(optimizer) else getattr(optimizer, "_iterations", 0)


def learning_rate(optimizer: Any) -> Any:
    """The rate of the update that is about to be made."""
    if not is_keras2(optimizer):
        return optimizer.learning_rate
    optimizer = inner(optimizer)
    if hasattr(optimizer, "_decayed_lr"):
        return optimizer._decayed_lr("float32")
    rate = optimizer._learning_rate
    return rate(optimizer.iterations) if callable(rate) else rate


# Models


def steps_per_execution(model: Any) -> int:
    steps = model._steps_per_execution if is_keras2(model) else model.steps_per_execution
    return int(steps.numpy() if hasattr(steps, "numpy") else steps or 1)


def is_validating_in_fit(model: Any) -> bool:
    return (
        getattr(model, "_eval_data_handler" if is_keras2(model) else "_eval_epoch_iterator", None) is not None
    )


def allows_batch_hooks(model: Any) -> bool:
    """Keras 2 refuses callbacks that have any under a parameter server."""
    return not getattr(model.distribute_strategy, "_should_use_with_coordinator", False)


def make_step_function(
    model: Any, kind: str, step: Callable[[Any], Any]
) -> tuple[Callable[[Any], Any], bool]:
    """Make a train or test function around `step`, and say whether it takes a plain iterator of batches."""
    maker, name = f"make_{kind}_function", f"{kind}_step"
    is_own = is_builtin(getattr(type(model), maker))
    if is_keras2(model) and kind == "test" and is_own:
        return _keras2_test_function(model, step), True
    with ExitStack() as stack:
        kept = [f"{kind}_function", *(["train_tf_function"] if is_keras2(model) else [])]
        for attribute in kept:
            stack.enter_context(replaced(model, attribute, None))
        stack.enter_context(replaced(model, name, step))
        getattr(model, maker)(force=True)
        function = getattr(model, kept[0])
    if not is_keras2(model):
        return function, is_own

    def run(iterator: Any) -> Any:
        with replaced(model, name, step):  # Keras 2 looks for it whenever it traces
            return function(iterator)

    return run, False


def _keras2_test_function(model: Any, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Keras 2's own fetches its batches inside the graph, and would return only the last one's outputs."""
    tf = sys.modules["tensorflow"]
    strategy = model.distribute_strategy
    if model.jit_compile:
        step = tf.function(step, jit_compile=True, reduce_retracing=True)

    def one_batch(batch: Any) -> Any:
        return strategy.experimental_local_results(strategy.run(step, args=(batch,)))[0]

    function = one_batch if model.run_eagerly else tf.function(one_batch, reduce_retracing=True)
    return lambda iterator: function(next(iterator))


@contextmanager
def following_test_function(model: Any, own: Any) -> Iterator[None]:
    """Keras 2 takes `model.test_function` before it calls a callback. Have it use the present one."""
    module = sys.modules.get(package_of(model).Model.__module__)
    runner = getattr(module, "_TestFunction", None) if is_keras2(model) else None

    def run_step(call: Callable[..., Any], running: Any, *args: Any, **kwargs: Any) -> Any:
        function = model.test_function if running._function is own else running._function
        with replaced(running, "_function", function):
            return call(running, *args, **kwargs)

    with ExitStack() as stack:
        if runner is not None:
            stack.enter_context(patched(runner, "run_step", run_step))
        yield


# Metrics


def mean_increment(metric: Any, values: Any, sample_weight: Any, update: Callable[..., Any]) -> list[Any]:
    """What an update adds to a `Mean`'s total and count, found without touching either."""
    if is_keras2(metric):
        added: list[Any] = []
        variable = SimpleNamespace(assign_add=lambda amount: added.append(amount) or amount)  # type: ignore[func-returns-value]
        stand_in = SimpleNamespace(
            _dtype=metric.dtype, reduction=metric.reduction, total=variable, count=variable
        )
        package_of(metric).metrics.Mean.update_state(stand_in, values, sample_weight=sample_weight)
        return added
    tf = sys.modules["tensorflow"]
    zeros = [(variable, tf.zeros([], variable.dtype)) for variable in (metric.total, metric.count)]
    with package_of(metric).StatelessScope(state_mapping=zeros, initialize_variables=False) as scope:
        update(metric, values, sample_weight=sample_weight)
    return [scope.get_current_value(variable) for variable, _ in zeros]
