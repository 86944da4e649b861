"""Weights stand still, though they have gradients."""

from collections.abc import Iterator

import numpy as np

from .....core.evidence import OptimizerIdle
from .....core.program_evidence import GradientUse
from ...curve import streak
from ...finding import Finding, NotChecked, Severity
from ...history import History
from ...inputs import HELD_OUT_LOSSES, LAYERS, LEARNING_RATES, UPDATE_RATIOS
from ...phrases import counted, listed, number
from ...program import latest, line
from ...rule import STUCK, Rule
from ...watched import Watched, is_bias, layer_of

_MAKE_AGAIN = "Make the optimizer from all of the model's parameters, after the model has its last layer."
_NEVER_STEPS = "The optimizer never steps"
_STEP_LINES = ("step", "backward")
_DISCARDED = 6  # passes
_SPENT = 1e-5  # of a learning rate's peak
_LIVE_STEPS = 100
_LIVE_PASSES = 256  # backward passes with no step, which may still be accumulation


def check(history: History) -> Iterator[Finding]:
    idle = history.evidence(OptimizerIdle)
    models = history.watched
    each = (_never_stepped(history, m) or _not_held(history, m) or _not_moving(history, m) for m in models)
    if (found := list(filter(None, each))) or (found := list(_unmoved_at_first(history))):
        yield from found
    elif not any(model.series("update_ratio") in history.series or model.name in idle for model in models):
        yield from _constant_results(history)


def _unmoved_at_first(history: History) -> Iterator[Finding]:
    """What the first steps showed, until there are series for each layer to tell more."""
    for use in latest(history, GradientUse):
        model = history.model(use.model)
        if use.unmoved and len(history.curve(model.series("weight_norm", use.unmoved[0]))) < 2:
            why = f"no watched optimizer holds {'it' if len(use.unmoved) == 1 else 'them'}. {_MAKE_AGAIN}"
            yield _describe(model, list(use.unmoved), use.step, why, "error")
        elif (
            not use.steps
            and use.discarded >= _DISCARDED
            and model.series("update_ratio") not in history.series
        ):
            message = (
                f"The gradients of {use.discarded} of the first {use.passes} backward passes were cleared, "
                "and the optimizer made no step. Call optimizer.step() after each backward pass."
            )
            found = Finding("not_updated", "error", use.step, None, message, _NEVER_STEPS)
            yield found.at(line(history, use.model, *_STEP_LINES))


def _never_stepped(history: History, model: Watched) -> Finding | None:
    notes = history.evidence(OptimizerIdle).get(model.name)
    if not notes:
        return None
    seen = notes[-1]
    stepped = len(history.curve(model.series("grad_norm")).since(notes[-1].step + 1))
    if stepped or any(note.weights_changed for note in notes[-2:]):
        return None
    # Where backward passes cannot be counted, or there were none, each logged loss should have had one.
    passes, since = seen.backward_passes, seen.since
    chances = passes or max(
        (history.curve(name).since(since).total for name in history.roles.losses), default=0
    )
    undecided = history.running or seen.optimizer_steps
    least = _LIVE_PASSES if undecided and not _constant(history) else 8
    if chances < max(least, 2 * (history.setting("accum") or 0)) or (seen.optimizer_steps and not passes):
        return None
    if seen.gradient_finite is False:
        remedy = "The gradients are not finite, so loss scaling skips every step: look for a NaN in the loss."
    elif passes == 0:
        remedy = "No backward pass has reached the model either: compute the gradients, and then step."
    else:
        remedy = "Call its step, or apply_gradients, once the gradients are computed."
    count = counted(passes, "backward pass") if passes else counted(seen.steps, "step")
    message = f"The weights stand still from step {since:,} on: {seen.optimizer} has not stepped in {count}. "
    subject = model.subject(model.trainable[0]) if model.trainable else None
    series = (*history.roles.held_out_losses[:1], *history.roles.losses)
    return Finding("not_updated", "error", since, subject, message + remedy, _NEVER_STEPS, series).at(
        line(history, model.name, *_STEP_LINES)
    )


