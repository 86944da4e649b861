"""What was learned is thrown away again and again."""

from collections.abc import Iterator

from .....core.evidence import ParametersReplaced, TransientLayers, WeightsReset
from ...finding import Finding, NotChecked, Severity
from ...history import History
from ...phrases import counted, listed, number
from ...program import line
from ...rule import STUCK, Rule
from ...watched import Watched


def check(history: History) -> Iterator[Finding]:
    made = [*history.evidence(TransientLayers), *history.evidence(WeightsReset)]
    models = [model for model in history.watched if model.tables] or list(map(history.model, set(made)))
    if not models:
        raise NotChecked("No model was watched.")
    for model in models:
        if found := _made_anew(history, model) or _initialized_again(history, model):
            yield found


def _made_anew(history: History, model: Watched) -> Finding | None:
    transient = history.evidence(TransientLayers).get(model.name, [])
    replaced = history.evidence(ParametersReplaced).get(model.name, [])
    if len(transient) >= 2:
        step, subject = transient[0].step, transient[0].layers[0]
        evidence = f"A new `{subject}` layer is made in each forward pass, and dropped after it"
    elif len(replaced) >= 3 and (paths := set.intersection(*(set(n.paths) for n in replaced[-3:]))):
        step, subject = (
            replaced[0].step,
            model.subject(next(p for p in replaced[-1].paths if p in paths)),
        )
        evidence = f"`{subject}` has been made anew at least {replaced[-1].occurrence:,} times"
    else:
        return None
    message = f"{evidence}, so it never learns. Create layers once, in the constructor."
    title = "Layers are made anew while training"
    return Finding("weights_reset", "error", step, subject, message, title, history.roles.losses).at(
        line(history, model.name, "transient")
    )


def _initialized_again(history: History, model: Watched) -> Finding | None:
    notes = history.evidence(WeightsReset).get(model.name)
    if not notes:
        return None
    times, cosines = notes[-1].occurrence, notes[0].cosines
    subjects = [model.subject(path) for path in cosines]
    # Once may be a checkpoint that was loaded, and reinforcement learning resets networks on purpose.
    severity: Severity = "info" if times == 1 else "warning" if history.roles.reinforcement else "error"
    message = (
        f"Between two optimizer steps, {listed(subjects)} took values unrelated to those before (a cosine of "
        f"{number(min(cosines.values()))}): at step {notes[0].step:,}, and at least {counted(times, 'time')} "
        "in all. Unless that is meant, move the initializer out of the loop."
    )
    series = (*history.roles.losses, f"weight_norm/{subjects[0]}")
    return Finding(
        "weights_reset", severity, notes[0].step, subjects[0], message, "Weights are reset", series
    )


RULE = Rule(
    check,
    (TransientLayers, ParametersReplaced, WeightsReset),
    ("not_updated", "no_gradient", "loss_spike", "diverged", "overfitting", *STUCK),
    lines=("initializer", "layer"),
)
