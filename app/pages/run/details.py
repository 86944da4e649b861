"""A run's Details tab: attempts, traceback, config, environment and parameters."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st
from markupsafe import Markup

from ....api.compare.comparison import environment_of
from ....api.runs.config_changes import config_changes
from ....api.runs.run_view import RunView
from ....core.wording import ABSENT, duration, number, setting, shorten
from ....db.model import Attempt
from ..common import badges
from ..common.elements import html
from ..common.markup import first_of, heading, join, table, tag

MOST_ROWS = 2000
_TERMINAL_CODES = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def details(run: RunView) -> None:
    attempts = run.attempts()
    errors = (
        tag(
            "details.traceback",
            tag("summary", heading("Traceback", f"attempt {attempt.number + 1}")),
            tag("pre.code", _TERMINAL_CODES.sub("", attempt.error or "")),
            open="" if index < 3 else None,
            data_key=attempt.number,
        )
        for index, attempt in enumerate(
            each for each in attempts[::-1] if each.error and each.status not in ("interrupted", "unknown")
        )
    )
    html(_attempts(attempts), _changes(attempts), errors, key="attempts")
    environment = {"run id": run.id, **environment_of(run)}
    if isinstance(memory := environment.get("hardware.memory"), int):
        environment["hardware.memory"] = f"{memory / 2**30:.1f} GiB"
    left, right = st.columns(2)
    with left:
        html(_settings("Config", run.config), key="config")
    with right:
        html(_settings("Environment", environment), key="environment")
    html(_parameters(run), key="parameters")


def _attempts(attempts: Sequence[Attempt]) -> Markup:
    rows = (
        [
            str(attempt.number + 1),
            tag(f"span.status.{attempt.status}", attempt.status),
            badges.moment(attempt.started),
            ABSENT if attempt.ended is None else duration(attempt.ended - attempt.started),
            *map(number, (attempt.first_step, attempt.last_step, attempt.rewound_to, attempt.dropped)),
        ]
        for attempt in attempts
    )
    header = (
        "Attempt",
        "Status",
        "Started",
        "Took",
        "First step",
        "Last step",
        "Rewound to",
        "Values dropped",
    )
    return join(heading("Attempts"), table(header, rows, ("", "", "", "number"), name="Attempts"))


def _changes(attempts: Sequence[Attempt]) -> Markup:
    if not (changes := config_changes(attempts)):
        return Markup()
    rows = (
        [str(each.attempt), number(each.step), each.key, shorten(each.before, 400), shorten(each.after, 400)]
        for each in changes[:MOST_ROWS]
    )
    title = "Config changes on resuming"
    header = ("Attempt", "From step", "Setting", "Before", "After")
    note = first_of(MOST_ROWS, len(changes), "changes")
    return join(heading(title, note), table(header, rows, ("", "", "wrap"), name=title))


def _settings(title: str, values: Mapping[str, Any]) -> Markup:
    if not values:
        return join(heading(title), tag("p.muted", "None was recorded."))
    rows = ([tag("span.muted", key), shorten(setting(values, key), 4000)] for key in list(values)[:MOST_ROWS])
    note = first_of(MOST_ROWS, len(values), "keys")
    return join(heading(title, note), table((), rows, ("", "wrap"), name=title))


def _parameters(run: RunView) -> Markup:
    tables = []
    for name in run.record_steps("parameters"):
        for record in run.records("parameters", name, last=1):
            listed = record.data["parameters"]
            total, trainable = (
                sum(each["count"] for each in listed if each["trainable"] or every) for every in (1, 0)
            )
            rows = (
                [
                    each["path"],
                    " × ".join(map(str, each["shape"])),
                    each["dtype"],
                    (each["optimizer"] or "no watched optimizer") if each["trainable"] else "frozen",
                    f"{each['count']:,}",
                ]
                for each in listed[:MOST_ROWS]
            )
            header = ("Parameter", "Shape", "Type", "Trained by", "Count")
            notes = [
                f"{total:,}, of which {trainable:,} are trainable",
                first_of(MOST_ROWS, len(listed), "tensors"),
            ]
            title = heading(f"Parameters of {name}", "; ".join(filter(None, notes)))
            tables.append(join(title, table(header, rows, ("", "", "", "", "number"), name="Parameters")))
    return join(tables)
