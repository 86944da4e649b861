"""The run ended while its loss was still falling fast."""

from collections.abc import Iterator

from .....core.program_evidence import LossTerm, TokenTargets, TrainingData
from ...finding import Finding, NotChecked, Severity, Suspicion
from ...history import History
from ...phrases import number
from ...program import CHANCE_ASSOCIATION, latest
from ...progress import progress_of
from ...rule import Rule


def check(history: History) -> Iterator[Finding]:
    history.losses()
    progress = progress_of(history)
    if history.status != "finished":
        raise NotChecked("The run has not finished.")
    if progress is None or progress.chance is None:
        raise NotChecked("The run is too short, or the loss at chance is not known.")
    if progress.left > 0.6 and progress.start > 0.8 * progress.chance and progress.still_falls:
        message = (
            f"`{progress.loss.name}` ended at {number(progress.end)} after {progress.updates:,.0f} steps, "
            f"against {number(progress.chance)} for a constant answer, and was still falling "
            "steadily. Train about ten times as long."
        )
        # For text, chance already knows how common each token is, and takes long to beat.
        is_slow = bool(history.evidence(TokenTargets))
        # Where the inputs say nothing of the targets, as in a trial on random data, no length would help.
        associations = [data.association for data in latest(history, TrainingData)]
        is_noise = any(each is not None and each < CHANCE_ASSOCIATION for each in associations)
        severity: Severity = "info" if is_slow or is_noise else "warning"
        title, series = "The run ended too early", (progress.loss.name,)
        yield Suspicion(
            "stopped_early", severity, progress.loss.step(-1), progress.loss.name, message, title, series
        )


RULE = Rule(check, (LossTerm, TokenTargets, TrainingData), ("not_learning", "one_class"), lines=("epochs",))
