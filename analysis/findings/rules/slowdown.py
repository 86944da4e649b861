"""Steps get slower and slower."""

from collections.abc import Iterator

import numpy as np

from ..curve import Curve, quantile
from ..finding import Finding, NotChecked, Severity
from ..history import History
from ..phrases import duration, number
from ..rule import Rule

_PARTS = 6
_POINTS = 30
_GRADUAL, _SUDDEN = 2.0, 10.0  # a busy neighbour or an unfrozen backbone slows steps a few times, at once


def check(history: History) -> Iterator[Finding]:
    times = history.curve("time/step").finite
    if len(history.attempts) > 1:
        times = times[times.times >= history.attempts[-1].time]
    if len(times) < _POINTS:
        raise NotChecked(f"There are fewer than {_POINTS} step times.")
    if times.times[-1] - times.times[0] < (10 if history.running else 1):
        return
    # Equal numbers of steps, since fast steps share a point. The lower quartile leaves out pauses.
    edges = times.steps.searchsorted(np.linspace(times.steps[0], times.steps[-1] + 1, _PARTS + 1))
    parts = [
        times[min(edges[at], len(times) - 1) : max(edges[at + 1], edges[at] + 1)] for at in range(_PARTS)
    ]
    levels = np.array([quantile(part.means, 0.25) for part in parts])
    factor, rises = levels[-1] / levels[:2].min(), np.diff(levels) / (levels[-1] - levels[:2].min())
    if factor < _GRADUAL or _does_more(history, parts[0], parts[-1], factor):
        return
    gradual = (rises > 0.07).sum() >= 4 - (factor >= _SUDDEN) and rises.min() > -0.05 and rises[-1] > 0.07
    if not gradual and (factor < _SUDDEN / 2 or levels[-2] < levels[-1] / 2):
        return
    clear = gradual or (factor >= _SUDDEN and not any(len(model.tables) > 1 for model in history.watched))
    # An episode that counts as a step gets longer as the agent gets better, and learning may start late.
    severity: Severity = "warning" if clear and not history.roles.reinforcement else "info"
    slow = times.means > 1.5 * levels[:2].min()
    step = times.step(min(len(times) - 1, int(np.cumsum(np.where(slow, -1, 1)).argmax()) + 1))
    message = (
        f"A step took {duration(levels[:2].min())} at first and takes {duration(levels[-1])} now, "
        f"{number(factor)} times as long. Look for something that grows in the loop: a state carried over without "
        "detach(), operations added to a graph, or a function that is traced again for each new shape or number."
    )
    yield Finding("slowdown", severity, step, times.name, message, "Steps are getting slower", (times.name,))


def _does_more(history: History, first: Curve, last: Curve, factor: float) -> bool:
    """Whether the batches have grown, so that the throughput is much as it was."""
    speed = history.curve("time/samples_per_second").finite
    early, late = speed.before(first.steps[-1] + 1), speed.since(last.steps[0])
    return bool(len(early) and len(late)) and early.level() / late.level() < np.sqrt(factor) * 0.9


RULE = Rule(check, ("memory_leak", "gpu_idle"), lambda cause, _: cause.severity != "info")
