"""Most units of a layer get no gradient, batch after batch."""

from collections.abc import Iterator

from .....core.program_evidence import TrainingData
from ...curve import streak
from ...finding import Finding, NotChecked
from ...history import History
from ...inputs import LAYERS
from ...loss_shape import scatter
from ...phrases import counted
from ...program import latest
from ...rule import STUCK, Rule
from ...watched import Watched, is_bias, layer_of

_MOST = 0.7
# A share is that of one batch. Few examples, or few features as in control tasks, leave many units quiet.
_NEARLY_ALL = 0.95
_MOST_READ = 8
_STEPS = 25


def check(history: History) -> Iterator[Finding]:
    if not any(name.startswith("dead_units/") for name in history.series):
        raise NotChecked("No model with dense or convolutional layers was watched.")
    for model in history.watched:
        last = {
            p: g.last for p in model.trainable if (g := history.series.get(model.series("dead_units", p)))
        }
        # The output layer has no activation, and only the outputs that the loss uses get a gradient.
        hidden = [path for path in list(last)[:-1] if last[path] >= _MOST]
        if not hidden or _has_converged(history):
            continue
        least = _NEARLY_ALL if _sparse_by_nature(history) else _MOST
        sources = (_source(history, model, path, last) for path in reversed(hidden[-_MOST_READ:]))
        found = (_describe(history, model, path, least) for path in sources if path)
        if finding := next(filter(None, found), None):
            yield finding


def _has_converged(history: History) -> bool:
    """Whether the loss is about 0, in which case no unit gets a gradient."""
    loss = history.loss
    return bool(len(loss) and abs(loss[-20:].level()) < 1e-3 * abs(loss.values[0]) < 0.1)


def _sparse_by_nature(history: History) -> bool:
    sizes = [history.setting("batch_size") or 8, *(data.rows for data in latest(history, TrainingData))]
    return history.roles.unsteady or min(sizes) < 8 or scatter(history.loss[-100:]) > 1


def _source(history: History, model: Watched, path: str, shares: dict[str, float]) -> str | None:
    """The dead layer that accounts for the silence of `path`, if this is the last layer that it silences.

    A wholly dead layer silences all before it, and the weights but not the bias of the next one. A cut in the
    graph spares the weights after it.
    """
    if shares[path] < 1:
        return path
    order = list(shares)
    at = order.index(path)
    own, following = (_bias(history, model, layer, "grad_norm") for layer in order[at : at + 2])
    if shares[order[at + 1]] < 1 or own or following == 0:
        return None
    # With a bias that is still 0, a layer only passes on the zeros that it is given.
    return next((p for p in order[at::-1] if _bias(history, model, p, "weight_norm") != 0), path)


def _bias(history: History, model: Watched, path: str, scope: str) -> float | None:
    bias = next((p for p in model.trainable if is_bias(p) and layer_of(p) == layer_of(path)), None)
    norm = history.series.get(model.series(scope, bias)) if bias else None
    return norm.last if norm else None


def _describe(history: History, model: Watched, path: str, least: float) -> Finding | None:
    shares = history.curve(model.series("dead_units", path))
    samples = streak(shares.values >= least)
    if not samples:
        return None
    step, share, subject = shares.step(-samples), shares.values[-samples:].min(), model.subject(path)
    needed = 3 - (not history.running) * ((samples == len(shares)) + (share >= _NEARLY_ALL))
    if samples < needed or history.updates((history.last_step or 0) - step) < _STEPS:
        return None
    message = (
        f"{'All' if share == 1 else f'At least {share:.0%}'} of the units of `{subject}` got no gradient "
        f"in the {counted(samples, 'batch')} sampled since step {step:,}. "
    ) + (
        "They were dead from the start. Use a leaky ReLU after this layer."
        if samples == len(shares)
        else "They died in training. Use a leaky ReLU after this layer."
    )
    title = f"Most units of {subject} are dead"
    return Finding("dead_units", "warning", step, subject, message, title, (shares.name,))


RULE = Rule(check, (LAYERS, TrainingData), ("no_gradient", "vanishing_gradients", *STUCK), lines=("layer",))
