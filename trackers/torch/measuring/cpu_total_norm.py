"""The total gradient norm of a model on the CPU, at steps that record no parameter's own norm.

On a CPU the tracker's time adds directly to the step's, so this makes as few Python calls as it can.
Any unusual gradient is left to `Measurer`.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from ..internals import each_norm
from ..tensors import LARGE, TINY, row_norms


class CpuTotalNorm:
    """Valid while the same parameters have gradients as when it was made."""

    def __init__(self, tensors: Mapping[str, Tensor], gradients: Mapping[str, Tensor]) -> None:
        self.usable = bool(gradients) and all(map(_is_ordinary, gradients.values()))
        self._small = [tensors[path] for path, gradient in gradients.items() if gradient.numel() <= LARGE]
        self._large = [tensors[path] for path, gradient in gradients.items() if gradient.numel() > LARGE]
        self._without = [
            tensor for path, tensor in tensors.items() if path not in gradients and tensor.is_leaf
        ]

    def measure(self) -> float | None:
        """The total, or None if the gradients are not as they were, or it is not finite or is tiny."""
        if not self.usable or (self._without and any(t.grad is not None for t in self._without)):
            return None
        try:
            gradients = [tensor.grad for tensor in self._small]
            if self._large:
                gradients += [row_norms(tensor.grad, torch.float32) for tensor in self._large]  # type: ignore[arg-type]
            norms = each_norm(gradients, torch.float32)
        except (TypeError, AttributeError, RuntimeError):  # a gradient has become None, sparse or float64
            return None
        values = [norm.item() for norm in norms if norm.is_cpu]
        total = math.hypot(*values)
        return total if len(values) == len(norms) and TINY < total < math.inf else None


def _is_ordinary(gradient: Tensor) -> bool:
    return (
        type(gradient) is Tensor
        and gradient.is_cpu
        and gradient.layout is torch.strided
        and gradient.dtype in (torch.float32, torch.bfloat16, torch.float16)
    )
