"""Measures of a loss curve that several rules share."""

import numpy as np

from .curve import Curve, Floats, Ints, median


def opening(loss: Curve) -> float:
    """Where the loss began. A noisy one needs several points to tell, unless it blew up at once."""
    first = float(loss.values[0])
    if len(loss) < 6 or scatter(loss[:40]) < 0.25:
        return first
    early = loss[: min(9, len(loss) // 3)].mean()
    if first > 0 and early > 4 * first and (scatter(loss[-500:]) < 0.8 or early > 1e6 * first):
        return first
    return early


def scatter(loss: Curve) -> float:
    """The noise in the logarithm: about 0.1 to 0.7 for usual batches, and over 1 for a batch of one."""
    changes = np.diff(np.log(loss.values[loss.values > 0]))
    return 1.048 * median(np.abs(changes - median(changes))) if len(changes) > 1 else 0.0


def levels(loss: Curve, width: int) -> tuple[Ints, Floats]:
    """The median of each block of `width` points, with the index at which it starts."""
    blocks = len(loss) // width
    ordered = np.sort(loss.means[: blocks * width].reshape(blocks, width), axis=1)
    return np.arange(blocks) * width, ordered[:, width // 2]


def trailing(values: Floats, choose: np.ufunc, width: int) -> Floats:
    """The extreme of each point and those before it. `width` is a power of two."""
    extremes, reach = values.copy(), 1
    while reach < min(width, len(values)):
        extremes[reach:] = choose(extremes[reach:], extremes[:-reach])
        reach *= 2
    return extremes


def fall(earlier: Curve, later: Curve) -> tuple[float, float]:
    """How much lower the mean of `later` is, and the standard error of that."""
    spread = max(earlier.noise(), later.noise())
    return earlier.mean() - later.mean(), spread * float(np.sqrt(1 / earlier.total + 1 / later.total))
