"""Most units of a layer get no gradient, batch after batch."""

from collections.abc import Iterator

from ..curve import Curve, streak
from ..finding import Finding, NotChecked
from ..history import History
from ..loss_shape import scatter
from ..phrases import counted
from ..rule import STUCK, Rule
from ..watched import Watched, is_bias, layer_of

_MOST = 0.7
# A share is that of one batch. Few examples, or few features as in control tasks, leave many units quiet.
_NEARLY_ALL = 0.95
_MOST_READ = 8


def check(history: History) -> Iterator[Finding]:
    if not any(name.startswith("dead_units/") for name in history.series):
        raise NotChecked("No model with dense or convolutional layers was watched.")
    for model in history.watched:
        last = {
            p: g.last for p in model.trainable if (g := history.series.get(model.series("dead_units", p)))
        }
        # The output layer has no activation, and only the outputs that the loss uses get a gradient.
        hidden = [path for path in list(last)[:-1] if last[path] >= _MOST]
        if not hidden:
            continue
        least = _NEARLY_ALL if _sparse_by_nature(history) else _MOST
        for path in reversed(hidden[-_MOST_READ:]):
            if _is_source(history, model, path, last):
                shares = history.curve(model.series("dead_units", path))
                if found := _describe(history, model, path, shares, least):
                    yield found
                    break


def _sparse_by_nature(history: History) -> bool:
    if history.roles.unsteady or (history.setting("batch_size") or 8) < 8:
        return True
    return any(scatter(history.curve(name).finite[-100:]) > 1 for name in history.roles.losses[:1])


def _is_source(history: History, model: Watched, path: str, shares: dict[str, float]) -> bool:
    """A wholly dead layer silences the weights on both sides. A cut in the graph spares those after it."""
    if shares[path] < 1:
        return True
    following = list(shares)[list(shares).index(path) + 1]
    return (
        shares[following] == 1
        and not _bias_is_fed(history, model, path)
        and (_bias_is_fed(history, model, following) is not False)
    )


def _bias_is_fed(history: History, model: Watched, path: str) -> bool | None:
    bias = next((p for p in model.trainable if is_bias(p) and layer_of(p) == layer_of(path)), None)
    norm = history.series.get(model.series("grad_norm", bias)) if bias else None
    return None if norm is None else norm.last != 0


def _describe(history: History, model: Watched, path: str, shares: Curve, least: float) -> Finding | None:
    samples = streak(shares.values >= least)
    if samples < (4 if history.running or samples < len(shares) else 2):
        return None
    # A loss of 0 has no gradient for anyone.
    norm = history.curve(model.series("grad_norm")).finite
    if len(norm) and norm[-20:].level() <= 1e-5 * norm[:3].level():
        return None
    step, share, subject = shares.step(-samples), shares.values[-samples:].min(), model.subject(path)
    message = (
        f"At least {share:.0%} of the units of `{subject}` got no gradient in each of the "
        f"{counted(samples, 'batch')} sampled since step {step:,}. "
        "Lower the learning rate, check the layer's initial bias, or use a leaky ReLU."
    )
    return Finding(
        "dead_units", "warning", step, subject, message, f"Most units of {subject} are dead", (shares.name,)
    )


RULE = Rule(check, ("no_gradient", "vanishing_gradients", *STUCK))
