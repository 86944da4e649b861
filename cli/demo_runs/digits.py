"""The demo's data: 1,797 handwritten digits of 8 by 8 pixels, as scikit-learn bundles them.

"Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak, UCI Machine Learning Repository.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

CLASSES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SIDE = 8
_VALIDATION = 450
_ZOOM = 4

Pixels = NDArray[np.float32]


@dataclass(frozen=True)
class Digits:
    images: Pixels  # a row of 64 values from 0 to 1 for each
    labels: NDArray[np.int64]


@cache
def load() -> tuple[Digits, Digits]:
    """The training set and the validation set, the same for every run."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = (images[order] / 16).astype(np.float32), labels[order].astype(np.int64)
    return Digits(images[_VALIDATION:], labels[_VALIDATION:]), Digits(
        images[:_VALIDATION], labels[:_VALIDATION]
    )


def sheet(images: Pixels, columns: int) -> Pixels:
    """Many digits as one enlarged picture."""
    tiles = np.pad(images.reshape(-1, columns, SIDE, SIDE), ((0, 0), (0, 0), (1, 1), (1, 1)))
    grid = tiles.transpose(0, 2, 1, 3).reshape(-1, columns * (SIDE + 2))
    enlarged: Pixels = grid.repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1).clip(0, 1)
    return enlarged


def captions(probabilities: Pixels, truths: list[str]) -> str:
    """A sentence for each picture, from a classifier's two best guesses."""
    lines = []
    for truth, row in zip(truths, probabilities, strict=True):
        second, first = np.argsort(row)[-2:]
        doubt = f", or perhaps {CLASSES[second]} ({row[second]:.0%})" if row[second] > 0.1 else ""
        lines.append(f"{truth} reads as {CLASSES[first]} ({row[first]:.0%}){doubt}.")
    return "\n".join(lines)
