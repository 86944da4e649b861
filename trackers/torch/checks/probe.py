"""Attaches to one model's first backward passes and steps, and lets go once enough has been seen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from ...program.batches import BATCHES, Batches
from ..hooks import backward_calls
from ..hooks.optimizers import uncompiled
from ..hooks.tracing import untraced
from ..internals import compiler_in_use
from ..measuring.arrivals import Arrivals
from ..model_tree import layers
from ..program.forward import ForwardPass
from ..program.observations import Observations, Subject
from ..tensors import capturing

_LONGEST_WAIT = 256  # backward passes, for a second label
_DEVICE_WAIT = 1.0  # seconds, at a flush


class ProgramProbe:
    """The first pass is seen only through its graph: until it has run, nobody knows if it is compiled."""

    traces_first_pass = False  # `gradwatch doctor` has only that one, and compiles nothing

    def __init__(
        self, subject: Subject, batches: Batches, on_stored: Callable[[], None], on_end: Callable[[], None]
    ) -> None:
        self._subject, self._on_end = subject, on_end
        self._recorder = subject.reporter.recorder
        self._arrivals = Arrivals()
        # The model may be collected, which stops the probe, while its samples are still on their way.
        self._recorder.life.on_flush(partial(self._arrivals.run, _DEVICE_WAIT))
        self._seen = Observations(subject, batches, self._arrivals, on_stored)
        self._finishing = False  # all has been seen, and some of it is still on its way from a device
        self._forward: ForwardPass | None = None
        self._paths: dict[int, str] = {}  # of the model's layers, by their identities
        self._any_step: RemovableHandle | None = None
        backward_calls.listen(self)
        if self.traces_first_pass:
            self._expect_pass()

    @contextmanager
    def around_backward(self, loss: Tensor) -> Iterator[None]:
        is_own = False
        with self._guard(), torch.no_grad():
            self._arrivals.run()
            is_own = not self._finishing and self._before_backward(loss)
        yield
        with self._guard(), torch.no_grad():
            if not self._finishing:
                self._after_backward(is_own)

    def before_step(self) -> None:
        with self._guard(), torch.no_grad(), untraced():
            self._arrivals.run()
            if self._finishing:
                return
            self._seen.before_step()
            if self._seen.flow.steps >= BATCHES and not self._seen.passes:
                self._finish()

    def store(self) -> None:
        """Store what has been seen so far, unless that is little more than the last time."""
        count, stored_at = self._seen.count, self._seen.stored_at
        is_due = count > 2 * stored_at or (count > stored_at and self._recorder.life.finished)
        with self._guard(), torch.no_grad():
            if is_due and not (self._finishing or capturing()):
                self._seen.store()
            self._arrivals.run(_DEVICE_WAIT)

    def stop(self) -> None:
        """Take off all that is attached."""
        backward_calls.stop(self)
        self._stop_looking()
        self._on_end()

    def _stop_looking(self) -> None:
        self._seen.calls.stop()
        if self._forward is not None:
            self._forward.stop()
        if self._any_step is not None:
            self._any_step.remove()
        self._forward = self._any_step = None

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._recorder.warnings.guard("looking at the first steps"):
            try:
                yield
            except Exception:
                self.stop()
                raise

    def _before_backward(self, loss: Tensor) -> bool:
        forward, self._forward = self._forward, None
        if forward is not None:
            forward.stop()
        return self._seen.before_backward(loss, forward)

    def _after_backward(self, is_own: bool) -> None:
        seen = self._seen
        if is_own:
            seen.flow.after_backward(self._subject.tree.tensors, self._subject.optimizers())
        waits = seen.data.batches.has_one_label and seen.passes < _LONGEST_WAIT if is_own else False
        if seen.passes == BATCHES and waits:
            seen.store()
            self._arrivals.then([], self._recorder.on_program_seen)
        elif seen.passes >= BATCHES and not (waits and len(seen.kinds) == 1):
            return self._finish()
        if seen.passes == 1 and not compiler_in_use():
            self._any_step = register_optimizer_step_pre_hook(uncompiled(self._before_any_step))
        return self._expect_pass()

    def _expect_pass(self) -> None:
        seen = self._seen
        seen.calls.go_on(needed=not (seen.has_structure or seen.has_cuts) and seen.passes < BATCHES // 2)
        marks = None if seen.has_structure else seen.calls.marks
        brief = marks is None and seen.flow.passes > 2 and not seen.needs_outputs
        if not brief:
            self._paths = {id(layer): prefix.rstrip("/") for prefix, layer in layers(self._subject.model())}
        self._forward = ForwardPass(self._recorder, self._paths, marks, brief=brief)

    def _before_any_step(self, optimizer: Optimizer, *_: Any) -> None:
        self._seen.flow.any_optimizer_steps()
        if all(optimizer is not own for own in self._subject.optimizers()):
            self._seen.calls.add("other_step")

    def _finish(self) -> None:
        self._finishing = True
        self._stop_looking()
        self._seen.store()
        self._arrivals.then([], self._end)

    def _end(self) -> None:
        self.stop()
        self._seen.data.batches.forget_samples()
        self._recorder.on_program_seen()
