"""Tells hand-written clipping from other changes that a loop makes to its gradients before the step."""

import math

_ROUNDING = 2e-4
_MOST_OFF_A_WHOLE_NUMBER = 0.02


class HandClipping:
    """Compares the total norm at the end of backward with the one that the optimizer gets.

    A loop that divides by a loss scale, or by a count of batches or tokens, does so from its first step and
    by whole numbers. That is no clipping, and the norm before it would be a scaled one.
    """

    def __init__(self) -> None:
        self._steps = 0
        self._divisions = 0
        self._divisor: int | None = None  # None once it has varied
        self._ever_unchanged = False

    def unclipped(self, before: float, after: float, *, may_be_local: bool) -> float | None:
        """The norm before clipping, if it can be told.

        `may_be_local` says that the loop might itself average the gradients over ranks after backward.
        """
        self._steps += 1
        ratio = before / after if after else 1.0 if before == 0 else math.inf
        whole = round(ratio) if math.isfinite(ratio) else 0
        is_whole = whole > 0 and abs(ratio - whole) <= min(_ROUNDING * ratio, _MOST_OFF_A_WHOLE_NUMBER)
        if is_whole and whole == 1:
            self._ever_unchanged = True
            return after
        if is_whole and (self._steps == 1 or self._divisions > self._steps // 4):
            self._divisor = whole if not self._divisions or whole == self._divisor else None
            self._divisions += 1
            return after
        if may_be_local and not self._ever_unchanged:
            return None
        if self._divisions > 1:
            return max(before / self._divisor, after) if self._divisor else None
        return max(before, after)
