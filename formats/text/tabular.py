"""Any table of metrics: a column for each, or a column of names beside a column of values."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...db.model import Floats, Ints
from ..limits import check_width
from ..naming import Origin, scope_in
from ..points import positions_by_key
from ..settings import as_setting
from . import axis as axes
from .model import Options, TextRun, TextSeries
from .numbers import parse_number
from .partition import NAME_COLUMNS, find_run_labels, find_scopes, group_rows
from .source import Source
from .table import Numbers, Table

_CONFIG = "config/"  # Ray repeats the config in every row
_LONGEST_SETTING = 1000


def read(source: Source) -> list[TextRun] | None:
    return None if source.table is None else read_table(source.table, source.options, source.notes)


def read_table(table: Table, options: Options, notes: list[str]) -> list[TextRun]:
    return _Reading(table, options, notes).runs()


class _Reading:
    def __init__(self, table: Table, options: Options, notes: list[str]) -> None:
        self.table, self.options, self.notes = table, options, notes
        axes.drop_totals(table)
        self.numbers = table.numbers(options.decimal)
        found = axes.find_axis(table, self.numbers, options.step, notes)
        self.axis = found or axes.Axis(np.zeros(len(table.lines)))
        time_column, self.times = axes.find_times(table, self.numbers)
        self.elapsed = axes.find_elapsed(table, self.numbers)
        scope_column, self.scopes = find_scopes(table)
        self.spent = {self.axis.column, time_column, scope_column, *filter(axes.is_index, table.columns)}
        self.labels = find_run_labels(table, self.axis, self.scopes, self.spent)
        self.spent.update(self.labels)
        self.has_counter = np.zeros(len(table.lines), bool)
        for name in filter(axes.looks_like_step, self.numbers):
            self.has_counter[self.numbers[name].rows] = True
        self.metrics = self._metrics()

    def runs(self) -> list[TextRun]:
        groups = group_rows(len(self.table.lines), self.labels.values())
        owner = np.zeros(len(self.table.lines), np.int64)
        epochs = self._epochs()
        runs = []
        counted = self.options.step is not None or bool(self.has_counter.any())
        for number, (labels, rows) in enumerate(groups.items()):
            owner[rows] = number
            if self.options.step is None or self.options.align:
                axes.mend_counters(self.axis, rows, epochs, self.scopes, self.notes, align=self.options.align)
            named = dict(zip(self.labels, labels, strict=True))
            runs.append(_new_run(named, first=not number, counted=counted))
        scope_names = sorted(set(self.scopes.values()))
        scope_ids = np.zeros(len(owner), np.int64)
        scope_ids[list(self.scopes)] = [scope_names.index(scope) + 1 for scope in self.scopes.values()]
        kinds = len(scope_names) + 1
        if self.axis.column is None:
            for _, rows in positions_by_key(owner * kinds + scope_ids):
                self.axis.steps[rows] = np.arange(len(rows))
        for tag, numbers in self.metrics.items():
            # A learning rate or an epoch is the same quantity in a training row and in a validation row.
            shared = axes.looks_like_step(tag) or tag.strip().lower() in ("lr", "learning_rate")
            keys = owner[numbers.rows] * kinds + (0 if shared else scope_ids[numbers.rows])
            for key, which in positions_by_key(keys):
                scope = scope_names[key % kinds - 1] if key % kinds else None
                self._add(runs[key // kinds], tag, scope, numbers.rows[which], numbers.values[which])
        self._add_text(runs, owner)
        return [self._with_epochs(run) for run in runs if run.series]

    def _epochs(self) -> Floats | None:
        """None unless training goes on into a second epoch: a test after the first has its own steps."""
        epochs = axes.find_epochs(self.table, self.numbers)
        if epochs is None:
            return None
        second = int(np.argmax(epochs > epochs[0]))
        measured = (numbers.rows for tag, numbers in self.metrics.items() if not axes.looks_like_step(tag))
        return epochs if any(rows[0] < second <= rows[-1] for rows in measured) else None

    def _add(self, run: TextRun, tag: str, scope: str | None, rows: Ints, values: Floats) -> None:
        if tag.startswith(_CONFIG) and (values == values[0]).all():
            run.config[_setting_key(tag)] = as_setting(float(values[0]))
            return
        steps = self.axis.steps[rows]
        if (stepless := np.isnan(steps)).any():
            counted = np.flatnonzero(~np.isnan(self.axis.steps))
            if len(rows) == 1 and rows[0] < counted[0]:  # a setting, above the metrics
                run.config[tag] = as_setting(float(values[0]))
                return
            # Final results, or validation counted in epochs. A stray row of a stepped column may be a sum.
            follows = stepless if stepless.all() else stepless & self.has_counter[rows]
            steps[follows] = self.axis.steps[
                counted[(np.searchsorted(counted, rows[follows]) - 1).clip(min=0)]
            ]
            for which, fate in ((follows, "got the step before them"), (stepless & ~follows, "were skipped")):
                if which.any():
                    place = self.table.place(int(rows[which][0]))
                    self.notes.append(f"rows with no {self.axis.column or 'index'!r} {fate}, from {place}")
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
            if "val" in scopes and are_about_as_long(run.series):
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
        names, values = self.table.find(*NAME_COLUMNS), self.table.find("value")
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
                    runs[number].config[_setting_key(name)] = each[0]
            else:
                skipped.append(repr(name[:40]))
        if skipped:
            self.notes.append(f"{len(skipped):,} column(s) without numbers skipped: {', '.join(skipped[:8])}")


def are_about_as_long(series: list[TextSeries]) -> bool:
    """Whether all have about as many points, as when each row is one epoch."""
    lengths = [len(each.steps) for each in series]
    return min(lengths) >= 0.75 * max(lengths)


def _setting_key(column: str) -> str:
    return column.removeprefix(_CONFIG).replace("/", ".")


def _new_run(labels: Mapping[str, str], *, first: bool, counted: bool) -> TextRun:
    numbers = {key: parse_number(text) for key, text in labels.items()}
    name = ", ".join(text if numbers[key] is None else f"{key} {text}" for key, text in labels.items())
    config = {
        key: text if (number := numbers[key]) is None else as_setting(number) for key, text in labels.items()
    }
    # The first run needs no key, so it stays the same run when a second one joins the file.
    return TextRun([], config, name or None, "" if first else name, counted=counted)
