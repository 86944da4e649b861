"""Decides which step a value goes to. `docs/api.md` gives the rules."""

from collections.abc import Collection, Hashable

_BACKWARD = (object(),)


class StepCounter:
    """Not thread-safe: the recorder holds its lock."""

    __slots__ = ("_after_backward", "_automatic", "_taken", "step")

    def __init__(self, step: int, *, automatic: bool) -> None:
        self.step = step
        self._automatic = automatic
        self._taken: set[Hashable] = set()  # the names that have a point at `step`
        self._after_backward = False

    @property
    def next_unused(self) -> int:
        """The step from which a checkpoint made now should go on."""
        return self.step + bool(self._taken)

    def assign(self, step: int) -> None:
        self.step = step
        self._taken.clear()
        self._after_backward = False

    def place(self, names: Collection[Hashable]) -> int:
        """The step for values that came without one."""
        taken = self._taken
        if self._automatic and not taken.isdisjoint(names):
            self.step += 1
            taken.clear()
        taken.update(names)
        self._after_backward = False
        return self.step

    def place_at(self, names: Collection[Hashable], step: int) -> int:
        """An explicit step moves the counter forward, never back."""
        if step > self.step:
            self.assign(step)
        if step == self.step:
            self._taken.update(names)
        self._after_backward = False
        return step

    def place_backward(self) -> int:
        """Backward passes with nothing recorded between them count once, as in accumulation."""
        if not self._after_backward:
            self.place(_BACKWARD)
            self._after_backward = True
        return self.step
