"""Gathers what findings need to know about one model's loop, beyond its series."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from ....core.evidence import GradientsCleared, NonFiniteGradients, OptimizerIdle
from ...gradients.reporter import Reporter
from ...program.batches import Batches
from ...recording.torch_transfer import Arrays, Deferred
from ..hooks.backward import BackwardHooks
from ..program.data import non_finite_data
from ..program.observations import Subject
from ..program.settings import optimizer_settings
from ..tensors import capturing, local
from .modes import TrainingModeCheck
from .probe import ProgramProbe
from .validation_inputs import ValidationInputs
from .weight_resets import WeightResets

_IDLE_PASSES = 16
_IDLE_STEPS = 8


class LoopChecks:
    """Each check is cheap, or made at a few optimizer steps only."""

    def __init__(self, reporter: Reporter, backward: BackwardHooks) -> None:
        self.steps = 0  # of the optimizer
        self.optimizer: str | None = None
        self.weight_resets = WeightResets(reporter)
        self._reporter = reporter
        self._recorder = reporter.recorder
        self._backward = backward
        self._batches = Batches()
        self.validation_inputs = ValidationInputs(reporter, self._batches)
        self._probe: ProgramProbe | None = None
        self._modes = TrainingModeCheck(reporter)
        self._optimizers = 0
        self._scanned = False
        self._accumulations: Counter[int] = Counter()
        self._most_passes = 0
        self._since = self._polled = self._recorder.steps.step
        self._advances = 0
        self._idle_noted = 0

    def look_at(self, subject: Subject) -> None:
        """Look at the program's first steps."""

        def forget() -> None:
            self._probe = None

        self._probe = ProgramProbe(subject, self._batches, self.validation_inputs.compare, forget)

    def new_optimizer(self, optimizer: Optimizer, *, loaded: bool) -> None:
        """Weights that were `loaded` need a new one, as in each round of federated or meta-learning."""
        self.optimizer = type(optimizer).__name__
        if self.steps and not loaded:
            self._optimizers += 1
            settings = optimizer_settings(self._recorder.steps.step, optimizer)
            self._reporter.evidence.add(replace(settings, successor=self._optimizers))

    def backward_pass(self, tensor: Tensor) -> None:
        """Note an optimizer that stays idle for far more passes than it has ever accumulated."""
        passes = self._backward.passes
        if passes == 1 and not self.steps:
            self._since = self._recorder.steps.step
            self.weight_resets.after_step()
        if passes >= max(_IDLE_PASSES, 2 * self._most_passes + 1) and passes.bit_count() == 1:
            self._note_idle(tensor)

    def before_step(self, step: int, tensors: Mapping[str, Tensor], held: Collection[int]) -> None:
        """Close the checks of this iteration. `held` has the identities of the optimizer's parameters."""
        passes, carried = self._backward.restart()
        listened = self._backward.tensors
        if carried:
            path = next((path for path, tensor in tensors.items() if tensor is listened[0]), None)
            self._reporter.report_when_ready(
                step, Deferred(carried, lambda got: self._note_clearing(step, path, got))
            )
        elif passes and not self._accumulations:
            self._reporter.describe(accumulation=passes)
        # One hook is enough, on a parameter that gets gradients: the first is usually in a shared trunk.
        # It must be the optimizer's own, since `zero_grad` clears no other.
        if len(listened) != 1 or not passes or id(listened[0]) not in held:
            reached = [t for t in tensors.values() if t.requires_grad and t.is_leaf and t.grad is not None]
            first = [tensor for tensor in reached if id(tensor) in held][:1] or reached[:1]
            if first and not (len(listened) == 1 and first[0] is listened[0]):
                self._backward.listen(first)
        if self._probe is not None:
            self._probe.before_step()
        if not self._scanned and self._reporter.evidence.has(NonFiniteGradients):
            self._scanned = True
            self._reporter.report_when_ready(step, non_finite_data(step, self._reporter.evidence.add))
        if self.steps:
            self.weight_resets.before_step(step)
        self.steps += 1
        self._since = step
        self._most_passes = max(self._most_passes, passes)

    def replayed_step(self) -> None:
        """A CUDA graph has made a step, in which no check can run."""
        self.steps += 1
        self._since = self._recorder.steps.step
        self.weight_resets.forget()
        if (probe := self._probe) is not None:
            probe.store()
            probe.stop()

    def after_step(self, model: Any) -> None:
        """Open the checks of the next iteration."""
        self.weight_resets.after_step()
        if self.steps <= 4 or self.steps.bit_count() == 1:
            self._backward.check_clearing()
        self._modes.after_step(self._since, model)

    def flush(self) -> None:
        """Store what is still held back, and say so if the optimizer has never stepped."""
        self.weight_resets.send()
        if probe := self._probe:
            probe.store()
        if self.steps:
            return
        if self._backward.passes > self._idle_noted:
            self._note_idle(next((t for t in self._backward.tensors if t.grad is not None), None))
        elif self.has_begun() and self._idle_steps() > self._idle_noted:
            self._note_idle(None)

    def has_begun(self) -> bool:
        """Whether there is any sign of training. A step that was assigned and never used is none."""
        return bool(self._backward.passes) or self._recorder.steps.state()["step"] > self._recorder.steps.step

    def poll(self) -> None:
        """Notice a run that advances with neither backward passes nor optimizer steps. Any thread."""
        if self.steps or self._backward.passes:
            return
        step = self._recorder.steps.step
        self._since = min(self._since, step)
        # One jump may be a restored checkpoint.
        self._advances += step > self._polled
        self._polled = step
        if self._advances >= 2 and self._idle_steps() > 2 * self._idle_noted:
            self._note_idle(None)

    def stop(self) -> None:
        """Take off what is attached, and let go of the model's tensors."""
        if self._probe is not None:
            self._probe.stop()
        self.weight_resets.release()

    def _idle_steps(self) -> int:
        steps = self._recorder.steps.step - self._since
        return steps if steps >= _IDLE_STEPS and not self._backward.passes else 0

    def _note_clearing(self, step: int, path: str | None, arrays: Arrays) -> None:
        carried = [bool(flag) for flag in arrays]
        self._reporter.evidence.add(GradientsCleared(step=step, cleared=not all(carried), path=path))
        # Passes before the last clearing, such as a generator's through its discriminator, add nothing.
        summed = len(carried) if all(carried) else carried[::-1].index(False) + 1
        self._accumulations[summed] += 1
        self._reporter.describe(accumulation=self._accumulations.most_common(1)[0][0])

    def _note_idle(self, tensor: Tensor | None) -> None:
        if self.optimizer is None or capturing():
            return
        step, since = self._recorder.steps.step, self._since
        self._idle_noted = self._backward.passes or step - since
        idle = OptimizerIdle(
            step=step,
            optimizer=self.optimizer,
            steps=step - since,
            backward_passes=self._backward.passes,
            optimizer_steps=self.steps,
            since=since,
        )
        flags = {}
        if tensor is not None and tensor.grad is not None:
            flags["gradient_finite"] = local(tensor.grad.detach()).isfinite().all()
            if (changed := self.weight_resets.changed()) is not None:
                flags["weights_changed"] = changed

        def note(arrays: Arrays) -> None:
            read = dict(zip(flags, map(bool, arrays), strict=True))
            changed, finite = read.get("weights_changed"), read.get("gradient_finite")
            self._reporter.evidence.add(replace(idle, weights_changed=changed, gradient_finite=finite))
            if changed and self.steps:
                self._recorder.warnings.once(
                    f"replaced optimizer {self._reporter.model_name}",
                    f"The watched {self.optimizer} has stopped stepping, yet the weights go on changing, so "
                    "no gradient norms are recorded. If you made a new optimizer, call run.watch() with it.",
                )

        self._reporter.report_when_ready(step, Deferred(list(flags.values()), note))
