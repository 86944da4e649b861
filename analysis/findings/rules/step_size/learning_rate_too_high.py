"""The steps are so large that the loss cannot settle, though it does not blow up."""

import math
from collections.abc import Iterator

from .....core.program_evidence import InitialWeights, LossTerm, OptimizerSettings
from ...finding import Finding, Suspicion
from ...history import History
from ...inputs import UPDATE_RATIOS
from ...phrases import number
from ...program import is_adaptive, latest, line, optimizers
from ...progress import is_rate_plainly_high, progress_of, update_ratios
from ...rule import STALLS, Rule

_ABSURD, _HIGH = 0.3, 0.02  # for Adam and its like, which move each weight by about the rate
_LARGE_UPDATE = 0.25  # of the weights
_OVERSHOOT = 3.0


def check(history: History) -> Iterator[Finding]:
    settings = optimizers(history)[0]
    rate, adaptive = settings.rate or 0, is_adaptive(settings)
    ratios, progress = update_ratios(history), progress_of(history)
    largest = float(ratios.values[:2].max()) if ratios else 0.0
    early = history.loss[:30].values
    peak = float(early.max() / early[0]) if len(early) > 2 and early[0] > 0 else 0
    is_deep = any(len(weights.layers) > 1 for weights in latest(history, InitialWeights))
    plainly = is_rate_plainly_high(history)
    if not (
        plainly
        or (adaptive and rate >= _HIGH)
        or (not adaptive and largest >= _LARGE_UPDATE)
        or peak >= 3 * _OVERSHOOT
    ):
        return
    # A loss that is logged once an epoch may have leapt before its first point.
    first = min(
        (term.first_value for term in latest(history, LossTerm) if term.first_value), default=math.inf
    )
    left = max(progress.left, progress.end / first * (progress.left > 0.1)) if progress else None
    if left is not None and left < 0.1:
        return
    signs = [f"one of its first steps changed the weights by {largest:.0%} of their size"] * (largest >= 0.05)
    signs += [f"the loss leapt to {number(peak)} times its start"] * (peak >= _OVERSHOOT)
    better = min(rate / 10, 1e-3) if adaptive else rate / 10
    message = (
        f"{settings.optimizer} has a rate of {number(rate)}{': ' if signs else ''}{', and '.join(signs)}. "
        "Steps so large jump over the minimum and switch units off for good. Lower the rate to about "
        f"{number(better)}."
    )
    sure = adaptive and rate >= _ABSURD and is_deep
    # A plainly high rate need not keep the loss near chance to be what holds it up.
    unsettled = plainly and left is not None and left > 0.4
    title = "The learning rate is too high"
    series = (*history.roles.losses, *([ratios.name] if ratios else []))
    found = Finding("learning_rate_too_high", "warning", settings.step, None, message, title, series)
    # One layer settles at any such rate, so a loss that stays a little under chance is the data's noise.
    if any(0 < len(model.trainable) <= 2 for model in history.watched[:1]) and (left or 0) < 1 and not sure:
        found = Suspicion(**vars(found), counts="with a symptom")
    elif not sure:
        found = Suspicion(**vars(found), counts="always" if unsettled else "in a poor run")
    yield found.at(line(history, settings.model, "optimizer"))


RULE = Rule(
    check,
    (OptimizerSettings, InitialWeights, LossTerm, UPDATE_RATIOS),
    (*STALLS, "loss_spike", "non_finite", "no_gradient", "exploding_gradients", "never_improved"),
)
