"""The first layer is fed raw values, far from the unit scale that initializers assume."""

import math
from collections.abc import Iterator

from ....core.evidence import InputScale
from ..finding import Finding, NotChecked, Severity
from ..history import History
from ..phrases import number
from ..rule import STUCK, Rule

_LARGE = 200.0  # root mean square; raw pixels stay below it, and often train well enough
_NOTABLE = 30.0


def check(history: History) -> Iterator[Finding]:
    by_model = history.evidence(InputScale)
    if not by_model:
        raise NotChecked("No watched model was seen to take floating-point inputs.")
    for model, notes in by_model.items():
        # The middle one, since a single batch may be corrupt.
        ordered = sorted(notes, key=lambda note: math.hypot(note.mean, note.std))
        seen = ordered[(len(ordered) - 1) // 2]
        scale = math.hypot(seen.mean, seen.std)
        if seen.normalized or scale < _NOTABLE:
            continue
        subject = "/".join(filter(None, (model, seen.layer))) or None
        message = (
            f"The inputs of {f'`{subject}`' if subject else 'the model'} have a mean of "
            f"{number(seen.mean)} and a standard deviation of {number(seen.std)}, and reach "
            f"{number(seen.max_abs)}. Scale each feature to a mean of about 0 and a deviation of about 1."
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
    (InputScale,),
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
