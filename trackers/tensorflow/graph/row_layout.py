"""The three kinds of row that an optimizer step yields, and where each number stands in them.

step       gradient squares, (loss scale, rate, is a sample, unclipped squares), fingerprints before, after
sample     weight squares, dead sums, update squares
histogram  input values, weight values, gradient values
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

from ....db.model import Floats
from ...gradients.histogram import HISTOGRAM_VALUES
from .reductions import sample_size

Kind = Literal["step", "sample", "histogram"]
KINDS: tuple[Kind, ...] = ("step", "sample", "histogram")
INPUT_VALUES = 1024
_FINGERPRINT_VALUES = 64
_HISTOGRAM_BUDGET = 2**18


@dataclass(frozen=True)
class Slot:
    """One variable of a step. With gradients given by name alone, `variable` is None."""

    key: Any  # the variable's identity, or that name
    variable: Any
    shape: tuple[int, ...]
    has_gradient: bool
    unit_axis: int | None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_large_matrix(self) -> bool:
        return len(self.shape) > 1 and self.count >= _FINGERPRINT_VALUES // 2


@dataclass(frozen=True)
class Settings:
    """What the numbers of a step mean."""

    optimizer: str | None = None  # its class
    scales_loss: bool = False  # dynamically, so that a step which overflows is skipped
    accumulation: int = 1
    clipping: Literal["before", "after", "unknown"] = "unknown"
    has_unclipped: bool = False  # whether the loop has clipped, and the gradients before that are known


@dataclass(eq=False)
class Layout:
    """It stays the same while an optimizer is given the same variables, and gradients for the same ones."""

    slots: Sequence[Slot]
    settings: Settings
    input_layer: tuple[str, bool] | None = None  # its path, and whether it rescales its input

    @cached_property
    def gradients(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.has_gradient]

    @cached_property
    def weights(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.variable is not None]

    @cached_property
    def updated(self) -> list[Slot]:
        return self.weights if self.settings.optimizer else []

    @cached_property
    def kernels(self) -> list[Slot]:
        return [slot for slot in self.gradients if slot.unit_axis is not None]

    @cached_property
    def fingerprints(self) -> list[tuple[Slot, int]]:
        """The first and last matrix, with how many of their last values are compared between steps.

        The first values would not do, since an embedding's first row is often all zero. In a model with no
        large matrix, any variables serve.
        """
        slots = [slot for slot in self.updated if slot.is_large_matrix] or self.updated
        return [(slot, min(_FINGERPRINT_VALUES, slot.count)) for slot in slots[:1] + slots[1:][-1:]]

    @cached_property
    def histogram_limit(self) -> int:
        """The values for one histogram. A model of many tensors gets fewer, to spare its device's memory."""
        return min(HISTOGRAM_VALUES, max(512, _HISTOGRAM_BUDGET // max(1, len(self.slots))))

    @cached_property
    def sizes(self) -> dict[Kind, list[int]]:
        marks = sum(size for _, size in self.fingerprints)
        samples = [sample_size(slot.count, self.histogram_limit) for slot in (*self.weights, *self.gradients)]
        return {
            "step": [len(self.gradients), 4, marks, marks],
            "sample": [len(self.weights), len(self.kernels), len(self.updated)],
            "histogram": [INPUT_VALUES, *samples],
        }

    def split(self, kind: Kind, row: Floats) -> list[Floats]:
        """A row's parts, in the order that the top of this file gives."""
        return [row[start:end] for start, end in pairwise(accumulate(self.sizes[kind], initial=0))]
