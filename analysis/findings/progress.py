"""How far the loss has come, and how large the steps were. A mere suspicion counts only in a poor run."""

from dataclasses import dataclass

from ...core.program_evidence import OptimizerSettings
from .curve import Curve
from .history import History
from .loss_shape import fall, opening
from .program import is_adaptive, latest, main_term

_UPDATES, _LIVE_UPDATES = 40, 500
POOR = 0.75  # of the loss at chance


@dataclass(frozen=True)
class Progress:
    loss: Curve
    start: float
    end: float
    chance: float | None  # the loss of the best constant answer, if the logged loss is on that scale
    updates: float

    @property
    def left(self) -> float:
        """The last loss as a share of that at chance, or failing that of the first."""
        return self.end / (self.chance or self.start)

    @property
    def is_poor(self) -> bool:
        return self.left > POOR

    @property
    def still_falls(self) -> bool:
        """Whether the last third fell clearly, and at least a third as fast as the one before."""
        first, middle, last = self.loss.parts(3)
        (early, _), (late, error) = fall(first, middle), fall(middle, last)
        return late > max(2.5 * error, early / 3, 0)


def progress_of(history: History) -> Progress | None:
    """None where the loss need not fall, has no natural zero, or has not had its time."""
    if history.roles.unsteady or len(history.roles.losses) != 1:
        return None
    loss = history.loss
    norms = [history.curve(model.series("grad_norm")).total for model in history.watched[:1]]
    updates = max(history.updates(loss.span) + 1, *norms, 0)
    if len(loss) < 3 or updates < (_LIVE_UPDATES if history.running else _UPDATES) or loss.values.min() <= 0:
        return None
    start, term = opening(loss), main_term(history)
    chance = term.baseline if term else None
    # A loss that is summed over an epoch, or is another one, must not be set against chance.
    if term is None or term.first_value is None or not (chance and start <= 2 * term.first_value):
        chance = None
    return Progress(loss, start, loss.share(0.8, 1).mean(), chance, updates)


def update_ratios(history: History) -> Curve | None:
    """Of the first watched model: the size of an update over that of the weights."""
    curves = (history.curve(model.series("update_ratio")).finite for model in history.watched[:1])
    return next(filter(len, curves), None)


def is_rate_plainly_high(history: History) -> bool:
    """Whether the rate is so high that it needs no second cause."""
    return any(
        (each.rate or 0) >= (0.05 if is_adaptive(each) else 3 * (1 - min(each.momentum, 0.9)))
        for each in latest(history, OptimizerSettings)
        if is_adaptive(each) or (each.clip or 1) >= 1  # tight clipping bounds the steps of SGD
    )
