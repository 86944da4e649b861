"""Choose the array operations for a batch. A framework is touched only when the batch comes from it."""

import sys
from typing import Any

from .ops import NUMPY, Array, Fetched, HostPart, Ops, Part

__all__ = ["NUMPY", "Array", "Fetched", "HostPart", "Ops", "Part", "ops_for"]


def ops_for(*values: Any) -> Ops:
    """Work where the values are: on the first one's accelerator, or failing that as the first one asks."""
    found = [_ops_of(value) for value in values if value is not None]
    return next((ops for ops in found if not ops.on_host), found[0] if found else NUMPY)


def _ops_of(value: Any) -> Ops:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        from .torch_ops import torch_ops

        return torch_ops(value.device)
    if (tensorflow := sys.modules.get("tensorflow")) and tensorflow.is_tensor(value):
        from .tensorflow_ops import tensorflow_ops

        return tensorflow_ops(value)
    return NUMPY
