"""Work out each row's step and time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from ...core.errors import FormatError
from ...core.limits import MAX_STEP
from ...db.model import Floats, Ints
from ..naming import looks_like_metric, squash
from ..points import as_seconds
from .table import Numbers, Table

# Each list is in order of preference, and names are compared without case or separators.
_TOTALS = (
    "global_step", "trainer/global_step", "train/global_step", "time/total_timesteps", "total_timesteps",
    "timesteps_total", "total_steps", "num_updates",
)  # fmt: skip
_COUNTERS = (
    "step",
    "steps",
    "iteration",
    "iter",
    "it",
    "iterations",
    "timestep",
    "timesteps",
    "update",
    "batch",
)
_EPOCHS = ("epoch", "epochs", "ep")
_ROUNDS = ("training_iteration", "episode", "round", "generation")
_INDICES = ("", "unnamed: 0", "index")  # what pandas calls a saved index
_TIMES = ("wall_time", "timestamp", "time", "datetime", "date")
_ELAPSED = ("time/time_elapsed", "_runtime", "time_total_s", "elapsed", "elapsed_time")
_NAMED = tuple(squash(name) for name in (*_TOTALS, *_COUNTERS, *_EPOCHS, *_ROUNDS))
_EARLIEST_TIME = 1e9  # 2001; anything smaller is a duration


@dataclass(frozen=True)
class Axis:
    """The step of each row. NaN marks a row that has none."""

    steps: Floats
    column: str | None = None
    in_epochs: bool = False


def looks_like_step(name: str) -> bool:
    return _bare(name) in _NAMED


def is_index(name: str) -> bool:
    return name.strip().lower() in _INDICES


def drop_totals(table: Table) -> None:
    """Turn a counter's "3/10", as progress bars write it, into "3"."""
    for name, column in table.columns.items():
        if (
            looks_like_step(name)
            and column.cells
            and re.fullmatch(r"\s*\d+ ?/ ?\d+\s*", str(column.cells[0]))
        ):
            column.cells = [str(cell).partition("/")[0] for cell in column.cells]


def find_axis(
    table: Table, numbers: Mapping[str, Numbers], wanted: str | None, notes: list[str]
) -> Axis | None:
    """None where no column counts steps."""
    size = len(table.lines)
    if wanted is not None:
        column = wanted if wanted in table.columns else table.find(wanted)
        if column not in numbers or column is None or not _is_whole(numbers[column]):
            usable = ", ".join(repr(name) for name in numbers if _is_whole(numbers[name]))[:200] or "none"
            raise FormatError(f"--step {wanted!r} names no column of whole numbers; it has these: {usable}")
        return _axis(column, numbers[column], size)

    named = sorted((name for name in numbers if looks_like_step(name)), key=lambda n: _NAMED.index(_bare(n)))
    whole = [name for name in named if _is_whole(numbers[name])]
    if whole:
        most = max(len(numbers[name].rows) for name in whole)
        column = next(name for name in whole if len(numbers[name].rows) >= most / 2)
        rivals = [name for name in whole if name != column and _bare(name) in _COUNTERS]
        if rivals and _bare(column) in _COUNTERS:
            notes.append(f"steps were taken from {column!r}; --step {rivals[0]!r} takes that column instead")
        return _axis(column, numbers[column], size)
    if named:
        notes.append(
            f"{named[0]!r} holds fractions, so rows were numbered from 0; --step names another column"
        )
    first = next(iter(table.columns), "")
    if first in numbers and _is_whole(numbers[first]) and len(numbers) > 1:
        rising = size > 2 and len(numbers[first].rows) == size and (np.diff(numbers[first].values) > 0).all()
        if is_index(first):
            return _axis(first, numbers[first], size)
        if rising and not looks_like_metric(first) and numbers[first].values[0] < _EARLIEST_TIME:
            notes.append(f"steps were taken from the first column, {first!r}; --step names another")
            return _axis(first, numbers[first], size)
    return None


