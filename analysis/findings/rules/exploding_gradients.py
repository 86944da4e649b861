"""Gradients grew by orders of magnitude, and more than the loss did."""

from collections.abc import Iterator

import numpy as np

from ..curve import Curve
from ..finding import Finding, NotChecked
from ..history import History
from ..phrases import number
from ..rule import STUCK, Rule
from ..watched import Watched

_GROWTH = 1000.0  # times the usual norm
_RECURRENT_GROWTH = 100.0
_LARGE = 1000.0  # times the loss, or times 1 where that is smaller


def check(history: History) -> Iterator[Finding]:
    norms = [(model, _norm(history, model)) for model in history.watched]
    if not any(len(norm) for _, norm in norms):
        raise NotChecked("No gradient norm was logged.")
    for model, norm in norms:
        if len(norm) and norm.values.max() >= 50 and (found := _explosion(history, model, norm)):
            yield found


def _norm(history: History, model: Watched) -> Curve:
    unclipped = history.curve(model.series("grad_norm", "unclipped")).finite
    return unclipped if len(unclipped) else history.curve(model.series("grad_norm")).finite


def _explosion(history: History, model: Watched, norm: Curve) -> Finding | None:
    # Against its beginning, not against a later calm: the gradient of a converged loss is tiny.
    usual = max(min(norm[:3].level(), 10 * norm.values[0]), 0.1)
    loss = history.curve(history.roles.losses[0]).finite if history.roles.losses else norm[:0]
    sizes = np.abs(np.interp(norm.steps, loss.steps, loss.values)) if len(loss) else np.ones(len(norm))
    growth = norm.values / usual
    if model.recurrent and len(loss):
        # Here the loss blows up along with the gradient, and clipping is the remedy all the same.
        grown = (growth >= _RECURRENT_GROWTH) & (norm.values >= sizes)
    else:
        grown = growth / np.maximum(sizes / max(sizes[0], 1e-12), 1) >= _GROWTH
    large = (norm.values >= _LARGE * np.maximum(sizes, 1)) & (len(loss) > 0)
    hits = np.flatnonzero((grown & (norm.values >= 50)) | large)
    overflowed = not np.isfinite(history.series[norm.name].last)
    if len(hits) < (1 if overflowed or model.recurrent else 3):
        return None
    step, peak = norm.step(hits[0]), int(norm.values.argmax())
    total = history.curve(model.series("grad_norm")).finite
    clipped = norm.name != total.name and len(total) > 0 and total.values.max() < norm.values[peak] / 10
    culprit = _largest(history, model, step)
    began = f"from {number(norm.values[0])} at the start" if hits[0] else "and was huge from the start"
    where = f" It is largest in `{model.subject(culprit)}`." if culprit else ""
    remedy = (
        "Clipping holds it; a lower learning rate may calm it"
        if clipped
        else ("Clip the gradient norm (1 is usual), lower the learning rate or start from smaller weights")
    )
    message = f"`{norm.name}` reached {number(norm.values[peak])} at step {norm.step(peak):,}, {began}.{where} {remedy}."
    subject = model.subject(culprit) if culprit else norm.name
    series = (norm.name, *history.roles.losses)
    severity = "info" if clipped else "warning"
    return Finding("exploding_gradients", severity, step, subject, message, "Gradients exploded", series)


def _largest(history: History, model: Watched, step: int) -> str | None:
    """Of the likely parameters, the one with the largest gradient since `step`."""
    peaks = {}
    for path in (model.recurrent or model.matrices)[:12]:
        norms = history.curve(model.series("grad_norm", path)).finite
        if len(norms):
            peaks[path] = (norms.since(step) if norms.steps[-1] >= step else norms[-1:]).values.max()
    return max(peaks, key=lambda path: peaks[path], default=None)


RULE = Rule(check, ("diverged", "non_finite", "loss_spike", "vanishing_gradients", "dead_units", *STUCK))
