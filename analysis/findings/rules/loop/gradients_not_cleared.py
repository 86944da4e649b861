"""Each optimizer step also applies the gradients of all the steps before it."""

from collections.abc import Iterator

import numpy as np

from .....core.evidence import GradientsCleared
from .....core.program_evidence import GradientUse
from ...curve import streak
from ...finding import Finding, NotChecked
from ...history import History
from ...phrases import number
from ...program import latest, seen
from ...rule import STUCK, Rule


def check(history: History) -> Iterator[Finding]:
    by_model = history.evidence(GradientsCleared)
    if not by_model:
        seen(history, GradientUse, "Only PyTorch keeps gradients from step to step.")
        raise NotChecked("The model made too few steps with gradients.")
    for name in by_model:
        model = history.model(name)
        # zero_grad() leaves alone what its optimizer does not hold, which is no harm.
        rows = [row for table in model.tables for row in table.data["parameters"]]
        unheld = {row["path"] for row in rows if not row["optimizer"]}
        unheld = unheld if any(row["optimizer"] for row in rows) or model.foreign_tensors else set()
        unheld |= {path for use in latest(history, GradientUse) if use.model == name for path in use.unmoved}
        notes = [note for note in by_model.get(model.name, ()) if note.path not in unheld]
        # A backbone that joins the optimizer late brings old gradients along, once.
        kept = streak(np.array([not note.cleared for note in notes], bool))
        if kept < 2:
            continue
        first, norm = notes[-kept], history.curve(model.series("grad_norm")).finite
        sizes = " to ".join(map(number, norm.values[[0, -1]])) if len(norm) else None
        message = (
            f"The gradients of one optimizer step were still there at the next, in {kept} checks out of "
            f"{len(notes)}{f', and `{norm.name}` went from {sizes}' if sizes else ''}. "
            "Call zero_grad() before each backward pass."
        )
        subject = model.subject(first.path) if first.path else norm.name
        title = "Gradients are never cleared"
        yield Finding("gradients_not_cleared", "error", first.step, subject, message, title, (norm.name,))


RULE = Rule(
    check,
    (GradientsCleared, GradientUse),
    ("diverged", "exploding_gradients", "non_finite", "loss_spike", "dead_units", "overfitting", *STUCK),
    lines=("backward",),
)
