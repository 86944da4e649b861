"""Gathers the first batches and the loss's targets, and turns them into evidence."""

import gc
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from ....core.evidence import Evidence
from ....core.program_evidence import LossTerm, NonFiniteData, TrainingData
from ...program.batches import BATCHES, SAMPLED_ROWS, Batches, with_targets
from ...program.source import users_frames
from ...recording.torch_transfer import Arrays, Deferred
from ..measuring.arrivals import Arrivals
from .forward import FirstInput, sample_rows
from .losses import Term

_MOST_TERMS = 6
_MOST_TARGETS = 8192  # of one batch
_MOST_SCANNED = 20_000_000  # values


def as_array(tensor: Tensor) -> NDArray[Any]:
    """For a copy on the CPU, as `Arrivals` gives."""
    return (tensor.abs() if tensor.is_complex() else tensor).double().numpy()


class DataLook:
    """Passes are told apart by their `kind`, since a GAN's or an agent's have unlike losses and targets."""

    def __init__(self, batches: Batches, arrivals: Arrivals) -> None:
        self.batches, self._arrivals = batches, arrivals
        self._terms: dict[Hashable, tuple[LossTerm, int | None, bool, list[NDArray[Any]]]] = {}
        self._first: FirstInput | None = None
        self._kind: Hashable = None
        self._count = 0
        self._short_at: int | None = None
        self._is_data = True  # the first layer is given examples, and not a count of positions
        self.first_loss: float | None = None

    def add(self, kind: Hashable, terms: Sequence[Term], given: FirstInput | None, *, traced: bool) -> None:
        for index, each in enumerate(terms):
            if (key := (kind, index)) in self._terms or len(self._terms) < _MOST_TERMS:
                facts, _, _, batches = self._terms.get(key, (each.facts, None, False, []))
                if each.targets is not None and len(batches) < BATCHES:
                    self._arrivals.then([_target_rows(each)], partial(_keep, batches))
                self._terms[key] = (each.facts if traced else facts, each.ignore, each.is_mean, batches)
        self._kind = kind if self._kind is None else self._kind
        if kind != self._kind:
            return
        self._count += 1
        given = None if given is None or given.computed or self._count > BATCHES else given
        self._first = self._first or given
        if given and self._first and 2 * given.shape[0] <= self._first.shape[0]:
            self._short_at = self._short_at or self._count
        term = terms[0] if len(terms) == 1 and not terms[0].facts.broadcast else None
        targets = term.targets if term and term.targets is not None and term.targets.ndim else None
        # Tokens and pixels are labelled one by one, and have no order to judge.
        rows = given.shape[0] if given else self._first.shape[0] if self._first else 0
        samples, labels = {"inputs": given.sample} if given else {}, False
        if (
            term
            and targets is not None
            and len(targets) <= rows
            and targets.ndim <= 1 + (term.ignore is None)
        ):
            samples["targets"] = sample_rows(targets)
            self.batches.has_context |= bool(given) and len(targets) < rows
            labels = term.facts.loss in ("cross_entropy", "binary_cross_entropy")

        def keep(*copies: Tensor) -> None:
            arrays = dict(zip(samples, map(as_array, copies), strict=True))
            if given and not given.sample.is_floating_point() and _counts_up(arrays["inputs"]):
                self._is_data = False
            self.batches.add(arrays.get("inputs"), arrays.get("targets"), labels=labels)

        self._arrivals.then(list(samples.values()), keep)

    def describe(self, step: int, *, one_kind: bool, short_every: int | None) -> Iterator[Evidence]:
        for facts, ignore, is_mean, batches in self._terms.values():
            value = self.first_loss if math.isfinite(self.first_loss or 0) else None
            term = replace(facts, step=step, alone=facts.alone and one_kind, first_value=value)
            term = with_targets(term, batches, ignore)
            yield term if is_mean else replace(term, baseline=None)
        if (first := self._first) is None:
            return
        data = TrainingData(
            step=step,
            batches=min(self._count, BATCHES),
            rows=first.shape[0],
            short_every=short_every or self._short_at,
            layer=first.layer,
            normalized=first.normalized,
        )
        data = self.batches.describe(
            data, table=len(first.shape) == 2, tokens=not first.sample.is_floating_point()
        )
        if not one_kind:
            data = replace(data, class_counts=None, association=None, relabelled=None, different=None)
        terms = self._terms.values()
        # Other inputs may vary where this one does not: points on a boundary, positions, or a whole graph.
        is_graph = self.batches.has_context and len(first.shape) == 2
        if is_graph or not self._is_data or not all(facts.alone for facts, *_ in terms):
            data = replace(data, varied=None, different=None)
        if not all(is_mean for _, _, is_mean, _ in terms):
            data = replace(data, relabelled=None)  # they may be sampled actions, weighted by their rewards
        yield replace(data, examples=_set_size(first)) if data.different == 1 else data


def _counts_up(rows: NDArray[Any]) -> bool:
    """Whether these are the positions in a sequence."""
    steps = np.diff(rows[:, 0] if rows.shape[1] == 1 else rows)
    return bool(steps.size > 1 and rows.flat[0] <= 2 and (steps == steps.flat[0]).all() and steps.flat[0] > 0)


def _keep(batches: list[NDArray[Any]], rows: Tensor) -> None:
    batches.append(as_array(rows))


def _target_rows(term: Term) -> Tensor:
    assert term.targets is not None
    if term.ignore is not None:
        return term.targets.flatten()[:: term.targets.numel() // _MOST_TARGETS + 1]
    rows = term.targets if term.targets.ndim else term.targets[None]
    if rows.ndim == 2 and rows.shape[1] <= _MOST_TARGETS * 8:
        return rows[: min(SAMPLED_ROWS, _MOST_TARGETS // rows.shape[1] + 1)]
    return sample_rows(rows)


def _set_size(first: FirstInput) -> int | None:
    """How many examples there are to choose from, if a batch that never changes is a part of something."""
    if first.viewed and first.viewed[1:] == first.shape[1:]:
        return first.viewed[0]
    if first.shape[0] > 1024:
        return None
    loaders = [each for each in gc.get_referrers(DataLoader) if type(each) is DataLoader]
    sets = [each.dataset for each in loaders if each.batch_size == first.shape[0]]
    return max((len(each) for each in sets if hasattr(each, "__len__")), default=None)


def non_finite_data(step: int, report: Callable[[NonFiniteData], None]) -> Deferred:
    """Look among the variables of the user's running code for data in which some values are NaN."""
    scanned, found, counts = 0, [], []
    for frame in users_frames():
        for name, value in list(frame.f_locals.items()):
            for tensor in filter(_may_be_data, value[:4] if type(value) in (list, tuple) else (value,)):
                if (scanned := scanned + tensor.numel()) < _MOST_SCANNED:
                    found.append((name, tensor.numel()))
                    counts.append((tensor.isnan() | tensor.isposinf()).sum())

    def judge(arrays: Arrays) -> None:
        for (name, size), count in zip(found, map(int, arrays), strict=True):
            if 0 < count < size:  # a result of the spoilt model is NaN throughout
                return report(NonFiniteData(step=step, variable=name, count=count, of=size))
        return None

    return Deferred(counts, judge)


def _may_be_data(value: Any) -> bool:
    is_plain = type(value) is Tensor and value.layout is torch.strided and not value.is_nested
    return is_plain and value.is_floating_point() and not (value.requires_grad or value.is_meta)
