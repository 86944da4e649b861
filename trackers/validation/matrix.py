"""A confusion matrix as its non-zero cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

DENSE_CLASSES = 2048  # 32 MiB of counts

Counts = NDArray[Any]  # int64, or float64 where sample weights make them fractions


def whole_if_possible(counts: Counts) -> Counts:
    """Give int64 counts, unless some are no whole numbers."""
    whole = counts.astype(np.int64)
    return whole if np.array_equal(whole, counts) else counts


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """What `val.confusion` is when there are too many classes for an array. Rows are true classes.

    `complete` is false when there were so many kinds of mistake that the rarest were dropped. The diagonal
    is always whole. With SciPy: `coo_array((m.counts, (m.rows, m.columns)), m.shape)`.
    """

    shape: tuple[int, ...]
    rows: Counts
    columns: Counts
    counts: Counts
    complete: bool = True

    def __getitem__(self, cell: tuple[int, int]) -> float:
        row, column = (range(self.shape[0])[index] for index in cell)
        count: float = self.counts[(self.rows == row) & (self.columns == column)].sum().item()
        return count

    def sum(self, axis: int | None = None) -> Any:
        """Add up all cells, each column (`axis=0`) or each row (`axis=1`)."""
        if axis is None:
            return self.counts.sum().item()
        return np.bincount((self.columns, self.rows)[axis], self.counts, self.shape[0]).astype(
            self.counts.dtype
        )

    def diagonal(self) -> Counts:
        """Give each class's number of right answers."""
        right = self.rows == self.columns
        return np.bincount(self.rows[right], self.counts[right], self.shape[0]).astype(self.counts.dtype)

    def toarray(self) -> Counts:
        """Give the dense form. A multilabel matrix is (labels, 2, 2), with `columns` over its four cells."""
        dense = np.zeros(self.shape, self.counts.dtype)
        dense.reshape(self.shape[0], -1)[self.rows, self.columns] = self.counts
        return dense


def for_user(matrix: SparseMatrix) -> "Counts | SparseMatrix":
    """Give an array wherever one is of a reasonable size."""
    return matrix if len(matrix.shape) == 2 and matrix.shape[0] > DENSE_CLASSES else matrix.toarray()