def mend_counters(
    axis: Axis, rows: Ints, epochs: Floats | None, scopes: Mapping[int, str], notes: list[str], *, align: bool
) -> None:
    """Mend, in one run's rows, the counters that are not the training step."""
    if axis.column is None or _bare(axis.column) not in _COUNTERS:
        return
    rows = rows[~np.isnan(axis.steps[rows])]
    training = np.array([scopes.get(row, "train") == "train" for row in rows.tolist()], bool)
    if not training.any():
        return
    literal = f"--step {axis.column!r} keeps the file's numbers"
    train, others = rows[training], rows[~training]
    before = np.searchsorted(train, others) - 1
    others, anchors = others[before >= 0], train[before[before >= 0]]
    # MMCV's validation rows count validation batches: the same number each time, or one behind training.
    stale = axis.steps[others] < axis.steps[anchors]
    joined = epochs is not None and _join_epochs(axis.steps, train, epochs[train])
    if joined:
        notes.append(f"{axis.column!r} starts again in each epoch, so steps were counted on; {literal}")
    if not (len(others) and (joined or (stale[0] and _is_constant(axis.steps[others])))):
        return
    if joined or align:
        axis.steps[others] = axis.steps[anchors]
        notes.append("evaluation rows were placed at the training step before them")
    else:
        notes.append(
            f"every evaluation row has {axis.column!r} {axis.steps[others[0]]:.0f}, which may count its own "
            "batches; --align puts each at the training step before it"
        )


def find_times(table: Table, numbers: Mapping[str, Numbers]) -> tuple[str | None, Floats | None]:
    """The column of wall times, and each row's time."""
    for column in filter(None, map(table.find, _TIMES)):
        if column in numbers:
            rows, seconds = numbers[column].rows, as_seconds(numbers[column].values)
        else:
            parsed = {row: _parse_time(text) for row, text in table.text(column).items()}
            rows, seconds = np.array(list(parsed), np.int64), np.array(list(parsed.values()))
        sound = seconds >= _EARLIEST_TIME
        if 2 * sound.sum() > len(rows):
            return column, _filled(rows[sound], seconds[sound], len(table.lines))
    return None, None


def find_elapsed(table: Table, numbers: Mapping[str, Numbers]) -> Floats | None:
    column = table.find(*_ELAPSED)
    if column is None or column not in numbers:
        return None
    return _filled(numbers[column].rows, as_seconds(numbers[column].values), len(table.lines))


def find_epochs(table: Table, numbers: Mapping[str, Numbers]) -> Floats | None:
    column = table.find(*_EPOCHS)
    if column is None or column not in numbers or not _is_whole(numbers[column]):
        return None
    return _filled(numbers[column].rows, numbers[column].values, len(table.lines))


def _join_epochs(steps: Floats, rows: Ints, epochs: Floats) -> bool:
    counts = steps[rows]
    starts = np.flatnonzero(np.diff(epochs) > 0) + 1
    if not len(starts) or counts[starts[0]] > counts[0]:
        return False
    restarts = starts[counts[starts] <= counts[starts - 1]]
    lengths = np.zeros(len(rows))
    lengths[restarts] = counts[restarts - 1] + (counts[restarts] == 0)
    steps[rows] = counts + np.cumsum(lengths)
    return True


def _is_constant(steps: Floats) -> bool:
    return bool((steps == steps[0]).all())


def _axis(column: str, numbers: Numbers, size: int) -> Axis:
    steps = np.full(size, np.nan)
    steps[numbers.rows] = np.where(np.isfinite(numbers.values), numbers.values, np.nan)
    return Axis(steps, column, _bare(column) in _EPOCHS)


def _is_whole(numbers: Numbers) -> bool:
    values = numbers.values[np.isfinite(numbers.values)]
    return bool(len(values) and (values == np.rint(values)).all() and np.abs(values).max() <= MAX_STEP)


def _filled(rows: Ints, values: Floats, size: int) -> Floats:
    """A value for every row: the one before it, where it has none."""
    before: Ints = np.searchsorted(rows, np.arange(size), "right") - 1
    return values[np.maximum(before, 0)]


def _bare(name: str) -> str:
    return re.sub(r"(?:#|no|nr|num|number|idx|id)$", "", squash(name.lstrip("# ")))


def _parse_time(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        return 0.0
