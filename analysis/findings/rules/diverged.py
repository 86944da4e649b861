"""The loss left, and has not come back."""

from collections.abc import Iterator

import numpy as np

from ..curve import Curve, quantile
from ..finding import Finding, NotChecked, Severity
from ..history import History
from ..loss_shape import fall, levels, opening, scatter
from ..phrases import number
from ..rule import STUCK, Rule

_ABOVE_START = 3.0  # times where it began
_BLOWN_UP = 20.0
_UNSTEADY = 1e4  # a value function's loss can grow a hundredfold while all is well
_PROGRESS_LOST = 0.7


def check(history: History) -> Iterator[Finding]:
    losses = [history.curve(loss.name) for loss in history.losses()]
    if max(map(len, losses)) < 3:
        raise NotChecked("The loss has fewer than 3 points.")
    patience = 3 if history.running else 1
    found = (
        []
        if history.roles.unsteady
        else [_before_overflow(c) or _for_good(c.finite, patience) for c in losses]
    )
    if not found or (history.roles.in_parts and not all(found)):
        found = [_without_bound(loss.finite) for loss in losses]
    for loss, left in zip(losses, found, strict=True):
        if left:
            yield _describe(history, loss, *left)
            return


def _before_overflow(whole: Curve) -> tuple[int, Severity] | None:
    """A loss that grew until it overflowed, unlike one that met a NaN."""
    if np.isfinite(whole.values[-1]):
        return None
    loss = whole.finite
    start = max(abs(loss.values[0]), abs(loss[: len(loss) // 2 + 1][:9].values.min()))
    high = loss.values > _BLOWN_UP * start * np.exp(2 * min(scatter(loss[:-8]), 2))
    if not high[-3:].any() or not start:
        return None
    return _onset(loss, len(loss) - 1 - int(high[::-1].argmax())), "error"


def _without_bound(loss: Curve) -> tuple[int, Severity] | None:
    """All that can be said of a loss that need not fall."""
    usual = max(1.0, abs(loss[:3].level()))
    tail = loss.share(0.95, 1)
    if len(loss) < 10 or tail.level() < _UNSTEADY * usual or tail.level() < loss.share(0.5, 0.9).level():
        return None
    return int((loss.values > 100 * usual).argmax()), "warning"


def _for_good(loss: Curve, patience: int) -> tuple[int, Severity] | None:
    """The loss stays far above its start, or blew up and sank back to it, or lost what it had gained."""
    if len(loss) < 6:
        return None
    start, width = opening(loss), max(1, min(len(loss) // 12, 15))
    tail = loss[-max(3, min(len(loss) // 8, 200)) :]
    low, level = quantile(tail.means, 0.2), tail.level()
    if level < start - 0.45 * abs(start):
        return None
    starts, blocks = levels(loss, width)
    # Heights are counted in this unit, so that a negative loss needs no case of its own.
    unit = max(abs(start), start - blocks.min(), 1e-12) * np.exp(2 * max(scatter(loss) - 0.8, 0))
    heights = (loss.values - start) / unit + 1
    over = (low - start) / unit + 1

    def lasted(index: int, points: int) -> bool:
        return loss[index:].total >= points * patience or loss[index:].span >= 5 * points * patience

    if over >= _ABOVE_START:
        near = np.flatnonzero((blocks - start) / unit < 0.5)
        since = int(starts[near[-1]]) if len(near) else 0
        left = _onset(loss, since + int((heights[since:] >= _ABOVE_START).argmax()))
        if lasted(left, 3 if over >= 1000 else 20) and (
            over >= _BLOWN_UP or not _returning(loss[left:], start)
        ):
            return left, "error"
    blow = _ABOVE_START * (0.8 if scatter(loss) < 0.1 else 2)
    if heights.max() >= blow and over >= (0.8 if start > 0 else 1):
        left = _onset(loss, int((heights >= blow).argmax()))
        # A loss that had long been flat before one bad batch is stuck, and has not left anything.
        moved = left < 30 or loss[:left][-30:].level() < start - 0.2 * unit or over > 1.3
        if (
            moved
            and lasted(left, 30 if heights.max() >= 100 else 60)
            and not _returning(loss[left:], start - 0.2 * unit)
        ):
            return left, "error"
    if over >= _ABOVE_START / 2 and scatter(loss) < 0.5:
        left = _onset(loss, int((heights >= _ABOVE_START / 2).argmax()))
        if lasted(left, 60) and not _returning(loss[left:], start):
            return left, "warning"
    best = int(blocks.argmin())
    gain = start - blocks[best]
    if gain > max(0.4 * abs(start), 3 * tail.noise()) and low >= blocks[best] + _PROGRESS_LOST * gain:
        good = np.flatnonzero(blocks < blocks[best] + 0.5 * gain)[-1]
        left = _onset(loss, min(int(starts[good]) + 2 * width, len(loss) - 1))
        if (
            len(loss) - left >= 5
            and lasted(left, 40)
            and not _returning(loss[left:], blocks[best] + gain / 2)
        ):
            return left, "error" if level >= start - 0.1 * gain else "warning"
    return None


def _returning(loss: Curve, goal: float) -> bool:
    """Whether the loss, falling as it lately has, would be under `goal` in as long again."""
    drop, error = fall(loss.share(0.6, 0.8), loss.share(0.8, 1))
    end = loss.share(0.8, 1).level()
    return drop > 3 * error and end - 5 * drop < goal and end < goal + 2 * abs(goal)


def _onset(loss: Curve, high: int) -> int:
    """The first point of the climb that reaches the point `high`."""
    before = loss[: max(high, 1)]
    width = max(1, min(len(before) // 4, 9))
    best = levels(before, width)[1].min()
    calm = np.flatnonzero(before.values <= best + max(best, 0.1 * (loss.values[0] - best), 0))
    return min(int(calm[-1]) + 1, high)


def _describe(history: History, whole: Curve, index: int, severity: Severity) -> Finding:
    loss = whole.finite
    step, was = loss.step(index), loss[: max(index, 1)][-9:].level()
    end = loss.share(0.95, 1).level() if np.isfinite(whole.values[-1]) else whole.values[-1]
    rates = [rate.before(step + 1) for rate in history.learning_rates()[:1]]
    rate = f", which was {number(rates[0].values[-1])} there" if rates and len(rates[0]) else ""
    message = (
        f"`{loss.name}` left {number(was)} at step {step:,}, reached {number(loss[index:].values.max())} and "
        f"has not come back: it is now {number(end)}. Lower the learning rate{rate}, or add a warm-up."
    )
    series = tuple(curve.name for curve in (loss, *rates))
    return Finding("diverged", severity, step, loss.name, message, "The loss diverged", series)


def _explains(cause: Finding, symptom: Finding) -> bool:
    step, since = cause.step or 0, symptom.step or 0
    if symptom.kind == "loss_spike" and cause.severity != "error":
        return since > step  # a bad batch may be what set the training back
    # Gradients grow for some steps before the loss shows it.
    return symptom.kind in (*STUCK, "overfitting") or since >= 0.8 * step - 25


_IN_GRADIENTS = ("exploding_gradients", "vanishing_gradients", "dead_units", "no_gradient", "not_updated")
RULE = Rule(check, ("non_finite", "loss_spike", "overfitting", *_IN_GRADIENTS, *STUCK), _explains)
