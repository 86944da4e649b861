"""Training threw a good model off at once, and never got it back to where it began."""

from collections.abc import Iterator

from .....core.program_evidence import OptimizerSettings
from ...finding import Finding, NotChecked
from ...history import History
from ...inputs import HELD_OUT_LOSSES
from ...phrases import counted, number
from ...program import latest, line
from ...rule import Rule

_PASSES = 3
_HARM = 0.15  # of the first value


def check(history: History) -> Iterator[Finding]:
    train, held = history.losses()[0], history.held_out_loss
    if history.roles.unsteady or len(held) <= _PASSES or held.step(0) > train.step(0):
        raise NotChecked(
            f"There is no validation loss from before the training, with {_PASSES} more after it."
        )
    first, later = float(held.values[0]), held.values[1:]
    # A model that only overfits gets worse pass by pass. This one is worst early, and mends from there.
    thrown = later[: len(later) // 2 + 1].max() >= max(first + _HARM * abs(first), later[-1])
    if later.min() < first or not thrown or (history.running and len(later) < 3 * _PASSES):
        return
    message = (
        f"`{held.name}` was {number(first)} before the training, rose to {number(later.max())}, and was no "
        f"better than {number(later.min())} in {counted(len(later), 'pass')}. The first steps undid what "
        "the model knew. Lower the learning rate at least tenfold."
    )
    found = Finding(
        "never_improved",
        "warning",
        held.step(0),
        held.name,
        message,
        "Training never beat its start",
        (held.name, train.name),
    )
    yield found.at(*(line(history, each.model, "optimizer") for each in latest(history, OptimizerSettings)))


RULE = Rule(check, (HELD_OUT_LOSSES, OptimizerSettings), ("not_learning", "overfitting", "one_class"))
