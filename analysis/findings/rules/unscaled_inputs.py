"""The first layer is fed raw values, far from the unit scale that initializers assume."""

import math
from collections.abc import Iterator

from ..finding import Finding, NotChecked, Severity
from ..history import History
from ..phrases import number
from ..rule import STUCK, Rule

_LARGE = 200.0  # root mean square; raw pixels stay below it, and often train well enough
_NOTABLE = 30.0


def check(history: History) -> Iterator[Finding]:
    by_scope = history.evidence("input_scale")
    if not by_scope:
        raise NotChecked("No watched model was seen to take floating-point inputs.")
    for scope, notes in by_scope.items():
        # The middle one, since a single batch may be corrupt.
        ordered = sorted(notes, key=lambda note: math.hypot(note.data["mean"], note.data["std"]))
        data = ordered[(len(ordered) - 1) // 2].data
        scale = math.hypot(data["mean"], data["std"])
        if data["normalized"] or scale < _NOTABLE:
            continue
        subject = "/".join(filter(None, (scope, data["layer"]))) or None
        message = (
            f"The inputs of {f'`{subject}`' if subject else 'the model'} have a mean of "
            f"{number(data['mean'])} and a standard deviation of {number(data['std'])}, and reach "
            f"{number(data['max_abs'])}. Scale each feature to a mean of about 0 and a deviation of about 1."
        )
        severity: Severity = "warning" if scale >= _LARGE else "info"
        yield Finding(
            "unscaled_inputs",
            severity,
            0,
            subject,
            message,
            "The inputs are not scaled",
            history.roles.losses,
        )


def _explains(cause: Finding, symptom: Finding) -> bool:
    """Trouble that comes late, after training went well on the same inputs, has another cause."""
    return (
        symptom.kind in STUCK
        or (symptom.step or 0) <= 100
        or (cause.severity != "info" and symptom.kind != "non_finite")
    )


RULE = Rule(
    check,
    (
        "diverged",
        "exploding_gradients",
        "vanishing_gradients",
        "non_finite",
        "dead_units",
        "loss_spike",
        *STUCK,
    ),
    _explains,
)
