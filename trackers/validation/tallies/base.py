"""What every tally does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from ..arrays import HostPart, Part
from ..report import Report

Chunk = TypeVar("Chunk")


class Tally(ABC, Generic[Chunk]):
    """A metric in three stages: `reduce` on the batch's device, `add` on the host, `report` at the end."""

    @abstractmethod
    def reduce(self, chunk: Chunk) -> Iterator[Part]:
        """Reduce a chunk to small arrays on its own device, reading none of its values."""

    def flush(self) -> Iterator[Part]:
        """Reduce whatever `reduce` has held back."""
        yield from ()

    @abstractmethod
    def add(self, part: HostPart) -> None:
        """Take in a part that `reduce` gave here, or that `export` gave on another rank."""

    @abstractmethod
    def export(self) -> Iterator[HostPart]:
        """Give all that was added so far, as parts."""

    @abstractmethod
    def report(self, report: Report) -> None:
        """Add the metrics to `report`. A tally may read and correct what the ones before it wrote."""


class SumTally(Tally[Chunk]):
    """A tally whose parts simply add up, name by name."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}

    def add(self, part: HostPart) -> None:
        for name, value in part.items():
            self.sums[name] = self.sums.get(name, 0.0) + np.asarray(value, np.float64)

    def export(self) -> Iterator[HostPart]:
        yield self.sums
