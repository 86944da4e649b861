"""Any table of metrics: a column for each, or a column of names beside a column of values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...db.model import Floats, Ints
from ...errors import FormatError
from ..limits import MAX_RUNS_IN_FILE
from ..naming import Origin, scope_in, scope_of
from . import axis as axes
from .model import Options, TextRun, TextSeries
from .source import Source
from .table import Numbers, Table, check_width

_RUN_COLUMNS = ("run", "run_name", "run_id", "experiment", "trial", "trial_id", "model", "seed", "fold")
_SCOPE_COLUMNS = ("mode", "phase", "split", "stage", "set", "subset", "dataset", "scope", "type")
_NAME_COLUMNS = ("tag", "metric", "series", "key", "name", "variable", "metric_name")
_LONGEST_SETTING = 1000


def read(source: Source) -> list[TextRun] | None:
    return source.table and read_table(source.table, source.options, source.notes)


def read_table(table: Table, options: Options, notes: list[str]) -> list[TextRun]:
    return _Reading(table, options, notes).runs()


class _Reading:
    def __init__(self, table: Table, options: Options, notes: list[str]) -> None:
        self.table, self.options, self.notes = table, options, notes
        self.numbers = table.numbers(options.decimal)
        found = axes.find_axis(table, self.numbers, options.step, notes)
        self.axis = found or axes.Axis(np.zeros(len(table.lines)))
        time_column, self.times = axes.find_times(table, self.numbers)
        self.elapsed = axes.find_elapsed(table, self.numbers)
        scope_column, self.scopes = self._scopes()
        self.labels = self._run_labels()
        self.spent = {
            self.axis.column,
            time_column,
            scope_column,
            *self.labels,
            *filter(axes.is_index, table.columns),
        }
        self.metrics = self._metrics()

    def runs(self) -> list[TextRun]:
        groups = self._groups()
        owner = np.zeros(len(self.table.lines), np.int64)
        epochs = axes.find_epochs(self.table, self.numbers)
        runs = []
        for number, (labels, rows) in enumerate(groups.items()):
            owner[rows] = number
            if self.options.step is None:
                axes.straighten(self.axis, rows, epochs, self.scopes, self.notes)
            settings = dict(zip(self.labels, labels, strict=True))
            name = ", ".join(v if not v.isdigit() else f"{k} {v}" for k, v in settings.items() if v) or None
            # The first run needs no key, so it stays the same run when a second one joins the file.
            run = TextRun(
                [], name=name, key=repr(labels) if number else "", counted=self.axis.column is not None
            )
            run.config = {
                key: int(value) if value.isdecimal() and len(value) < 19 else value
                for key, value in settings.items()
            }
            runs.append(run)
        scope_names = sorted(set(self.scopes.values()))
        scope_ids = np.zeros(len(owner), np.int64)
        scope_ids[list(self.scopes)] = [scope_names.index(scope) + 1 for scope in self.scopes.values()]
        if self.axis.column is None:
            for _, rows in _split(owner * 4 + scope_ids):
                self.axis.steps[rows] = np.arange(len(rows))
        for tag, numbers in self.metrics.items():
            # A learning rate or an epoch is the same quantity in a training row and in a validation row.
            shared = axes.looks_like_step(tag) or tag.strip().lower() in ("lr", "learning_rate")
            keys = owner[numbers.rows] * 4 + (0 if shared else scope_ids[numbers.rows])
            for key, which in _split(keys):
                scope = scope_names[key % 4 - 1] if key % 4 else None
                self._add(runs[key // 4], tag, scope, numbers.rows[which], numbers.values[which])
        self._add_text(runs, owner)
        return [self._with_epochs(run) for run in runs if run.series]

    def _add(self, run: TextRun, tag: str, scope: str | None, rows: Ints, values: Floats) -> None:
        steps = self.axis.steps[rows]
        if np.isnan(steps).all():  # settings above the metrics, or final results below them
            counted = np.flatnonzero(~np.isnan(self.axis.steps))
            if rows[0] < counted[0]:
                run.config[tag] = int(values[0]) if values[0].is_integer() else float(values[0])
                return
            steps = self.axis.steps[counted[np.searchsorted(counted, rows) - 1]]
        elif np.isnan(steps).any():
            place = self.table.place(int(rows[np.isnan(steps)][0]))
            self.notes.append(f"rows with no {self.axis.column or 'index'!r} were skipped, from {place}")
        kept = ~np.isnan(steps)
        times, elapsed = (None if part is None else part[rows[kept]] for part in (self.times, self.elapsed))
        origin = Origin(scope=scope, label=scope or "", headers=tag in self.table.columns)
        run.series.append(
            TextSeries(
                tag, origin, steps[kept].astype(np.int64), values[kept], times, elapsed, self.axis.in_epochs
            )
        )

    def _with_epochs(self, run: TextRun) -> TextRun:
        """Rows that each hold training and validation results, with no counter, are Keras's epochs."""
        if self.axis.column is None or axes.is_index(self.axis.column):
            scopes = {series.origin.scope or scope_in(series.tag) for series in run.series}
            if "val" in scopes and len({len(series.steps) for series in run.series}) == 1:
                run.series = [replace(series, in_epochs=True) for series in run.series]
        return run

    def _metrics(self) -> dict[str, Numbers]:
        metrics = {name: numbers for name, numbers in self.numbers.items() if name not in self.spent}
        for name, numbers in metrics.items():
            if numbers.rejected:
                row = numbers.rejected[0]
                self.notes.append(
                    f"{len(numbers.rejected):,} cell(s) of {name!r} are no numbers and were skipped, "
                    f"from {self.table.text(name)[row][:40]!r} at {self.table.place(row)}"
                )
        names, values = self.table.find(*_NAME_COLUMNS), self.table.find("value")
        if names and names not in self.numbers and values and values in metrics:
            self.spent |= {names, values}
            long = metrics.pop(values)
            tags = self.table.text(names)
            positions = defaultdict(list)
            for position, row in enumerate(long.rows.tolist()):
                positions[tags.get(row, values)].append(position)
            check_width(len(positions))
            for tag, which in positions.items():
                metrics[f"{tag} ({values})" if tag in metrics else tag] = Numbers(
                    long.rows[which], long.values[which], []
                )
        return metrics

    def _add_text(self, runs: list[TextRun], owner: Ints) -> None:
        """Text that is the same throughout a run is a setting."""
        skipped = []
        for name, column in self.table.columns.items():
            if name in self.spent or name in self.numbers or not column.cells:
                continue
            cells: dict[int, list[Any]] = defaultdict(list)
            for number, cell in zip(owner[column.rows].tolist(), column.cells, strict=True):
                cells[number].append(cell.strip() if isinstance(cell, str) else cell)
            if all(
                each.count(each[0]) == len(each) and len(str(each[0])) <= _LONGEST_SETTING
                for each in cells.values()
            ):
                for number, each in cells.items():
                    runs[number].config[name] = each[0]
            else:
                skipped.append(repr(name[:40]))
        if skipped:
            self.notes.append(f"{len(skipped):,} column(s) without numbers skipped: {', '.join(skipped[:8])}")

    def _scopes(self) -> tuple[str | None, Mapping[int, str]]:
        for column in filter(None, map(self.table.find, _SCOPE_COLUMNS)):
            scopes = {
                row: scope for row, text in self.table.text(column).items() if (scope := scope_of(text))
            }
            if scopes and len(scopes) == len(self.table.columns[column].rows):
                return column, scopes
        return None, {}

    def _run_labels(self) -> dict[str, Mapping[int, str]]:
        """The columns that say which run a row belongs to, as they fill most rows with a few values."""
        labels: dict[str, Mapping[int, str]] = {}
        for column in filter(None, map(self.table.find, _RUN_COLUMNS)):
            text = self.table.text(column)
            if (
                column != self.axis.column
                and 2 * len(set(text.values())) <= len(text) > len(self.table.lines) / 2
            ):
                labels[column] = text
        return labels

    def _groups(self) -> dict[tuple[str, ...], Ints]:
        if not self.labels:
            return {(): np.arange(len(self.table.lines))}
        groups = defaultdict(list)
        key = tuple(next(iter(text.values())) for text in self.labels.values())
        for row in range(len(self.table.lines)):
            key = tuple(text.get(row, last) for text, last in zip(self.labels.values(), key, strict=True))
            groups[key].append(row)
        if len(groups) > MAX_RUNS_IN_FILE:
            raise FormatError(f"it names more than {MAX_RUNS_IN_FILE:,} runs, which is the limit")
        return {key: np.array(rows) for key, rows in groups.items()}


def _split(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, with its positions in order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
