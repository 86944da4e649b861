"""A trainable parameter is cut from the loss."""

import re
from collections.abc import Iterator

from .....core.program_evidence import GradientUse
from ...finding import Finding, NotChecked, Severity
from ...history import History
from ...inputs import LAYERS
from ...phrases import counted, listed
from ...program import latest, line
from ...rule import CUT_OFF, STUCK, Rule
from ...watched import Watched, is_bias, layer_of

# Copies that follow another network, and the part of BERT that most tasks leave unused.
_OFTEN_UNUSED = re.compile(r"(?<![a-z])(target|ema|teacher|momentum|pooler)(?![a-z])", re.IGNORECASE)
_LIVE_STEPS = 40  # a head that is used for one task in several needs its turn


def check(history: History) -> Iterator[Finding]:
    cuts = list(_cut_off(history))
    yield from cuts
    if cuts:
        return
    models = [m for m in history.models() if m.states or any(_sampled(history, m, p) for p in m.trainable)]
    if not models:
        raise NotChecked("No gradients were recorded for each parameter.")
    for model in models:
        if found := _missing(history, model) or _zero(history, model):
            yield found


def _cut_off(history: History) -> Iterator[Finding]:
    """Layers that ran in the first steps, and that no gradient came back to."""
    for use in latest(history, GradientUse):
        model = history.model(use.model)
        paths = [
            p for p in use.cut if not (_OFTEN_UNUSED.search(model.subject(p)) or _sampled(history, model, p))
        ]
        # A model may wait for its turn while another trains, or be a target network that never has one.
        if (
            not paths
            or not (use.passes or use.steps)
            or (model.states and not model.states[-1].data["missing"])
        ):
            continue
        subjects = [model.subject(path) for path in paths]
        where = line(history, use.model, "cut")
        message = (
            f"{listed(subjects)} {'is' if len(paths) == 1 else 'are'} trainable and took part in the "
            "forward pass, but got no gradient. "
        ) + (
            "The line shown cuts the way to the loss: keep the tensor as it is there."
            if where
            else "That layer's result is detached, or is not used in the loss."
        )
        title = f"{subjects[0]} {CUT_OFF}"
        found = Finding(
            "no_gradient", "error", use.step, subjects[0], message, title, _series(model, paths[0])
        )
        yield found.at(where)


def _sampled(history: History, model: Watched, path: str) -> bool:
    return model.series("grad_norm", path) in history.series


def _missing(history: History, model: Watched) -> Finding | None:
    if not model.states or history.last_step is None:
        return None
    since = dict.fromkeys(model.states[-1].data["missing"], model.states[-1].step)
    unbroken = set(since)
    for state in reversed(model.states):
        unbroken.intersection_update(state.data["missing"])
        since.update(dict.fromkeys(unbroken, state.step))
    first = model.states[0].step
    # The model may have stopped stepping, with the run going on.
    steps = history.curve(model.series("grad_norm")).steps
    end = int(steps[-1]) if len(steps) and len(since) < len(model.trainable) else history.last_step
    never = [p for p in since if p in unbroken and not _sampled(history, model, p)]
    if history.updates(end - first) < (_LIVE_STEPS if history.running else 2):
        return None
    late = [
        p
        for p in since
        if p not in never and end - since[p] >= max(_LIVE_STEPS * history.stride, 0.25 * (end - first))
    ]
    meant = set(model.unheld)
    graded: tuple[tuple[list[str], Severity], ...] = ((never, "error"), (late, "warning"))
    for paths, severity in graded:
        if cut := [path for path in paths if path not in meant and not _OFTEN_UNUSED.search(path)]:
            return _describe(model, cut, min(since[path] for path in cut), end, "no gradient", severity)
    if never:
        return _describe(model, never, first, end, "no gradient", "info")
    return None


def _zero(history: History, model: Watched) -> Finding | None:
    """Find gradients that exist but are exactly 0, as behind rounding, a sign or a factor of 0."""
    last = {
        p: history.series[model.series("grad_norm", p)].last
        for p in model.trainable
        if _sampled(history, model, p)
    }
    alive = {layer_of(path) for path, norm in last.items() if norm != 0}
    # A bias that a later step subtracts again, as batch norm and softmax do, has none by construction.
    zero = [p for p, norm in last.items() if norm == 0 and not (is_bias(p) and layer_of(p) in alive)]
    curves = {path: history.curve(model.series("grad_norm", path)) for path in zero[:4] + zero[-4:]}
    # Beside a layer that starts at 0, as in a low-rank adapter, the first gradient is 0 as well.
    least = 3 if history.running else 2
    always = [path for path, curve in curves.items() if len(curve) >= least and not curve.values.any()]
    if not always:
        return None
    cut = zero if len(always) == len(curves) else always
    curve = curves[always[0]]
    return _describe(model, cut, curve.step(0), curve.step(-1), "a gradient of exactly 0", "error")


def _describe(
    model: Watched, paths: list[str], step: int, end: int, what: str, severity: Severity
) -> Finding:
    subjects = [model.subject(path) for path in paths]
    verb = "has" if len(paths) == 1 else "have"
    if severity == "info":
        remedy = "If that is meant, mark them as not trainable."
    elif len(paths) == len(model.trainable):
        remedy = "That is the whole model: the loss comes from a copy of it, or from detached outputs."
    else:
        remedy = (
            "Something between there and the loss has no slope, as rounding or a factor of 0 has."
            if "exactly" in what
            else "The loss does not depend on that layer: use its result in the forward pass."
        )
    message = (
        f"{listed(subjects)} {'is' if len(paths) == 1 else 'are'} trainable, but {verb} had {what} for the "
        f"{counted(end - step + 1, 'step')} since step {step:,}. {remedy}"
    )
    title = f"{subjects[0]} {'has a gradient of 0' if 'exactly' in what else CUT_OFF}"
    return Finding("no_gradient", severity, step, subjects[0], message, title, _series(model, paths[0]))


def _series(model: Watched, path: str) -> tuple[str, ...]:
    return model.series("grad_norm", path), model.series("weight_norm", path), model.series("grad_norm")


def _explains(cause: Finding, symptom: Finding) -> bool:
    """An optimizer that skips its step for lack of gradients is a symptom. One that lacks a layer is not."""
    return cause.severity != "info" and (symptom.kind in STUCK or symptom.subject == cause.subject)


RULE = Rule(check, (LAYERS, GradientUse), (*STUCK, "not_updated"), _explains, lines=("cut", "layer"))
