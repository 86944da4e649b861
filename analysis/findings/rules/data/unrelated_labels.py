"""The targets do not belong to the inputs that they come with."""

from collections.abc import Iterator

from .....core.program_evidence import TrainingData
from ...finding import Finding, NotChecked, Suspicion
from ...history import History
from ...inputs import VALIDATION_PASSES
from ...program import CHANCE_ASSOCIATION, line, training_data
from ...rule import Rule

_CURE = "Shuffle, sort and filter inputs and targets together, with one set of indices."
_TITLE = "Inputs and targets do not belong together"


def check(history: History) -> Iterator[Finding]:
    paired = [data for data in training_data(history) if (data.association, data.relabelled) != (None, None)]
    if not paired:
        raise NotChecked("Too few examples were seen with one target each.")
    for data in paired if not history.roles.unsteady else ():
        where = line(history, data.model, "shuffle", "data", "inputs")
        # Bootstrapped targets and diffusion's noise change by right, and are no labels.
        if (
            data.class_counts
            and (data.relabelled or 0) > 0.3
            and (data.association or 0) < CHANCE_ASSOCIATION
        ):
            message = (
                f"Of the examples that came a second time, {data.relabelled:.0%} had another label. {_CURE}"
            )
            yield Finding("unrelated_labels", "error", data.step, None, message, _TITLE).at(where)
        elif data.association is not None and data.association < CHANCE_ASSOCIATION:
            message = (
                "In the first batches, neither any feature nor the likeness of two examples says more "
                "about their targets than it does about shuffled ones, and the model has found nothing "
                f"either. {_CURE}"
            )
            at_chance = _is_at_chance(history)
            if at_chance is not False:
                found = Suspicion(
                    "unrelated_labels",
                    "warning",
                    data.step,
                    None,
                    message,
                    _TITLE,
                    history.roles.losses,
                    counts="always" if at_chance else "with a symptom",
                )
                yield found.at(where)


def _is_at_chance(history: History) -> bool | None:
    """Whether the last validation is no better than always giving one class. None if there is none."""
    passes = [note for note in history.records.get("validation", ()) if "confusion" in note.data]
    if not passes or history.updates(passes[-1].step) < (500 if history.running else 40):
        return None
    confusion, totals = passes[-1].data["confusion"], dict[int, int]()
    cells = list(zip(confusion["rows"], confusion["columns"], confusion["counts"], strict=True))
    for row, _, count in cells:
        totals[row] = totals.get(row, 0) + count
    recall = sum(count / totals[row] for row, column, count in cells if row == column and count) / len(totals)
    return bool(recall < 1 / len(totals) + max(0.08, 1.5 / sum(totals.values()) ** 0.5))


RULE = Rule(
    check,
    (TrainingData, VALIDATION_PASSES),
    ("not_learning", "one_class", "overfitting", "dead_units", "never_improved"),
)
