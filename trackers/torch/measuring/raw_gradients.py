"""What happens to a model's gradients between the backward pass and the optimizer: clipping and unscaling."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ...gradients.reporter import Reporter
from ..hooks import clipping
from ..hooks.optimizers import held
from ..internals import loss_scale
from ..tensors import Norms, capturing, gradients_of, norms_by_path


@dataclass
class Raw:
    """What became known of one step's gradients before the optimizer got them."""

    norms: Norms | float | None = None  # before clipping: each parameter's, or the total
    at_clipping: bool = False  # taken as torch began to clip, and not at the end of the backward pass
    unscaled_by_then: Collection[int] = ()  # the parameters that were unscaled when `norms` was taken
    scale: Tensor | float | None = None
    unscaled: set[int] = field(default_factory=set)  # identities of parameters
    skipped: Any = None  # true if loss scaling leaves this step out
    skipped_on_overflow: bool = False  # the optimizer will decide that for itself


class RawGradients:
    """Takes the norm before clipping, and notes which gradients still carry a loss scale."""

    def __init__(
        self,
        reporter: Reporter,
        tensors: Callable[[], Mapping[str, Tensor]],
        cpu_total: Callable[[], float | None],
    ) -> None:
        self._recorder = reporter.recorder
        self._tensors = tensors
        self._cpu_total = cpu_total
        self._raw = Raw()
        self._clipped_steps = 0  # how many steps in a row torch's functions have clipped
        clipping.listen(self)

    @property
    def needs_backward(self) -> bool:
        """Whether the loop may clip by hand, which only the norm at the end of backward can show."""
        return self._clipped_steps < 2

    def restart(self) -> None:
        """The gradients have changed, so what was known of them no longer holds."""
        self._raw = Raw()

    def after_backward(self) -> None:
        with self._recorder.warnings.guard("measuring the unclipped norm"):
            self._measure()

    def will_clip(self, gradients: Iterable[Any]) -> None:
        if self._raw.at_clipping:
            return  # the first call saw all the gradients whole, even if it clipped only some
        with self._recorder.warnings.guard("measuring the unclipped norm"):
            given = {id(gradient) for gradient in gradients if gradient is not None}
            # A rank's shard may be empty, and it must still do as the others do.
            if not given or any(t.is_leaf and id(t.grad) in given for t in self._tensors().values()):
                self._measure()
                self._raw.at_clipping = True

    def has_unscaled(self, scaler: Any, optimizer: Optimizer) -> None:
        with self._recorder.warnings.guard("following the loss scale"):
            own = held([optimizer]).intersection(map(id, self._tensors().values()))
            if own:
                self._raw.scale = loss_scale(scaler)
                self._raw.unscaled |= own

    def take(self, optimizer: Optimizer | None, scaler: Any = None) -> Raw:
        """End a step. `scaler` is the one that was passed to an optimizer that unscales for itself."""
        raw, self._raw = self._raw, Raw()
        self._clipped_steps = self._clipped_steps + 1 if raw.at_clipping else 0
        raw.skipped = getattr(optimizer, "found_inf", None)
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:
            raw.scale = scale
        elif scaler is not None:
            raw.scale, raw.skipped_on_overflow = loss_scale(scaler), True
        return raw

    def close(self) -> None:
        clipping.stop(self)
        self._tensors = dict

    def _measure(self) -> None:
        raw = self._raw
        raw.unscaled_by_then = frozenset(raw.unscaled)
        raw.norms = self._cpu_total()
        if raw.norms is None and not capturing():
            with torch.no_grad():
                raw.norms = norms_by_path(gradients_of(self._tensors()))
