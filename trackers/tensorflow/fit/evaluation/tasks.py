"""Tells from a model's compiled loss what kind of validation its outputs need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ... import internals, versions

Outputs = Literal["logits", "probabilities"]

_ONE_CLASS = ("sparse_categorical_crossentropy", "categorical_crossentropy", "categorical_focal_crossentropy")
_EACH_LABEL = ("binary_crossentropy", "binary_focal_crossentropy")
_REGRESSION = ("mean_squared_", "mean_absolute_", "huber", "log_cosh")


@dataclass(frozen=True)
class Inferred:
    task: str | None
    outputs: Outputs | None
    ignore_index: int | None = None
    divides_by_weights: bool = False  # and not, as is Keras's way, by the number of examples


def infer(loss: Any, shape: Sequence[int], activated: bool) -> Inferred:
    """`shape` is that of a batch's outputs, and `activated` says that they come from a softmax or sigmoid."""
    loss = versions.imported()[0].losses.get(loss) if isinstance(loss, str) else loss
    function = getattr(loss, "fn", loss)
    is_builtin = versions.is_builtin(function)
    name = getattr(function, "__name__", "") if is_builtin else ""
    settings = internals.loss_arguments(loss)
    takes_probabilities = name in (*_ONE_CLASS, *_EACH_LABEL) and not settings.get("from_logits")
    known: Outputs | None = "logits" if name else None
    outputs = "probabilities" if activated or takes_probabilities else known
    task: str | None = None
    if name.startswith(_REGRESSION):
        task = "regression"
    elif name in _EACH_LABEL:
        task = "binary" if len(shape) == 1 or shape[-1] == 1 else "multilabel"
    elif name in _ONE_CLASS and settings.get("axis", -1) in (-1, len(shape) - 1):
        task = "tokens" if len(shape) == 3 else "multiclass"
    by_weights = getattr(loss, "reduction", None) == "mean_with_sample_weight"
    return Inferred(task, outputs, settings.get("ignore_class"), by_weights)


def by_output(model: Any, structure: Any) -> dict[str, Any]:
    """Outputs, targets or losses by the name of their output. A sole one has the empty name."""
    if isinstance(structure, Mapping):
        named = {str(key): value for key, value in structure.items()}
    elif isinstance(structure, list | tuple):
        names = list(getattr(model, "output_names", None) or ())
        numbered = [f"output_{index}" for index in range(len(structure))]
        named = dict(zip(names if len(names) == len(structure) else numbered, structure, strict=True))
    else:
        return {"": structure}
    return {"": next(iter(named.values()))} if len(named) == 1 else named
