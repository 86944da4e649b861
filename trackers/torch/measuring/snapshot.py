"""Copies of weights from before an update, in bounded memory, and none of it an accelerator's."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from torch import Tensor

from ...recording.torch_transfer import Transfer, held_still
from ..tensors import cpu_norms, evenly_sampled, in_memory_order

# Past these, large tensors are sampled: for the memory, and for the time that copies off a device take.
EXACT_BYTES = 512 << 20
EXACT_DEVICE_BYTES = 128 << 20
_SAMPLED_VALUES = 1 << 16


class Snapshot:
    """Remembers weights, to say later how far each has moved. They are this process's parts, as `local`."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        on_device = sum(weight.nbytes for weight in weights.values() if not weight.is_cpu)
        in_all = sum(weight.nbytes for weight in weights.values())
        self.estimated = in_all > EXACT_BYTES or on_device > EXACT_DEVICE_BYTES
        self._open = {path: (index, _form(weight)) for index, (path, weight) in enumerate(weights.items())}
        self._before = Transfer(self._copies(weights.values()))

    def paths(self) -> Collection[str]:
        """Those that have not been compared yet."""
        return self._open.keys()

    def changes(self, weights: Mapping[str, Tensor]) -> "Changes":
        """Start to compare each of `weights` that was copied. Gradients must be switched off."""
        places, now = {}, []
        for path, weight in weights.items():
            index, form = self._open.pop(path, (0, None))
            if form == _form(weight):
                places[path] = index, weight.numel()
                now.append(weight)
        # Weights that are whole on the CPU are compared before they can change again.
        is_prompt = not self.estimated and all(weight.is_cpu for weight in now) and self._before.ready()
        copies = map(in_memory_order, now) if is_prompt else self._copies(now)
        changes = Changes(places, self._before, Transfer(copies))
        if changes.ready():
            changes.norms()
        return changes

    def _copies(self, weights: Iterable[Tensor]) -> Iterator[Tensor]:
        return held_still(
            evenly_sampled(weight, _SAMPLED_VALUES) if self.estimated else in_memory_order(weight)
            for weight in weights
        )


class Changes:
    """How far some weights have moved. The host works that out, once it has both copies."""

    def __init__(self, places: Mapping[str, tuple[int, int]], before: Transfer, after: Transfer) -> None:
        """`places` has each weight's index in `before`, and its size."""
        self._places = places
        self._transfers = [before, after]
        self._norms: dict[str, float] = {}

    def ready(self) -> bool:
        return all(transfer.ready() for transfer in self._transfers)

    def norms(self) -> dict[str, float]:
        if self._transfers:
            before, after = (transfer.tensors() for transfer in self._transfers)
            moved = [before[i].sub_(now) for (i, _), now in zip(self._places.values(), after, strict=True)]
            for (path, (_, size)), sample, norm in zip(
                self._places.items(), moved, cpu_norms(moved), strict=True
            ):
                self._norms[path] = norm * math.sqrt(size / max(sample.numel(), 1))
            self._transfers = []
        return self._norms


def _form(weight: Tensor) -> object:
    return weight.shape, weight.stride(), weight.device, weight.dtype