def _not_held(history: History, model: Watched) -> Finding | None:
    norms = {path: history.series.get(model.series("grad_norm", path)) for path in model.unheld}
    # In TensorFlow the tracker sees only the gradients that the optimizer is given.
    unseen = set(norms) - set(model.states[-1].data["missing"]) if model.states else set()
    paths = [p for p, norm in norms.items() if (norm.last > 0 if norm else p in unseen)]
    if not paths:
        return None
    step = model.tables[-1].step
    for table in reversed(model.tables):
        row = next((row for row in table.data["parameters"] if row["path"] == paths[0]), None)
        if row is None or row["optimizer"] or not row["trainable"]:
            break
        step = table.step
    weights = history.curve(model.series("weight_norm", paths[0])).since(step).values[-3:]
    if (weights != weights[:1]).any():
        return None  # an optimizer that is not watched has them
    if (
        history.running
        and len(weights) < 2
        and history.updates((history.last_step or 0) - step) < _LIVE_STEPS
    ):
        return None
    # An optimizer that never had the first layer trains a head or adapters on a fixed backbone.
    meant = model.trainable[0] in model.unheld and step == model.tables[0].step and not model.foreign_tensors
    meant &= any(path in model.matrices for path in paths)  # a scale or a bias is no backbone
    remedy = (
        "If this backbone is meant to stay fixed, mark it as not trainable, which saves its backward pass."
        if meant
        else _MAKE_AGAIN
    )
    return _describe(
        model,
        paths,
        step,
        f"no watched optimizer holds {'it' if len(paths) == 1 else 'them'}. {remedy}",
        "info" if meant else "error",
    )


def _not_moving(history: History, model: Watched) -> Finding | None:
    """The optimizer steps, and moves nothing."""
    fed = {
        path: update.last
        for path in model.trainable
        if (update := history.series.get(model.series("update_ratio", path)))
        and (norm := history.series.get(model.series("grad_norm", path)))
        and norm.last > 0
        and not is_bias(path)
    }
    if not (still := [path for path, last in fed.items() if last == 0]):
        return None
    ratio = history.curve(model.series("update_ratio", still[0]))
    samples = streak(ratio.values == 0)
    always = samples == len(ratio)
    if samples < (3 if history.running or not always else 1) or samples < 0.2 * len(ratio):
        return None
    step = ratio.step(-samples)
    rates = [rate for rate in history.learning_rates() if rate.name.startswith(model.series("optim", "lr"))]
    spent = [
        r for r in rates if r.since(step).values.max(initial=0) <= _SPENT * r.values.max() and len(r) >= 10
    ]
    severity: Severity = "error"
    if spent and spent[0].values.max() > 0:
        rate, severity = spent[0], "warning"
        step = rate.step(-streak(rate.values <= _SPENT * rate.values.max()))
        why = (
            f"`{rate.name}` has run down to {number(rate.values[-1])} since step {step:,}. "
            "Check the schedule's length, and whether it is to step by batch or by epoch."
        )
    elif spent:
        why = (
            f"`{spent[0].name}` is 0 at every step. Check its value, and that a warm-up schedule is stepped."
        )
        if history.running and not _constant(history):
            severity = "warning"  # a warm-up by epochs may yet begin
    elif always and samples >= 2 and len(still) == len(fed):
        why = "each update is 0, or is lost in the rounding of the weights. Raise the learning rate."
    else:
        return None  # some steps are too small for the weights' precision, for a cause that other rules name
    meant = len(still) < len(fed) and _leading(model, still)
    return _describe(model, still, step, why, "info" if meant else severity)


def _leading(model: Watched, paths: list[str]) -> bool:
    """Whether these are the model's first layers, and not all of them."""
    layers = list(dict.fromkeys(map(layer_of, model.trainable)))
    own = set(map(layer_of, paths))
    return len(own) < len(layers) and own == set(layers[: len(own)])


def _describe(model: Watched, paths: list[str], step: int, why: str, severity: Severity) -> Finding:
    subjects = [model.subject(path) for path in paths]
    does = "gets gradients but never changes" if len(paths) == 1 else "get gradients but never change"
    message = f"{listed(subjects)} {does}: {why}"
    series = tuple(model.series(scope, paths[0]) for scope in ("weight_norm", "grad_norm", "update_ratio"))
    return Finding(
        "not_updated", severity, step, subjects[0], message, f"{subjects[0]} is never updated", series
    )


def _constant(history: History) -> bool:
    curves = [history.curve(name) for name in history.roles.held_out_losses[:1]]
    return any(len(c) >= 3 and c.span > 0 and c.values[0] != 0 and np.ptp(c.values) == 0 for c in curves)


def _constant_results(history: History) -> Iterator[Finding]:
    """With no weights to look at, a validation loss that never changes in any digit says the same."""
    if not history.roles.held_out_losses:
        raise NotChecked("No model was watched, and no validation loss was logged.")
    loss = history.curve(history.roles.held_out_losses[0])
    if _constant(history) and history.roles.losses:
        message = (
            f"`{loss.name}` is exactly {loss.values[0]:.6g} in all {len(loss):,} passes, so the weights that "
            "it is measured with never change. Check that the optimizer steps, that it holds this model's "
            "parameters, and that the learning rate is not 0."
        )
        yield Finding(
            "not_updated", "error", loss.step(0), loss.name, message, "The model never changes", (loss.name,)
        )


RULE = Rule(
    check,
    (LAYERS, UPDATE_RATIOS, HELD_OUT_LOSSES, LEARNING_RATES, OptimizerIdle, GradientUse),
    STUCK,
    lines=("optimizer",),
)
