"""Where the metrics of a checkpoint go, so that they neither replace training's nor pass for its last."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

SCOPE = "checkpoint"
STEP_SERIES = f"{SCOPE}/step"


@dataclass(frozen=True)
class Placement:
    names: Mapping[str, str]  # from the usual series name to the one to write
    step: int


def place_checkpoint(
    names: Collection[str], step: int, existing: Collection[str], earlier_steps: Mapping[str, int]
) -> Placement:
    """Place metrics of weights that are not, or may not be, those of the run's latest step.

    `existing` are those of `names` that the run has already. `earlier_steps` has each series' last step in
    earlier attempts.
    """
    placed = {
        name: f"{SCOPE}/{name}"
        if name.startswith("val/") or (name in existing and not name.startswith("test/"))
        else name
        for name in names
    }
    # A series' first point in an attempt supersedes earlier attempts' points from its step on.
    taken = [earlier_steps[name] for name in (*placed.values(), STEP_SERIES) if name in earlier_steps]
    return Placement(placed, max([step, *(last + 1 for last in taken)]))
