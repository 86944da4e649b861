"""What Hugging Face's `Trainer` shows no callback, read from the variables of its loop."""

import inspect
from traceback import walk_stack
from typing import Any

from torch import Tensor


def step_batches() -> Any:
    """The list of micro-batches of the step that begins. None if this version keeps them elsewhere."""
    return _loop_variable("batch_samples")


def step_loss() -> Tensor | None:
    """The latest micro-batch's share of its step's loss, before the trainer filters out NaN."""
    loss = _loop_variable("tr_loss_step")
    return loss.detach() if isinstance(loss, Tensor) else None


def _loop_variable(name: str) -> Any:
    # By the variable's name and not the module's, since a subclass may bring its own copy of the loop.
    frames = (frame for frame, _ in walk_stack(inspect.currentframe()))
    return next((frame.f_locals.get(name) for frame in frames if name in frame.f_code.co_varnames), None)
