"""A confusion matrix as its non-zero cells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

DENSE_CLASSES = 2048  # 32 MiB of counts

Counts = NDArray[np.int64]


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

    def __getitem__(self, cell: tuple[int, int]) -> int:
        row, column = (range(self.shape[0])[index] for index in cell)
        return int(self.counts[(self.rows == row) & (self.columns == column)].sum())

    def sum(self, axis: int | None = None) -> int | Counts:
        """Add up all cells, each column (`axis=0`) or each row (`axis=1`)."""
        if axis is None:
            return int(self.counts.sum())
        return np.bincount((self.columns, self.rows)[axis], self.counts, self.shape[0]).astype(np.int64)

    def diagonal(self) -> Counts:
        """Give each class's number of right answers."""
        right = self.rows == self.columns
        return np.bincount(self.rows[right], self.counts[right], self.shape[0]).astype(np.int64)

    def toarray(self) -> Counts:
        """Give the dense form. A multilabel matrix is (labels, 2, 2), with `columns` over its four cells."""
        dense = np.zeros(self.shape, np.int64)
        dense.reshape(self.shape[0], -1)[self.rows, self.columns] = self.counts
        return dense


def for_user(matrix: SparseMatrix) -> "Counts | SparseMatrix":
    """Give an array wherever one is of a reasonable size."""
    return matrix if len(matrix.shape) == 2 and matrix.shape[0] > DENSE_CLASSES else matrix.toarray()
