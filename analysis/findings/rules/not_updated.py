"""Weights stand still, though they have gradients."""

from collections.abc import Iterator

import numpy as np

from ..curve import streak
from ..finding import Finding, NotChecked, Severity
from ..history import History
from ..phrases import counted, listed, number
from ..rule import STUCK, Rule
from ..watched import Watched, is_bias, layer_of

_LIVE_STEPS = 20
_LIVE_PASSES = 256  # backward passes with no step, which may still be accumulation


def check(history: History) -> Iterator[Finding]:
    idle = history.evidence("optimizer_idle")
    models = [
        model for model in history.watched if model.tables or model.series("update_ratio") in history.series
    ]
    for model in models:
        found = _never_stepped(history, model) or _not_held(history, model) or _standing(history, model)
        if found:
            yield found
    if not any(model.series("update_ratio") in history.series or model.scope in idle for model in models):
        yield from _constant_results(history)


def _never_stepped(history: History, model: Watched) -> Finding | None:
    notes = history.evidence("optimizer_idle").get(model.scope)
    if not notes:
        return None
    note, data = notes[-1], notes[-1].data
    total = history.curve(model.series("grad_norm"))
    if len(total.since(note.step + 1)) or data["weights_changed"]:
        return None
    passes, name = data["backward_passes"], data["optimizer"]
    accumulated = 2 * (history.setting("accum") or 0)
    losses = history.curve(history.roles.losses[0]).total if history.roles.losses else 0
    if history.running or data["optimizer_steps"]:
        sure = passes >= max(_LIVE_PASSES, accumulated) or (passes > accumulated and _constant(history))
    else:
        sure = passes >= max(8, accumulated) or (not passes and losses >= 20)
    if not sure:
        return None
    if data["gradient_finite"] is False:
        remedy = "The gradients are not finite, so loss scaling skips every step: look for a NaN in the loss."
    elif passes:
        remedy = (
            "Call the optimizer's step after the backward pass, and check that it is this model's optimizer."
        )
    else:
        remedy = "No backward pass has reached the model either: the loop computes a loss and does nothing with it."
    count = counted(passes, "backward pass") if passes else counted(data["steps"], "step")
    message = f"The weights never change from step {data['since']:,} on: {name} has not stepped in {count}. {remedy}"
    subject = model.subject(model.trainable[0]) if model.trainable else None
    series = (*history.roles.held_out_losses[:1], *history.roles.losses)
    return Finding(
        "not_updated", "error", data["since"], subject, message, "The optimizer never steps", series
    )


def _not_held(history: History, model: Watched) -> Finding | None:
    norms = {path: history.series.get(model.series("grad_norm", path)) for path in model.unheld}
    moved = {
        path for path in norms if (r := history.series.get(model.series("update_ratio", path))) and r.last
    }
    paths = [path for path, norm in norms.items() if norm and norm.last > 0 and path not in moved]
    if not paths:
        return None
    step = model.tables[-1].step
    for table in reversed(model.tables):
        row = next((row for row in table.data["parameters"] if row["path"] == paths[0]), None)
        if row is None or row["optimizer"] or not row["trainable"]:
            break
        step = table.step
    if history.running and (history.last_step or 0) - step < _LIVE_STEPS:
        return None
    # An optimizer that was given only the last layers trains a head on a fixed backbone.
    meant = _leading(model, model.unheld) and not model.tables[-1].data.get("strays")
    remedy = (
        "If this backbone is meant to stay fixed, mark it as not trainable, which saves its backward pass."
        if meant
        else "If the layer was added or replaced after the optimizer was made, make the optimizer again."
    )
    return _describe(
        model, paths, step, f"no watched optimizer holds them. {remedy}", "info" if meant else "error"
    )


def _standing(history: History, model: Watched) -> Finding | None:
    """The optimizer steps, and moves nothing."""
    ratios = {path: history.series.get(model.series("update_ratio", path)) for path in model.trainable}
    norms = {path: history.series.get(model.series("grad_norm", path)) for path in ratios}
    fed = [
        path for path, norm in norms.items() if norm and norm.last > 0 and ratios[path] and not is_bias(path)
    ]
    still = [path for path in fed if (ratio := ratios[path]) and ratio.last == 0]
    if not still:
        return None
    ratio = history.curve(model.series("update_ratio", still[0]))
    samples = streak(ratio.values == 0)
    step = ratio.step(-samples)
    if samples < (3 if history.running or samples < len(ratio) else 2) or samples < 0.2 * len(ratio):
        return None
    rates = [history.curve(name) for name in history.series if name.startswith(model.series("optim", "lr"))][
        :8
    ]
    spent = [r for r in rates if len(r) and r.since(step).values.max(initial=0) <= 1e-5 * r.values.max()]
    if not spent:
        return None  # the steps are too small for the weights' precision, for a cause that other rules name
    meant = len(still) < len(fed) and _leading(model, still)
    rate = spent[0]
    if rate.values.max() > 0:
        step = rate.step(-streak(rate.values <= 1e-5 * rate.values.max()))
        remedy = "The schedule ran out early: check its length, and whether it steps by batch or by epoch."
    else:
        remedy = "Check the value given to the optimizer, and that a warm-up schedule is stepped."
    why = f"`{rate.name}` is {number(rate.values[-1])} from step {step:,} on. {remedy}"
    return _describe(
        model, still, step, why, "info" if meant else "warning" if rate.values.max() else "error"
    )


def _leading(model: Watched, paths: list[str]) -> bool:
    """Whether these are the model's first layers, and not all of them."""
    layers = list(dict.fromkeys(map(layer_of, model.trainable)))
    own = set(map(layer_of, paths))
    return len(own) < len(layers) and own == set(layers[: len(own)])


def _describe(model: Watched, paths: list[str], step: int, why: str, severity: Severity) -> Finding:
    subjects = [model.subject(path) for path in paths]
    does = "gets gradients but never changes" if len(paths) == 1 else "get gradients but never change"
    message = (
        f"{listed(subjects)} {does}: {why.replace('holds them', 'holds it') if len(paths) == 1 else why}"
    )
    series = tuple(
        model.series(section, paths[0]) for section in ("weight_norm", "grad_norm", "update_ratio")
    )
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
            f"`{loss.name}` is exactly {loss.values[0]:.6g} in all {len(loss):,} passes, so the weights that it is "
            "measured with never change. Check that the optimizer steps, that it holds this model's parameters, "
            "and that the learning rate is not 0."
        )
        yield Finding(
            "not_updated", "error", loss.step(0), loss.name, message, "The model never changes", (loss.name,)
        )


RULE = Rule(check, ("gradients_not_cleared", *STUCK))
