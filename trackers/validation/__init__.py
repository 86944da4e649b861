"""Metrics over a whole set, in bounded memory, defined once for PyTorch, TensorFlow and NumPy."""

from .matrix import SparseMatrix
from .validation import Validation

__all__ = ["SparseMatrix", "Validation"]
