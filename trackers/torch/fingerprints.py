"""A few weights, read after each optimizer step and again before the next, to catch a reset."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..gradients.reporter import Reporter
from .transfer import Arrays, Deferred, deliver
from .tree import is_built

_MATRICES = 4
_VALUES = 64
_FEWEST_VALUES = 32
_STEPS_A_TRANSFER = 16


class Fingerprints:
    """An initializer can run again at any step, and through `.data` it leaves no other trace."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._chosen: dict[str, Tensor] = {}
        self._left: Tensor | None = None
        self._steps: list[int] = []
        self._pairs: list[Tensor] = []

    def choose(self, weights: Mapping[str, Tensor]) -> None:
        """Pick matrices from the first layer to the last, on one device."""
        matrices = [(path, w) for path, w in weights.items() if _suits(w)]
        matrices = [(path, w) for path, w in matrices if w.device == matrices[0][1].device]
        picks = np.linspace(0, len(matrices) - 1, min(_MATRICES, len(matrices))).round()
        chosen = dict(matrices[int(pick)] for pick in picks)
        if [(p, id(w)) for p, w in chosen.items()] != [(p, id(w)) for p, w in self._chosen.items()]:
            self.send()
            self._chosen, self._left = chosen, None

    def after_step(self) -> None:
        """Note the weights as the optimizer left them."""
        self._left = self._take()

    def before_step(self, step: int) -> None:
        """Note the weights as the optimizer finds them."""
        if (found := self._comparable()) is not None and self._left is not None:
            if self._pairs and (found.device, found.shape) != (self._pairs[0].device, self._pairs[0].shape):
                self.send()
            self._steps.append(step)
            self._pairs += [self._left, found]
        if len(self._steps) >= _STEPS_A_TRANSFER:
            self.send()

    def changed(self) -> Tensor | None:
        """Whether the weights differ from how they were last left, if that can be told."""
        found = self._comparable()
        return None if found is None or self._left is None else (found != self._left).any()

    def send(self) -> None:
        """Have the pairs so far compared on the host."""
        steps, pairs, self._steps, self._pairs = self._steps, self._pairs, [], []
        if not steps:
            return
        paths = list(self._chosen)
        ends = np.cumsum([min(_VALUES, weight.numel()) for weight in self._chosen.values()])[:-1]

        def compare(arrays: Arrays) -> None:
            left, found = arrays[0][0::2], arrays[0][1::2]
            for index in np.flatnonzero((left != found).any(axis=1)):
                samples = zip(np.split(left[index], ends), np.split(found[index], ends), strict=True)
                self._reporter.evidence.between_steps(steps[index], dict(zip(paths, samples, strict=True)))

        deliver(self._reporter.recorder, steps[-1], Deferred([torch.stack(pairs)], compare))

    def _comparable(self) -> Tensor | None:
        found, left = self._take(), self._left
        same = (
            found is not None
            and left is not None
            and (found.device, found.shape) == (left.device, left.shape)
        )
        return found if same else None

    def _take(self) -> Tensor | None:
        weights = list(self._chosen.values())
        if not weights or any(weight.device != weights[0].device for weight in weights):
            return None
        # The end of the storage: an embedding's first row is often padding, and all zero.
        views = []
        for weight in weights:
            count = min(_VALUES, weight.numel())
            views.append(weight.as_strided((count,), (1,), weight.storage_offset() + weight.numel() - count))
        return torch.cat(views)


def _suits(weight: Tensor) -> bool:
    return (
        is_built(weight)
        and type(weight) in (Tensor, torch.nn.Parameter)
        and weight.requires_grad
        and weight.is_floating_point()
        and weight.layout is torch.strided
        and weight.ndim > 1
        and weight.numel() >= _FEWEST_VALUES
    )
