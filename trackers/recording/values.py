"""Turns what a user logs into floats, without waiting for a GPU."""

import math
import operator
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any, Protocol

import numpy as np

from ...core.errors import LimitError
from ...core.limits import MAX_SERIES, MAX_STEP, MAX_TEXT_LENGTH, check_name

_FLOATS = frozenset({float, np.float64, np.float32, np.float16})
_NUMBERS = _FLOATS | {int, bool, np.int64, np.int32}
_MAX_DEPTH = 32
MOST_SERIES_OF_AN_ARRAY = 128


class Pending(Protocol):
    """Values on their way from a device."""

    def ready(self) -> bool:
        """Whether `result` would return at once."""

    def result(self) -> Mapping[str, float]: ...


@dataclass
class Extras:
    """What a call holds besides numbers under known names."""

    series: list[str]  # the names of all its numbers, pending or not
    texts: dict[str, str]
    pending: list[Pending] = field(default_factory=list)
    torch_tensors: dict[str, Any] = field(default_factory=dict)  # on a device
    jax_arrays: dict[str, Any] = field(default_factory=dict)  # that are still being computed
    tensorflow_tensors: dict[str, Any] = field(default_factory=dict)  # on a device
    arrays: dict[str, Any] = field(default_factory=dict)  # too large to give each value a series
    array_name: str | None = None  # that of any array in the call, large or small

    @property
    def names(self) -> tuple[Hashable, ...]:
        """All that takes part in the step rules."""
        records = (("text", self.texts), ("histogram", self.arrays))
        return (*self.series, *((kind, check_name(name, "A name")) for kind, own in records for name in own))


def convert(values: Mapping[Any, Any], known: set[str]) -> tuple[Mapping[str, float], Extras | None]:
    """Check and convert a whole call, so that nothing of it is stored if one value is of no use.

    `known` has names that were checked before. Plain numbers under those need no more work.
    """
    if type(values) is dict and known.issuperset(values):
        if _FLOATS.issuperset(map(type, values.values())):
            return values, None
        if _NUMBERS.issuperset(map(type, values.values())):
            with suppress(OverflowError):  # which is named below
                return dict(zip(values, map(float, values.values()), strict=True)), None
        elif quick := _with_torch_scalars(values):
            return quick
    if not isinstance(values, Mapping):
        raise TypeError(
            f'log() takes a mapping, as in {{"train/loss": loss}}, but got {type(values).__name__}.'
        )
    flat: dict[str, Any] = {}
    _flatten(values, "", flat, 0)
    shapes = {name: shape for name, value in flat.items() if (shape := _array_shape(value)) is not None}
    arrays = {name: flat.pop(name) for name in shapes}
    for name, shape in shapes.items():
        if math.prod(shape) <= MOST_SERIES_OF_AN_ARRAY:
            _flatten(_elements(name, arrays.pop(name), shape), "", flat, 0)
    texts = {name: str.__str__(flat[name])[:MAX_TEXT_LENGTH] for name in flat if isinstance(flat[name], str)}
    flat = {name: value for name, value in flat.items() if name not in texts and not _is_absent(value)}
    numbers: dict[str, float] = {}
    extras = Extras(list(flat), texts, arrays=arrays, array_name=next(iter(shapes), None))
    for name, value in flat.items():
        if isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64):
            numbers[name] = _to_float(name, value)
        elif hasattr(value, "is_cpu") and hasattr(value, "numel"):  # PyTorch
            _check_scalar(name, value, is_real=not value.is_complex())
            if value.is_meta:
                raise TypeError(f"log() got a tensor on the meta device for {name!r}, which has no value.")
            placements = getattr(value, "placements", None)
            if placements and not all(placement.is_replicate() for placement in placements):
                raise TypeError(
                    f"The value of {name!r} is a DTensor, and this rank holds only its own share of it. "
                    "Call .full_tensor() on it, on every rank."
                )
            if value.is_cpu and placements is None:
                numbers[name] = float(value.item())
            else:
                extras.torch_tensors[name] = value
        elif hasattr(value, "shape") and hasattr(value, "dtype"):
            tensor = _snapshot(name, value)
            if hasattr(tensor, "is_ready") and not tensor.is_ready():
                extras.jax_arrays[name] = tensor
            elif "CPU" not in getattr(tensor, "backing_device", "CPU"):
                extras.tensorflow_tensors[name] = tensor
            else:
                numbers[name] = _only_value(tensor)
        else:
            raise TypeError(
                f"log() needs a number for {name!r}, but got {_describe(value)}. {_advice(value)}"
            )
    return numbers, extras


def _with_torch_scalars(values: dict[str, Any]) -> tuple[dict[str, float], Extras | None] | None:
    """Convert the usual call of a PyTorch loop. Give None for any value that needs a closer look."""
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", None)
    numbers, on_device = {}, {}
    for name, value in values.items():
        if type(value) in _FLOATS:
            numbers[name] = value
        elif type(value) is not tensor_class or value.ndim or not value.is_floating_point():
            return None
        elif value.is_cpu:
            numbers[name] = value.item()
        elif value.is_cuda:
            on_device[name] = value
        else:
            return None
    return numbers, Extras(list(values), {}, torch_tensors=on_device) if on_device else None


