"""Batch norm's moving statistics are still near their start, and validation uses them."""

from collections.abc import Iterator

from .....core.program_evidence import LossTerm, Structure
from ...finding import Finding, NotChecked, Suspicion
from ...history import History
from ...inputs import HELD_OUT_LOSSES
from ...phrases import number
from ...program import structures
from ...progress import progress_of
from ...rule import Rule

_STALE = 0.1  # the share of the statistics that is still their initial value
_GAP = 0.4  # between the two losses, as a share of the loss at the start


def check(history: History) -> Iterator[Finding]:
    norms = [norm for structure in structures(history) for norm in structure.batch_norms]
    progress, held = progress_of(history), history.held_out_loss
    if not norms:
        return
    if progress is None or not len(held) or history.running:
        raise NotChecked("The run has not ended, is too short, or has no validation loss.")
    slowest = max(norms, key=lambda each: each["value"])
    stale, gap = slowest["value"] ** progress.updates, float(held.values[-1]) - progress.end
    if stale >= _STALE and gap > max(_GAP * (progress.chance or progress.start), progress.end):
        message = (
            f"With a momentum of {slowest['value']:g}, batch norm's moving statistics are still {stale:.0%} "
            f"their initial values after {progress.updates:,.0f} steps. Validation uses them, so "
            f"`{held.name}` is {number(held.values[-1])} while `{progress.loss.name}` is "
            f"{number(progress.end)}. Lower the momentum to 0.9."
        )
        title, series = "Batch norm's statistics lag behind", (held.name, progress.loss.name)
        found = Suspicion(
            "stale_batch_norm", "warning", held.step(0), held.name, message, title, series, counts="always"
        )
        yield found.at(slowest["line"])


RULE = Rule(check, (Structure, LossTerm, HELD_OUT_LOSSES), ("overfitting", "one_class"), lambda *_: True)
