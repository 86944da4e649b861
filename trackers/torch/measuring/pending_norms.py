"""One step's numbers: reduced on the device, fetched together, and made into series on arrival."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ...gradients.histogram import HISTOGRAM_VALUES
from ...gradients.measurement import Measurement, combined
from ...gradients.reporter import Reporter
from ...recording.torch_transfer import Transfer
from ..tensors import Norms, evenly_sampled, has_whole_rows, local, norms_by_path, zero_rows

# A section, then a path. The sections are "gradient", "unclipped", "weight", "update", "dead", "rate", and
# "step" for single values.
Numbers = dict[str, dict[str, float]]
WHOLE = ""  # the path of a norm that was taken of all the gradients together
_GRADIENTS = ("gradient", "unclipped")


class PendingNorms:
    """Collects tensors, starts their transfer with `send`, and is then pending until they arrive."""

    def __init__(self, reporter: Reporter, step: int, sample: bool) -> None:
        self.step = step
        self.premature: set[str] = set()  # parameters that may not be updated yet, so a 0 is not stored
        self.scaled: dict[str, Collection[str]] = {}  # by section, the paths that carry the loss scale
        self._reporter = reporter
        self._sample = sample
        self._numbers: Numbers = {}
        self._tensors: list[Tensor] = []
        # What each tensor is: a section and the paths of its elements, or a histogram's section and size.
        self._contents: list[tuple[str, Sequence[str], int | None]] = []
        self._rows: dict[str, int] = {}
        self._transfer = Transfer([])

    def add_norms(self, section: str, tensors: Mapping[str, Tensor]) -> None:
        """Add the norm of each tensor, of which this process may hold only a shard."""
        # Norms arrive by device and dtype; this keeps the model's order.
        self._numbers.setdefault(section, {}).update(dict.fromkeys(tensors, math.nan))
        self.add_measured(section, norms_by_path(tensors))

    def add_measured(self, section: str, norms: Norms) -> None:
        """Add norms that were taken earlier."""
        self._numbers.setdefault(section, {})
        for paths, values in norms:
            self._add(section, paths, values)

    def add_value(self, section: str, name: str, value: Any) -> None:
        """Add one number or one-element tensor as it is now, unless it is None."""
        if isinstance(value, Tensor):
            self._add(section, [name], local(value.detach()).reshape(1).clone())
            value = math.nan  # holds its place
        if value is not None:
            self._numbers.setdefault(section, {})[name] = float(value)

    def add_dead_units(self, gradients: Mapping[str, Tensor]) -> None:
        """Add the share of all-zero rows in each gradient. No rank can tell that from a part of a row."""
        for path, gradient in gradients.items():
            if not has_whole_rows(gradient):
                continue
            if gradient.layout is torch.strided and gradient.ndim > 1 and gradient.numel():
                self._rows[path] = gradient.shape[0]
                shard = local(gradient)
                self.add_value("dead", path, zero_rows(shard) if shard.numel() else 0)

    def add_histograms(self, section: Literal["weights", "gradients"], tensors: Mapping[str, Tensor]) -> None:
        """Add a sample of each tensor's values."""
        for path, tensor in tensors.items():
            if tensor.numel():  # an empty one may lie on other ranks
                self._tensors.append(evenly_sampled(local(tensor), HISTOGRAM_VALUES))
                self._contents.append((section, [path], tensor.numel()))

    def send(self) -> None:
        """Start the transfer, and let go of the device's memory."""
        self._transfer, self._tensors = Transfer(self._tensors), []

    def ready(self) -> bool:
        return self._transfer.ready()

    def result(self) -> Mapping[str, float]:
        return self.series(self.numbers())

    def numbers(self) -> Numbers:
        """This process's numbers, as measured."""
        for (section, paths, size), array in zip(self._contents, self._transfer.arrays(), strict=True):
            if size is None:
                self._numbers.setdefault(section, {}).update(zip(paths, array.tolist(), strict=True))
        return self._numbers

    def series(self, numbers: Numbers) -> Mapping[str, float]:
        """Make series of the whole model's numbers, and store the histograms."""
        single = numbers.get("step", {})
        if single.get("found_inf"):
            return {}  # a fused optimizer skipped this step; any other would not have been called
        scale = single.get("grad_scale", 1.0)
        gradients, unclipped = (self._unscaled(numbers, section, scale) for section in _GRADIENTS)
        if single.get("skipped_on_overflow") and not all(map(math.isfinite, gradients.values())):
            return {}
        if self._sample:
            self._store_histograms(scale)
        measured = Measurement(
            gradient_norms=gradients,
            weight_norms=numbers.get("weight", {}),
            update_norms={p: n for p, n in numbers.get("update", {}).items() if n or p not in self.premature},
            dead_units={path: rows / self._rows[path] for path, rows in numbers.get("dead", {}).items()},
            learning_rates=list(numbers.get("rate", {}).values()),
        )
        values = self._reporter.values(self.step, measured, self._sample)
        if (total := measured.total) is not None and (unclipped or single.get("before_clipping")):
            # A parameter that another optimizer's watcher records may have been measured too.
            own = [norm for path, norm in unclipped.items() if path in gradients or path == WHOLE]
            before = combined(own) if own else total
            exact = bool(single.get("at_clipping") or single.get("before_clipping"))
            values |= self._reporter.unclipped(self.step, before, total, exact)
        return values

    def rates_only(self) -> Mapping[str, float]:
        """The series that do not depend on other ranks' shards."""
        rates = list(self.numbers().get("rate", {}).values())
        return self._reporter.values(self.step, Measurement(learning_rates=rates), sample=False)

    def _unscaled(self, numbers: Numbers, section: str, scale: float) -> dict[str, float]:
        norms, scaled = numbers.get(section, {}), self.scaled.get(section)
        return {path: n / scale if path in scaled else n for path, n in norms.items()} if scaled else norms

    def _add(self, section: str, paths: Sequence[str], values: Tensor) -> None:
        self._tensors.append(values)
        self._contents.append((section, paths, None))

    def _store_histograms(self, scale: float) -> None:
        for (section, paths, size), array in zip(self._contents, self._transfer.arrays(), strict=True):
            if section == "gradients":
                values = array / scale if paths[0] in self.scaled.get("gradient", ()) else array
                self._reporter.histogram(self.step, "gradients", paths[0], values, size)
            elif section == "weights":
                self._reporter.histogram(self.step, "weights", paths[0], array, size)
