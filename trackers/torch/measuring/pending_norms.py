"""One step's numbers: reduced on the device, fetched together, and made into series on arrival."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ...gradients.histogram import HISTOGRAM_VALUES
from ...gradients.measurement import Measurement, combined
from ...gradients.reporter import Reporter
from ...recording.torch_transfer import Transfer, held_still
from ..tensors import Norms, evenly_sampled, has_whole_rows, local, norms_by_path, used_rows
from .snapshot import Changes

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
        self._contents: list[tuple[str, Sequence[str]]] = []  # each one's section, and its elements' paths
        self._histograms: list[tuple[Literal["weights", "gradients"], dict[str, int], Transfer]] = []
        self._changes: list[Changes] = []
        self._rows: dict[str, int] = {}
        self._transfer = Transfer([])

    def add_norms(self, section: str, tensors: Mapping[str, Tensor]) -> None:
        """Add the norm of each tensor, of which this process may hold only a shard."""
        self.add_measured(section, norms_by_path(tensors), tensors)

    def add_measured(self, section: str, norms: Norms, order: Iterable[str] = ()) -> None:
        """Add norms that were taken earlier. They come by device and dtype, and `order` is the model's."""
        self._numbers[section] = dict.fromkeys(order if len(norms) > 1 else (), math.nan)
        for paths, values in norms:
            self._add(section, paths, values)

    def add_changes(self, changes: Changes) -> None:
        """Add the norms of updates."""
        self._changes.append(changes)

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
            is_matrix = gradient.layout is torch.strided and gradient.ndim > 1 and gradient.numel()
            if is_matrix and has_whole_rows(gradient):
                self._rows[path] = gradient.shape[0]
                self.add_value("dead", path, 0)
                if (shard := local(gradient)).numel():
                    self._add("dead", [path], used_rows(shard))

    def add_histograms(self, section: Literal["weights", "gradients"], tensors: Mapping[str, Tensor]) -> None:
        """Add a sample of each tensor's values."""
        # An empty one may lie on other ranks. To list a sparse one's values would wait for its device.
        chosen = {path: t for path, t in tensors.items() if t.numel() and (t.is_cpu or not t.is_sparse)}
        samples = Transfer(held_still(evenly_sampled(local(t), HISTOGRAM_VALUES) for t in chosen.values()))
        self._histograms.append((section, {path: t.numel() for path, t in chosen.items()}, samples))

    def send(self) -> None:
        """Start the transfer, and let go of the device's memory."""
        self._transfer, self._tensors = Transfer(self._tensors), []

    def ready(self) -> bool:
        return (
            self._transfer.ready()
            and all(changes.ready() for changes in self._changes)
            and all(samples.ready() for *_, samples in self._histograms)
        )

    def result(self) -> Mapping[str, float]:
        return self.series(self.numbers())

    def numbers(self) -> Numbers:
        """This process's numbers, as measured."""
        for (section, paths), values in zip(self._contents, self._transfer.tensors(), strict=True):
            found = [len(values) - int(values.count_nonzero())] if section == "dead" else values.tolist()
            self._numbers.setdefault(section, {}).update(zip(paths, found, strict=True))
        for changes in self._changes:
            self._numbers.setdefault("update", {}).update(changes.norms())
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
        self._contents.append((section, paths))

    def _store_histograms(self, scale: float) -> None:
        for section, sizes, samples in self._histograms:
            scaled = self.scaled.get("gradient", ()) if section == "gradients" else ()
            for (path, size), array in zip(sizes.items(), samples.arrays(), strict=True):
                values = array / scale if path in scaled else array
                self._reporter.histogram(self.step, section, path, values, size)
