"""The loss stays where it started, or a GAN's generator has lost to its discriminator."""

from collections.abc import Iterator

import numpy as np

from .....core.program_evidence import Lines
from ...curve import Curve, quantile
from ...finding import Finding, NotChecked, Severity
from ...history import History
from ...inputs import HELD_OUT_LOSSES, LEARNING_RATES, SCORES
from ...loss_shape import fall, opening
from ...phrases import number
from ...roles import DISCRIMINATOR, GENERATOR, words_of
from ...rule import Rule

_STEPS, _LIVE_STEPS = 80, 500
_EPOCHS = 8
_SETTLED = 0.05  # a loss that starts below this has little left to learn
_NO_FALL, _SMALL_FALL = 0.005, 0.06
_NEVER_WRONG = 0.01  # of a discriminator's first loss


def check(history: History) -> Iterator[Finding]:
    losses = history.losses()
    if history.roles.unsteady and (beaten := _generator_beaten(history, losses)):
        yield beaten
        return
    if history.roles.unsteady:
        raise NotChecked("The losses of adversarial training and reinforcement learning need not fall.")
    loss = losses[0]
    unit = "epochs" if history.meta.get(loss.name, {}).get("axis") == "epoch" else "steps"
    needed = _EPOCHS if unit == "epochs" else _LIVE_STEPS if history.running else _STEPS
    if len(loss) < _EPOCHS or history.updates(loss.span) + 1 < needed:
        raise NotChecked(f"The loss covers fewer than {needed} {unit}, or has fewer than {_EPOCHS} points.")
    held = history.held_out_loss.values
    flat = bool(len(held) >= 4 and np.ptp(held) < _NO_FALL * abs(held[0]))
    if not all(_stuck(each, flat) for each in losses) or _warming_up(history) or _scores_rise(history):
        return
    first, last = loss.share(0, 0.1), loss.share(0.8, 1)
    message = (
        f"`{loss.name}` was {number(first.mean())} at the start, and is {number(last.mean())} after "
        f"{loss.span + 1:,} {unit}. The cause is not known: "
    ) + (
        "no check of the program found one. `gradwatch doctor` makes experiments that may."
        if history.evidence(Lines)
        else "the program can only be examined if its model is watched."
    )
    # A log that begins late in a training shows only its plateau.
    severity: Severity = "warning" if loss.steps[0] <= loss.span else "info"
    title = "The loss does not fall"
    yield Finding("not_learning", severity, loss.step(0), loss.name, message, title, (loss.name,))


def _generator_beaten(history: History, losses: list[Curve]) -> Finding | None:
    """A discriminator that is never wrong any more, while the generator's loss only climbs."""
    discriminator, generator = (
        next((loss for loss in losses if words_of(loss.name) & words), None)
        for words in (DISCRIMINATOR, GENERATOR)
    )
    if (
        discriminator is None
        or generator is None
        or discriminator is generator
        or min(len(discriminator), len(generator)) < 20
    ):
        return None
    if (
        history.updates(discriminator.span) < (2 * _LIVE_STEPS if history.running else _LIVE_STEPS)
        or discriminator.values.min() < 0
    ):
        return None
    late, climb = discriminator.share(0.5, 1), [part.level() for part in generator.parts(4)]
    if quantile(late.means, 0.9) >= _NEVER_WRONG * discriminator.values[0] or climb != sorted(climb):
        return None
    if not climb[-1] > 3 * generator.values[0] > 0:
        return None
    advice = (
        "Lower the discriminator's learning rate, and check that the generator gets gradients"
        if history.watched
        else "Its output may be detached, or its optimizer idle: run.watch (or writer.run.watch) will tell"
    )
    message = (
        f"`{discriminator.name}` has sunk to {number(late.level())} while `{generator.name}` climbed from "
        f"{number(generator.values[0])} to {number(climb[-1])}, so the generator fools it no "
        f"longer. {advice}."
    )
    step = discriminator.step(int((discriminator.values < _NEVER_WRONG * discriminator.values[0]).argmax()))
    title = "The generator has lost to the discriminator"
    return Finding(
        "not_learning", "warning", step, generator.name, message, title, (discriminator.name, generator.name)
    )


def _stuck(loss: Curve, validation_is_flat: bool) -> bool:
    first, last = loss.share(0, 0.1), loss.share(0.7, 1)
    size = abs(first.mean())
    drop, error = fall(first, last)
    if size < _SETTLED or drop > _SMALL_FALL * size + (3 if validation_is_flat else 1) * error:
        return False
    if drop + error > 2 * _SMALL_FALL * size and not validation_is_flat:
        return False  # too noisy to tell
    # Some losses make all their gains in the first few steps, and some lose them again.
    lowest = min(part.mean() for part in loss.parts(5))
    if max(opening(loss), first.mean()) - lowest > 0.25 * size + 3 * first.noise():
        return False
    if first.mean() < 0:  # a negative loss has no natural zero, so a relative fall means nothing
        return drop <= 3 * error
    late, late_error = fall(loss.share(0.3, 0.65), loss.share(0.65, 1))
    return drop < _NO_FALL * size or late <= max(3 * late_error, _NO_FALL * size / 2)


def _warming_up(history: History) -> bool:
    rates = history.learning_rates()[:1]
    return any(r.values[-1] >= r.values.max() > 1.2 * r.share(0.4, 0.5).level() > 0 for r in rates)


def _scores_rise(history: History) -> bool:
    for score in (history.curve(name).finite for name in history.roles.scores if "acc" in name.lower()):
        if len(score) >= 4:
            drop, error = fall(score.share(0.7, 1), score.share(0, 0.2))
            if drop > max(0.1 * (100 if score.values.max() > 1 else 1), 3 * error):
                return True
    return False


RULE = Rule(check, (HELD_OUT_LOSSES, SCORES, LEARNING_RATES), ("one_class", "overfitting"))
