"""The gradient dwindles from layer to layer, until the first layers get nothing."""

from collections.abc import Iterator

import numpy as np

from ..curve import streak
from ..finding import Finding, NotChecked
from ..history import History
from ..phrases import number
from ..rule import STUCK, Rule
from ..watched import Watched

_VANISHED = 1e-4  # the first layer's gradient over the largest
_FEWEST_LAYERS = 4
_MOST_READ = 8


def check(history: History) -> Iterator[Finding]:
    models = [
        (model, paths)
        for model in history.models()
        if len(paths := [p for p in model.matrices if model.series("grad_norm", p) in history.series])
    ]
    if not models:
        raise NotChecked("No gradient norm was logged for each layer.")
    for model, paths in models:
        if len(paths) >= _FEWEST_LAYERS and (found := _vanishing(history, model, paths)):
            yield found


def _vanishing(history: History, model: Watched, paths: list[str]) -> Finding | None:
    picks = np.unique(np.linspace(0, len(paths) - 1, _MOST_READ).round().astype(int))
    first, last = (history.curve(model.series("grad_norm", paths[at])).finite for at in (0, -1))
    if len(first) < 2 or not len(last) or first.values.min() > 100 * _VANISHED * last.values.max():
        return None
    curves = [history.curve(model.series("grad_norm", paths[at])).finite for at in picks]
    norms = np.array([np.interp(first.steps, c.steps, c.values) for c in curves if len(c)])
    shares = norms / norms[len(norms) // 2 :].max(axis=0)
    # A slope, not a cliff: one zero-initialised or tiny layer also starves all that is before it.
    sloping = ((shares > 3 * shares[0]) & (shares < 0.05)).any(axis=0)
    starved = (shares[0] < _VANISHED) & sloping
    lasting = streak(starved)
    if starved.sum() < 2 or (history.running and first.span < 50):
        return None
    at = len(first) - lasting if lasting >= 2 else int(starved.argmax())
    subject, end = model.subject(paths[0]), model.subject(paths[-1])
    outcome = "" if lasting else f", until step {first[starved].step(-1):,}"
    message = (
        f"The gradient shrinks from {number(norms[-1, at])} in `{end}` to {number(norms[0, at])} in `{subject}` "
        f"across {len(paths)} layers, so the first layers got almost nothing from step {first.step(at):,}{outcome}. "
        "Replace sigmoid or tanh with ReLU, or add normalisation or residual connections."
    )
    severity = "warning" if lasting >= 2 or starved.mean() >= 0.3 else "info"
    title = "Gradients vanish in the first layers"
    return Finding(
        "vanishing_gradients", severity, first.step(at), subject, message, title, (first.name, last.name)
    )


RULE = Rule(check, ("no_gradient", "dead_units", *STUCK))