def as_step(step: Any) -> int:
    """Accept any whole number: a NumPy integer, a tensor, a variable, or a float such as 1e6."""
    try:
        whole = operator.index(step)
    except TypeError:
        try:
            number = float("nan") if isinstance(step, str | bytes) else float(step)
        except (TypeError, ValueError):
            number = float("nan")
        if not number.is_integer():
            raise TypeError(f"step must be a whole number, but got {_describe(step)}.") from None
        whole = int(number)
    if abs(whole) > MAX_STEP:
        raise LimitError(f"step must be within ±2**53, but got {whole}.")
    return int(whole)


def _flatten(values: Mapping[Any, Any], prefix: str, flat: dict[str, Any], depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError(f"log() got mappings nested over {_MAX_DEPTH} deep. Does one contain itself?")
    if len(flat) + len(values) > MAX_SERIES:
        raise LimitError(f"A run may have {MAX_SERIES:,} series, and this one call has more.")
    for key, value in values.items():
        # Under a name, whole numbers make natural keys: {"recall": {0: ..., 1: ...}}.
        if not isinstance(key, str) and not (prefix and isinstance(key, int | np.integer)):
            raise TypeError(f"log() needs strings as names, but got the key {_describe(key)}.")
        name = f"{prefix}{key}" if prefix else str.__str__(key)
        if isinstance(value, Mapping):
            _flatten(value, f"{name}/", flat, depth + 1)
        elif name in flat:
            raise ValueError(
                f"log() got {name!r} twice in one call, once through a nested mapping. Rename one."
            )
        else:
            flat[name] = value


def _array_shape(value: Any) -> tuple[int, ...] | None:
    """The shape of a list or an array. None for anything else, and for an array of one value."""
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        first = _array_shape(value[0]) if value and value[0] is not value else None
        return (len(value), *(first or ()))
    if not (hasattr(value, "shape") and hasattr(value, "dtype")) or _is_symbolic(value):
        return None
    return None if math.prod(shape := tuple(value.shape)) == 1 or hasattr(value, "placements") else shape


def _elements(name: str, value: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """Each value under its index. Those of a tensor stay on its device."""
    if not isinstance(value, Sequence):
        value = value.to_numpy() if hasattr(value, "to_numpy") else value
        return {"/".join([name, *map(str, at)]): value[at] for at in np.ndindex(shape)}
    elements: dict[str, Any] = {}
    for index, each in enumerate(value):
        inner, part = _array_shape(each), name if len(value) == 1 else f"{name}/{index}"
        elements |= {part: each} if inner is None or each is value else _elements(part, each, inner)
    return elements


def _is_symbolic(value: Any) -> bool:
    return type(value).__name__ in ("SymbolicTensor", "KerasTensor") or "Tracer" in type(value).__name__


def _is_absent(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType"  # pandas's


def _to_float(name: str, value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"log() got an integer for {name!r} that is too large for a float.") from None


def _only_value(array: Any) -> float:
    try:
        return float(np.asarray(array).item())
    except (TypeError, RuntimeError):  # CuPy's arrays refuse to become NumPy's, as do torch's inside Keras
        return float(array.item())


def _snapshot(name: str, value: Any) -> Any:
    """The present value of a NumPy array, or of a TensorFlow, Keras or JAX tensor or variable."""
    if _is_symbolic(value):
        raise TypeError(
            f"log() got a symbolic tensor for {name!r}, which has no value yet. "
            "Return it from the compiled function, and log it outside."
        )
    kind = str(getattr(value.dtype, "name", value.dtype))
    _check_scalar(name, value, is_real=kind.startswith(("float", "bfloat", "int", "uint", "bool")))
    if hasattr(value, "mask") and hasattr(value, "filled"):
        return value.astype(float).filled(np.nan)  # a masked value, such as the mean of nothing, is not 0
    if hasattr(value, "assign"):  # a variable; Keras's has a backend's variable as its value
        value = value if hasattr(value, "read_value") else value.value
        return value.read_value() if hasattr(value, "read_value") else value
    return value


def _check_scalar(name: str, value: Any, *, is_real: bool) -> None:
    if not is_real:
        raise TypeError(f"log() needs a real number for {name!r}, but got an array of {value.dtype}.")
    shape = value.shape
    if any(size != 1 for size in shape):
        raise TypeError(
            f"log() needs one number for {name!r}, but got {type(value).__name__} of shape {tuple(shape)}. "
            "Reduce it first, with its mean for example."
        )


def _describe(value: object) -> str:
    return "None" if value is None else f"{type(value).__name__} {value!r:.60}"


def _advice(value: object) -> str:
    if callable(value):
        return "Did you mean to call it?"
    return "Log one number for each name."
