"""Computes and merges the summaries kept for each chunk and each series."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from sqlalchemy import Column, Table

from ..model import Summary
from .codec import Columns

FIELDS = ("count", "nonfinite", "first_step", "last_step", "last", "min", "min_step", "max", "max_step")


def summary_columns(table: Table) -> list[Column[Any]]:
    """The columns that `Summary(*row)` takes."""
    return [table.c[name] for name in FIELDS]


def as_row(summary: Summary) -> dict[str, Any]:
    return {name: getattr(summary, name) for name in FIELDS}


def summarise(columns: Columns) -> Summary:
    """Summarise one or more points of one series."""
    steps, values = columns.steps, columns.values
    if columns.is_in_order():  # the usual case, in a few cheap calls; `argmin` stops at a NaN
        lowest, highest = values.argmin(), values.argmax()
        low, high = values.item(lowest), values.item(highest)
        if math.isfinite(low) and math.isfinite(high):
            ends = (steps.item(0), steps.item(-1), values.item(-1))
            return Summary(len(steps), 0, *ends, low, steps.item(lowest), high, steps.item(highest))
    last = len(steps) - 1 - int(steps[::-1].argmax())
    span = (int(steps.min()), int(steps[last]), float(values[last]))
    finite = np.isfinite(values)
    nonfinite = len(values) - int(np.count_nonzero(finite))
    if nonfinite == len(values):
        return Summary(len(values), nonfinite, *span)
    if nonfinite:
        steps, values = steps[finite], values[finite]
    low, high = float(values.min()), float(values.max())
    low_step, high_step = int(steps[values == low].min()), int(steps[values == high].min())
    return Summary(len(columns), nonfinite, *span, low, low_step, high, high_step)


def merge(parts: Iterable[Summary]) -> Summary:
    """Merge the summaries of stretches of one series, given in the order logged."""
    filled = [part for part in parts if part.count]
    if len(filled) < 2:
        return filled[0] if filled else Summary()
    latest = max(reversed(filled), key=lambda part: part.last_step or 0)
    finite = [part for part in filled if part.min is not None] or [Summary()]
    lowest = min(finite, key=lambda part: (part.min, part.min_step))
    highest = min(finite, key=lambda part: (-(part.max or 0), part.max_step))
    return Summary(
        count=sum(part.count for part in filled),
        nonfinite=sum(part.nonfinite for part in filled),
        first_step=min(part.first_step or 0 for part in filled),
        last_step=latest.last_step,
        last=latest.last,
        min=lowest.min,
        min_step=lowest.min_step,
        max=highest.max,
        max_step=highest.max_step,
    )
