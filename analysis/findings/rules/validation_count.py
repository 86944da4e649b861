"""The passes over one validation set cover different numbers of examples."""

from collections.abc import Iterator

import numpy as np

from ..finding import Finding, NotChecked
from ..history import History
from ..rule import Rule

_MASKED_TOKENS = 0.25  # random masks change how many tokens count


def check(history: History) -> Iterator[Finding]:
    tasks = {note.name: note.data.get("task") for note in history.records.get("validation", ())}
    counts = {scope: history.curve(f"{scope}/count") for scope in tasks}
    if not any(len(curve) >= 2 for curve in counts.values()):
        raise NotChecked("No set was validated twice with run.validation.")
    for scope, curve in counts.items():
        values = curve.values
        # A short trial before training, as Lightning makes, is no full pass.
        if len(values) > 1 and 0 < values[0] < values[1] and curve.steps[0] <= 1:
            curve, values = curve[1:], values[1:]
        if len(values) < 2:
            continue
        odd = np.abs(values - values[0]) > (
            _MASKED_TOKENS * values[0] if _masked(tasks[scope], values) else 0
        )
        if not odd.any():
            continue
        at = int(odd.argmax())
        # Quick passes on a part of the set, and a full one at the end.
        final = at == len(values) - 1 and values[at] > values[0]
        cause = (
            "An iterator is used up and not made again: iterate over the loader or dataset itself."
            if values[-1] <= values[at] < values[0] / 2
            else "Pass over the whole set once each time: no repeat(), no fixed number of steps, no shared iterator."
        )
        message = (
            f"`{scope}` covered {values[0]:,.0f} examples at step {curve.step(0):,}, but {values[at]:,.0f} at step "
            f"{curve.step(at):,}, so its results cannot be compared. {cause}"
        )
        title = "Validation passes differ in size"
        yield Finding(
            "validation_count",
            "info" if final else "warning",
            curve.step(at),
            curve.name,
            message,
            title,
            (curve.name,),
        )


def _masked(task: str | None, counts: np.ndarray) -> bool:
    """Random masks give a new count each time, where a repeating set comes round to the same few."""
    return task == "tokens" and len(np.unique(counts)) > 0.7 * min(len(counts), 20)


RULE = Rule(check, ("overfitting",))
