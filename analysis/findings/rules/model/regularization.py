"""Dropout or weight decay is so strong that little can be learned."""

from collections.abc import Iterator

from .....core.program_evidence import OptimizerSettings, Structure
from ...finding import Finding, Suspicion
from ...history import History
from ...inputs import WEIGHT_NORMS
from ...phrases import number
from ...program import latest, line, optimizers
from ...rule import STALLS, Rule

_DROPS_NEARLY_ALL, _DROPS_MOST = 0.88, 0.7
_USUAL_DECOUPLED = 0.1  # at most; if that is too strong, the rate is to blame
_SHRUNK = 0.5  # of the weights' first norm


def check(history: History) -> Iterator[Finding]:
    for structure in latest(history, Structure):
        dropout = max(structure.dropouts, key=lambda each: each.get("value", 0), default=None)
        if dropout and (rate := dropout.get("value", 0)) >= _DROPS_MOST:
            message = (
                f"A dropout sets {rate:.0%} of its inputs to 0, which leaves too little to learn from. Its "
                "rate is the share that is dropped, not the share that is kept: lower it to about "
                f"{max(1 - rate, 0.1):.1f}."
            )
            title = "Dropout is far too strong"
            kind = Finding if rate >= _DROPS_NEARLY_ALL else Suspicion
            yield kind("regularization", "warning", structure.step, None, message, title).at(dropout["line"])
    for settings in optimizers(history):
        yield from _decay(history, settings)


def _decay(history: History, settings: OptimizerSettings) -> Iterator[Finding]:
    """Decay that is added to the gradient competes with it. The decoupled kind acts through the rate."""
    strength = settings.decay * (100 * (settings.rate or 0) if settings.decoupled else 1)
    name = next((m.series("weight_norm") for m in history.watched if m.name == settings.model), "")
    norms = history.curve(name).finite.values
    shrunk = len(norms) > 1 and norms[-1] < _SHRUNK * norms[0]
    if strength < (0.005 if shrunk else 0.1) or (settings.decoupled and settings.decay <= _USUAL_DECOUPLED):
        return
    effect = (
        f"took the weights' norm from {number(norms[0])} to {number(norms[-1])}"
        if shrunk
        else "outweighs the gradient"
    )
    usual = 0.01 if settings.decoupled else 1e-4
    message = f"A weight decay of {number(settings.decay)} {effect}. Lower it to about {number(usual)}."
    kind = Finding if strength >= 0.5 else Suspicion
    title = "Weight decay is far too strong"
    found = kind("regularization", "warning", settings.step, None, message, title, (name,))
    yield found.at(line(history, settings.model, "regularizer", "optimizer"))


RULE = Rule(check, (Structure, OptimizerSettings, WEIGHT_NORMS), (*STALLS, "no_gradient"))
