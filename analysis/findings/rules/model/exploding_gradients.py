"""Gradients grew by orders of magnitude, and more than the loss did."""

from collections.abc import Iterator

import numpy as np

from ...curve import Curve
from ...finding import Finding, NotChecked, Severity
from ...history import History
from ...inputs import LAYERS
from ...phrases import number
from ...rule import STUCK, Rule, follows
from ...watched import Watched

_GROWTH = 1000.0  # times the usual norm
_RECURRENT_GROWTH = 50.0
_LARGE = 1000.0  # times the loss, or times 1 where that is smaller
_LEAST = 20.0
_LIVE_STEPS = 100
_IN_RECURRENCE = "Gradients exploded through the recurrence"


def check(history: History) -> Iterator[Finding]:
    norms = [(model, _norm(history, model)) for model in history.watched]
    if not any(len(norm) for _, norm in norms):
        raise NotChecked("No gradient norm was logged.")
    for model, norm in norms:
        if (
            len(norm)
            and norm.values.max() >= _LEAST
            and (first := _first_burst(history, model, norm)) is not None
        ):
            yield _describe(history, model, norm, first)


def _norm(history: History, model: Watched) -> Curve:
    unclipped = history.curve(model.series("grad_norm", "unclipped")).finite
    return unclipped if len(unclipped) else history.curve(model.series("grad_norm")).finite


def _first_burst(history: History, model: Watched, norm: Curve) -> int | None:
    loss = history.loss
    sizes = np.abs(np.interp(norm.steps, loss.steps, loss.values)) if len(loss) else np.ones(len(norm))
    # Growth is measured from the first norms, since the gradient of a converged loss is tiny.
    growth = norm.values / max(min(norm[:3].level(), 10 * norm.values[0]), 0.1)
    over_loss = norm.values / np.maximum(sizes, 1) * (len(loss) > 0)
    overflowed = not np.isfinite(history.series[norm.name].last)
    # One step that is `sure` makes a finding. A `burst` has to happen three times.
    burst = (growth / np.maximum(sizes / max(sizes[0], 1e-12), 1) >= _GROWTH) | (over_loss >= _LARGE)
    sure = (over_loss >= 100 * _LARGE) | (burst & overflowed)
    if model.recurrent:
        # Here the loss blows up along with the gradient, and clipping is the remedy all the same.
        sure |= (over_loss >= _LARGE / 10) | ((growth >= 10 * _RECURRENT_GROWTH) & (over_loss >= 1))
        sure[-1] |= overflowed and over_loss[-1] >= _LEAST
        burst |= (growth >= _RECURRENT_GROWTH) & (over_loss >= 3)
    hits = np.flatnonzero((burst | sure) & (norm.values >= _LEAST))
    if history.running and len(hits) and not hits[0] and len(norm) < _LIVE_STEPS and not overflowed:
        return None  # it is too early to see whether the loss falls all the same
    return int(hits[0]) if len(hits) >= 3 or sure[hits].any() else None


def _describe(history: History, model: Watched, norm: Curve, first: int) -> Finding:
    step, peak = norm.step(first), int(norm.values.argmax())
    total = history.curve(model.series("grad_norm")).finite
    clipped = norm.name != total.name and len(total) > 0 and total.values.max() < norm.values[peak] / 10
    path = _largest(history, model, step)
    subject = model.subject(path) if path else norm.name
    began = f"from {number(norm.values[0])} at the start" if first else "and was large from the start"
    if clipped:
        remedy = "Clipping holds it, and a lower learning rate may calm it."
    else:
        remedy = (
            "Clip the gradient norm to about 1." if model.recurrent else "Lower the learning rate tenfold."
        )
    message = (
        f"`{norm.name}` reached {number(norm.values[peak])} at step {norm.step(peak):,}, {began}. "
        f"{f'It is largest in `{subject}`. ' if path else ''}{remedy}"
    )
    series = (norm.name, *history.roles.losses)
    severity: Severity = "info" if clipped or (not first and _learns(history)) else "warning"
    shape = next((row.get("shape", ()) for row in model.parameters if row["path"] == path), ())
    # A gated cell's recurrent matrix is three or four times as long as it is wide.
    ungated = path in model.recurrent and len(shape) == 2 and len(set(shape)) == 1
    title = _IN_RECURRENCE if ungated else "Gradients exploded"
    return Finding("exploding_gradients", severity, step, subject, message, title, series)


def _learns(history: History) -> bool:
    """Whether the loss falls. If so, a gradient that was always large merely has another scale."""
    loss = history.loss
    return bool(len(loss) >= 10 and loss.share(0.8, 1).level() < loss.values[0] - 0.3 * abs(loss.values[0]))


def _largest(history: History, model: Watched, step: int) -> str | None:
    """Of the likely parameters, the one with the largest gradient since `step`."""
    peaks = {}
    for path in (model.recurrent or model.matrices)[:12]:
        norms = history.curve(model.series("grad_norm", path)).finite
        if len(norms):
            peaks[path] = (norms.since(step) if norms.steps[-1] >= step else norms[-1:]).values.max()
    return max(peaks, key=lambda path: peaks[path], default=None)


def _explains(cause: Finding, symptom: Finding) -> bool:
    # An ungated recurrence is unstable by itself, whether the loss or the gradient shows it first.
    return cause.severity != "info" and (cause.title == _IN_RECURRENCE or follows(cause, symptom))


RULE = Rule(
    check,
    (LAYERS,),
    ("diverged", "non_finite", "loss_spike", "vanishing_gradients", "dead_units", *STUCK),
    _explains,
    lines=("optimizer",),
)
