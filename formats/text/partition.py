"""Which run and which scope each row of a table belongs to."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from ...db.model import Ints
from ..limits import check_run_count
from ..naming import looks_like_metric, scope_of
from .axis import Axis, looks_like_step
from .table import Table

NAME_COLUMNS = ("tag", "metric", "series", "key", "name", "variable", "metric_name")
_RUN_COLUMNS = ("run", "run_name", "run_id", "experiment", "trial", "trial_id", "model", "seed", "fold")
_SCOPE_COLUMNS = ("mode", "phase", "split", "stage", "set", "subset", "dataset", "scope", "type")
_MOST_SCOPES = 20
_COLUMNS_TRIED = 20

Labels = Mapping[int, str]  # by row


def find_scopes(table: Table) -> tuple[str | None, Labels]:
    """The column that says "train" or "val". Any other word in it is a scope of its own."""
    for column in filter(None, map(table.find, _SCOPE_COLUMNS)):
        text = table.text(column)
        words = {word: scope_of(word) for word in set(text.values())}
        if any(words.values()) and len(words) <= _MOST_SCOPES:
            return column, {row: words[word] or word.lower() for row, word in text.items() if word}
    return None, {}


def find_run_labels(
    table: Table, axis: Axis, scopes: Labels, spent: Collection[str | None]
) -> dict[str, Labels]:
    """The columns that tell runs apart: known by name, or by explaining why the steps repeat."""
    named = (column for column in map(table.find, _RUN_COLUMNS) if column and column not in spent)
    labels: dict[str, Labels] = {
        column: text for column in named if _is_label(text := table.text(column), table)
    }
    if axis.column is None:
        return labels
    tags = table.find(*NAME_COLUMNS) if table.find("value") else None
    known = [scopes, table.text(tags) if tags else {}, *labels.values()]
    if _identify_rows(axis, known):
        return labels
    for column in list(table.columns)[:_COLUMNS_TRIED]:
        measured = looks_like_metric(column) and column.lower() not in ("lr", "learning_rate")
        if column in spent or measured or looks_like_step(column):
            continue
        text = table.text(column)
        if len(text) == len(table.lines) and _is_label(text, table) and _identify_rows(axis, [*known, text]):
            return {**labels, column: text}
    return labels


def group_rows(size: int, labels: Collection[Labels]) -> dict[tuple[str, ...], Ints]:
    """Each run's rows. A row with no label belongs with the one above it."""
    if not labels:
        return {(): np.arange(size)}
    groups = defaultdict(list)
    key = tuple(next(iter(text.values())) for text in labels)
    spellings: dict[tuple[str, ...], tuple[str, ...]] = {}
    for row in range(size):
        key = tuple(text.get(row, last) for text, last in zip(labels, key, strict=True))
        groups[spellings.setdefault(tuple(map(str.casefold, key)), key)].append(row)
    check_run_count(len(groups))
    return {key: np.array(rows) for key, rows in groups.items()}


def _is_label(text: Labels, table: Table) -> bool:
    """A few values that fill most rows."""
    return 2 * len(set(map(str.casefold, text.values()))) <= len(text) and 2 * len(text) > len(table.lines)


def _identify_rows(axis: Axis, labels: list[Labels]) -> bool:
    """Whether no two rows have the same step and labels."""
    rows = np.flatnonzero(~np.isnan(axis.steps)).tolist()
    columns = [map(text.get, rows) for text in labels if text]
    return len(set(zip(axis.steps[rows].tolist(), *columns, strict=True))) == len(rows)
