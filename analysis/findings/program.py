"""Gives the rules what was seen of the program, or the true reason why there is nothing."""

from typing import TypeVar

from ...core.evidence import Evidence
from ...core.program_evidence import (
    Figures,
    Line,
    Lines,
    LossTerm,
    OptimizerSettings,
    Structure,
    TrainingData,
)
from .finding import NotChecked
from .history import History
from .phrases import number

E = TypeVar("E", bound=Evidence)

CHANCE_ASSOCIATION = 3.5  # standard deviations, under which inputs say nothing of their targets
_ADAPTIVE = ("adam", "rmsprop", "lion", "lamb", "adafactor")


def latest(history: History, kind: type[E]) -> list[E]:
    """Each model's last observation of that kind."""
    return [notes[-1] for notes in history.evidence(kind).values()]


def seen(history: History, kind: type[E], lacking: str) -> list[E]:
    """As `latest`, but there must be one. `lacking` says why a watched program may have none."""
    if found := latest(history, kind):
        return found
    raise NotChecked(_reason(history, lacking))


def loss_terms(history: History, *, with_targets: bool = False) -> list[LossTerm]:
    """The known terms of every watched model's loss, each once."""
    notes = [note for notes in history.evidence(LossTerm).values() for note in notes]
    # A term is stored again when more is known of it.
    placed = [note for note in notes if note.line] or notes
    terms = list({(n.title, n.line and n.line["at"], len(n.outputs)): n for n in placed}.values())
    if not terms:
        raise NotChecked(_reason(history, "The loss is of no known kind, or is computed in compiled code."))
    if with_targets and not any(term.targets or term.ignored for term in terms):
        raise NotChecked("The loss's targets could not be read.")
    return terms


def main_term(history: History) -> LossTerm | None:
    """The loss, if it has just one term."""
    return next((term for term in latest(history, LossTerm) if term.alone), None)


def training_data(history: History) -> list[TrainingData]:
    return seen(history, TrainingData, "The inputs of the first layer were not seen, as in a compiled model.")


def structures(history: History) -> list[Structure]:
    lacking = "No forward pass could be followed: the model is compiled, or a debugger was running."
    if found := [each for each in seen(history, Structure, lacking) if each.traced]:
        return found
    raise NotChecked(lacking)


def optimizers(history: History) -> list[OptimizerSettings]:
    return seen(history, OptimizerSettings, "No optimizer was seen.")


def is_adaptive(settings: OptimizerSettings) -> bool:
    """Whether each weight moves by about the rate at each step, whatever the size of its gradient."""
    return any(name in settings.optimizer.lower() for name in _ADAPTIVE)


def line(history: History, model: str | None, *keys: str) -> Line | None:
    """The first of these lines that is known."""
    by_model = history.evidence(Lines)
    notes = [*by_model.get(None, ()), *by_model.get(model, ())]
    known = {key: found for note in notes for key, found in note.lines.items()}
    return next((known[key] for key in keys if key in known), None)


def size_of(values: Figures) -> float:
    """The root mean square."""
    return float((values["mean"] ** 2 + values["std"] ** 2) ** 0.5)


def span(values: Figures) -> str:
    return f"from {number(values['low'])} to {number(values['high'])}"


def has_raw_inputs_as_targets(history: History, term: LossTerm) -> bool:
    """Whether the targets are inputs that `unscaled_inputs` reports, as in an autoencoder."""
    inputs = [data.inputs for data in latest(history, TrainingData) if data.inputs and not data.normalized]
    size = size_of(term.targets) if term.targets else 0
    return size >= 30 and any(abs(size_of(each) - size) < 0.1 * size for each in inputs)


def has_indices_for_units(term: LossTerm) -> bool:
    """Whether each example's one target is a class, and a loss for values sets it against a unit for each."""
    targets, units = term.targets, term.outputs[-1] if len(term.outputs) == 2 else 0
    if not (targets and term.broadcast and term.target_shape and tuple(term.target_shape[1:]) in ((), (1,))):
        return False
    return units > 1 and targets["whole"] and 0 <= targets["low"] < targets["high"] <= units


def _reason(history: History, lacking: str) -> str:
    if history.evidence(Lines):
        return lacking
    if not any(model.tables for model in history.watched):
        return "No model was watched, so the program was not seen."
    if history.running:
        return "The look at the program's first steps has not ended yet."
    return "The watched model's first steps were not seen."
