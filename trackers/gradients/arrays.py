"""Gradients that arrive as NumPy arrays, as they do from a `Session.run`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .histogram import stride
from .measurement import Measurement
from .reporter import Reporter


def array_norm(values: NDArray[Any]) -> float:
    """The L2 norm, accumulated in float64."""
    flat = np.abs(values).ravel() if np.iscomplexobj(values) else values.ravel()
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.einsum("i,i->", flat, flat, dtype=np.float64)))


def log_arrays(reporter: Reporter, gradients: Mapping[str, Any]) -> None:
    """Record one optimizer step from a mapping of parameter paths to arrays, or to None."""
    arrays = {path: _numeric(path, value) for path, value in gradients.items() if value is not None}
    if not reporter.recorder.enabled:
        return
    step = reporter.claim()
    with reporter.recorder.warnings.guard("recording gradients"):
        due = reporter.schedule.advance(step)
        reporter.describe(clipping="unknown")
        reporter.missing(step, [path for path in gradients if path not in arrays], due.sample)
        norms = {path: array_norm(values) for path, values in arrays.items()}
        reporter.report(step, Measurement(gradient_norms=norms), due.sample)
        if due.histograms:
            for path, values in arrays.items():
                sample = values.real.ravel()[:: stride(values.size)]
                reporter.histogram(step, "gradients", path, sample, values.size)


def _numeric(path: str, value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    if not np.can_cast(array.dtype, np.complex128):
        raise TypeError(
            f"log_gradients() needs a tensor, an array or None as the gradient of {path!r}, but got "
            f"{type(value).__name__}. Pairs go in the order (gradient, variable)."
        )
    return array
