"""Follows a TensorFlow loop of the script's own: watches each model when its optimizer is first used."""

import gc
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ....core.names import LOSS
from ...recording.patches import patch
from .imports import ImportWatch
from .script_run import ScriptRun


class TapeLoop:
    def __init__(self, script: ScriptRun) -> None:
        self._script = script
        self._series: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # by optimizer
        self._names: list[str | None] = []
        self._losses: list[tuple[set[int], Any]] = []  # each with the variables that it was differentiated by

    def install(self, imports: ImportWatch) -> None:
        imports.after("tensorflow", lambda m: patch(m.GradientTape, "gradient", self._gradient))
        for package in ("keras", "tf_keras"):
            imports.after(package, lambda m: patch(m.optimizers.Optimizer, "apply_gradients", self._apply))

    def _gradient(
        self, gradient: Callable[..., Any], tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        tf = sys.modules["tensorflow"]
        if self._script.follows_loop and tf.executing_eagerly() and getattr(target, "shape", None) == ():
            self._losses = [*self._losses[-63:], (set(map(id, tf.nest.flatten(sources))), target.numpy)]
        return gradient(tape, target, sources, *args, **kwargs)

    def _apply(
        self, apply: Callable[..., Any], optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not (self._script.follows_loop and self._script.is_automatic and "tensorflow" in sys.modules):
            return apply(optimizer, grads_and_vars, *args, **kwargs)
        pairs, guard = list(grads_and_vars), self._script.warnings.guard("following a TensorFlow loop")
        with self._script.trainer_at_work():  # an optimizer may call the one inside it
            if optimizer not in self._series:
                self._series[optimizer] = LOSS
                with guard:
                    self._watch(optimizer, [variable for _, variable in pairs])
                result = optimizer.apply_gradients(pairs, *args, **kwargs)  # now through the watch
            else:
                result = apply(optimizer, pairs, *args, **kwargs)
        with guard:
            self._log_loss(optimizer, {id(variable) for _, variable in pairs})
        return result

    def _watch(self, optimizer: Any, variables: list[Any]) -> None:
        run, model = self._script.run(), _model_of(variables)
        if not self._names:
            self._script.pass_earlier_steps()
        # A later optimizer cannot be foreseen, so the first model has no name.
        name = f"{getattr(model, 'name', 'model')}" if self._names else None
        name = f"{name}_{len(self._names)}" if name and name in self._names else name
        self._names.append(name)
        self._series[optimizer] = f"{LOSS}_{name}" if name else LOSS
        run.watch(model, optimizer, name=name)

    def _log_loss(self, optimizer: Any, variables: set[int]) -> None:
        own = [read for sources, read in self._losses if sources & variables]
        self._losses = [each for each in self._losses if not each[0] & variables]
        if own and sys.modules["tensorflow"].executing_eagerly():
            self._script.run().log({self._series[optimizer]: sum(float(read()) for read in own)})
        else:
            self._script.warnings.once(
                "launcher loss",
                "The loss cannot be told in this loop, as inside a tf.function. All else is tracked. "
                "To chart it, call gradwatch.start() and run.log() in the script.",
            )


def _model_of(variables: list[Any]) -> Any:
    """The smallest model that has all these variables, or else the variables by name."""
    bases = [sys.modules["tensorflow"].Module]
    bases += [sys.modules[name].layers.Layer for name in ("keras", "tf_keras") if name in sys.modules]
    wanted, whole = set(map(id, variables)), []
    for each in gc.get_objects():
        if issubclass(type(each), tuple(bases)) and not hasattr(each, "apply_gradients"):
            with suppress(ValueError):  # Keras 2's answer for a model that is not built
                if wanted <= (own := set(map(id, each.trainable_variables))):
                    whole.append((len(own), not hasattr(each, "fit"), each))
    if whole:
        return min(whole, key=lambda entry: entry[:2])[2]
    return {getattr(v, "path", None) or f"{v.name}_{index}": v for index, v in enumerate(variables)}
