"""Follows one model through its optimizer's steps, or through its backward passes where it has none."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..distributed.torch_internals import default_store
from ..gradients.reporter import Reporter
from ..gradients.schedule import Due
from .checks.loop import LoopChecks
from .hooks import clipping
from .hooks.backward import AfterBackward, BackwardHooks
from .hooks.graph_size import GraphSize
from .hooks.optimizers import StepHooks, held
from .internals import version
from .measuring.captured_steps import CapturedSteps
from .measuring.measurer import Measurer, Step
from .measuring.raw_gradients import Raw, RawGradients
from .measuring.shards import Shards, in_job, why_not_summable
from .measuring.usual_gradients import UsualGradients
from .model_tree import ModelTree
from .tensors import capturing, gradients_of
from .watched_parameters import WatchedParameters


class State(Enum):
    """What a watcher takes for a step.

    A watcher that is given no optimizer begins in SEARCHING. A search ends in OPTIMIZER, or in BACKWARD if
    it finds none. When the optimizer is collected, a search ends in OPTIMIZER or WAITING. Another model can
    move a watcher that has an optimizer to DISPLACED, and any state can end in CLOSED.
    """

    SEARCHING = auto()  # the next backward pass looks for the optimizer, which may be made after `watch`
    OPTIMIZER = auto()  # each step of the optimizer is read
    BACKWARD = auto()  # there is no optimizer, so each backward pass is read
    WAITING = auto()  # nothing is read until a new optimizer steps
    DISPLACED = auto()  # another model has the name; this one gets a new name if its optimizer steps again
    CLOSED = auto()


class Owner(Protocol):
    """Decides for a watcher whatever depends on the run's other watchers."""

    graph_size: GraphSize

    def active(self) -> list[Watcher]: ...

    def has_one_optimizer(self) -> bool: ...

    def find_optimizers(self, watcher: Watcher) -> None: ...

    def expect_optimizer(self) -> None: ...

    def settle_name(self, watcher: Watcher) -> None: ...


class Watcher:
    """It keeps neither model nor optimizer alive: in a notebook the run may outlive both."""

    def __init__(self, owner: Owner, reporter: Reporter, model: Any) -> None:
        self.state = State.SEARCHING
        self.reporter = reporter
        self.measurer = Measurer(reporter)
        self.clock: Callable[[], int] | None = None  # gives a trainer's own step, if an adapter sets it
        self.logged_explicitly = False  # whether `log_gradients` has recorded the coming step
        self._owner = owner
        self._recorder = reporter.recorder
        self._own = WatchedParameters(model, self._on_gone)
        self._hooks: StepHooks | None = None
        self._has_optimizer = False  # that is alive
        self._unrelated: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._version: int | None = None  # one weight's version after the last optimizer step
        self._step_was_read = self._has_measured = False
        self._backward = BackwardHooks(self._on_backward)
        self._checks = LoopChecks(reporter, self._backward)
        self._shards = Shards(reporter) if in_job() and default_store() is not None else None
        self._raw = RawGradients(reporter, self._tensors_now)
        self._captured = CapturedSteps(self._begin_replayed_step, self._end_replayed_step)
        self._read_at_end = AfterBackward(self._after_backward)
        self._measure_at_end = AfterBackward(self._raw.after_backward)
        if self._recorder.enabled or self.tree.sharded:
            self._backward.listen(self.tree.tensors.values())
        if self._recorder.enabled:
            self._checks.weight_resets.choose({} if self.tree.flattened else self.tree.tensors)
            self._checks.look_at(self)

    @property
    def tree(self) -> ModelTree:
        return self._own.tree

    def model(self) -> Any:
        """None once it has been collected."""
        return self._own.model()

    @property
    def is_active(self) -> bool:
        return self.state not in (State.DISPLACED, State.CLOSED)

    def attach(self, optimizers: Sequence[Optimizer]) -> None:
        """Read at the steps of these optimizers, which all stand for one."""
        if self._hooks is not None:
            self._hooks.remove()
        clipping.listen(self._raw)
        self._hooks = StepHooks(optimizers, self._before_step, self._after_step, self._on_gone)
        self._has_optimizer = True
        self.state = State.OPTIMIZER
        self._describe_optimizer()
        self._follow_hooks()
        self._own.expect_change()

    def optimizers(self) -> list[Optimizer]:
        """The watched optimizer and those inside it, if it is alive."""
        return self._hooks.optimizers() if self._hooks else []

    def rename(self, reporter: Reporter) -> None:
        """Go on under another name."""
        self.reporter, self.measurer = reporter, Measurer(reporter)
        if self.state is State.DISPLACED:
            self.state = State.OPTIMIZER
        self._checks.stop()
        self._checks = LoopChecks(reporter, self._backward)
        self._checks.look_at(self)
        self._describe_optimizer()
        self._own.expect_change()

    def displace(self) -> None:
        """Leave the name to another model."""
        self.flush()
        self.state = State.DISPLACED
        self._checks.optimizer = None  # it is expected to be idle from now on

    def look_at_validation(self, scope: str) -> Callable[[], None]:
        """Begin to look at a validation's first batch, and return the function that ends it."""
        return self._checks.validation_inputs.begin(scope, self.model())

    def gives_norms(self) -> bool:
        """Whether its steps have had gradients to measure. Under DeepSpeed, say, they have none."""
        return self._has_measured and (self.measurer.shards is None or self.measurer.shards.working)

    def was_loaded(self) -> bool:
        """Whether other weights have been copied into the model since its optimizer last stepped."""
        return self._version is not None and self._weights_version() not in (None, self._version)

    def reads_itself(self, gradients: dict[str, Tensor]) -> bool:
        """Whether these are the model's own `.grad` tensors, which the hooks record in any case."""
        if not self._own.tensors or self.tree.is_stale():
            self.refresh(self._recorder.steps.step)
        own = gradients_of(self._own.tensors)
        return bool(gradients) and all(own.get(path) is gradient for path, gradient in gradients.items())

    def refresh(self, step: int) -> None:
        """Walk the model again, and store its parameter table if that has changed."""
        own, others = self._own, [(w.tree, w.optimizers()) for w in self._owner.active() if w is not self]
        replaced, self._raw.usual = own.walk(self.optimizers(), others), UsualGradients({}, {})
        if replaced and self._checks.steps and isinstance(self.model(), nn.Module):
            self.reporter.evidence.replaced(step, replaced)
        foreign = own.held.difference(*(watcher.tree.ids() for watcher in self._owner.active()))
        self.reporter.parameters(step, own.table(), len(foreign))
        self._checks.weight_resets.choose({} if own.tree.flattened else own.tensors)
        self.reporter.may_be_local = in_job() and not (own.tree.sharded or own.is_wrapped)
        if self._shards is not None and own.tree.sharded and own.flat is not None:
            self._shards.learn_layout(own.tensors, own.flat)
            self.measurer.shards = self._shards

    def flush(self) -> None:
        """Hand over whatever is being held back."""
        with self._recorder.warnings.guard("recording weights"), torch.no_grad():
            if capturing():
                return
            self.measurer.settle(self._own.tensors, early=True)
            self.reporter.flush()
            if self.state is not State.DISPLACED and self._recorder.enabled:
                if (
                    self.is_active
                    and self._checks.has_begun()
                    and not (self._own.tensors or self.tree.sharded)
                ):
                    self.refresh(self._recorder.steps.step)
                self._checks.flush()
                self._check_rebinding()

    def poll(self) -> None:
        """Make the checks that no hook would prompt. Runs in the background."""
        if self.is_active:
            self._checks.poll()
            self._check_rebinding()

    def consider(self, optimizer: Optimizer) -> None:
        """Take up an optimizer that is about to step, if no backward pass has led to it."""
        if self.optimizers() or self.state is State.BACKWARD or optimizer in self._unrelated:
            return
        if self.tree.is_rebuilt():
            self.refresh(self._recorder.steps.step)
        if held([optimizer]) & self.tree.ids():
            self._search()
        if not self.optimizers():
            self._unrelated.add(optimizer)

    def close(self) -> None:
        """Stop watching, and leave nothing attached."""
        self.flush()
        self._release()
        if self._shards is not None:
            self._shards.close()
            self._shards = None

    def _search(self) -> None:
        if self._hooks is None:
            self.state = State.BACKWARD
        else:
            self.state = State.OPTIMIZER if self.optimizers() else State.WAITING
        self._owner.find_optimizers(self)  # which attaches what it finds

    def _describe_optimizer(self) -> None:
        self._checks.new_optimizer(self.optimizers()[0], loaded=self.was_loaded())
        self.reporter.describe(framework="torch", clipping="after", optimizer=self._checks.optimizer)

    def _release(self) -> None:
        self.state = State.CLOSED
        if self._hooks is not None:
            self._hooks.remove()
        self._backward.remove()
        self._raw.close()
        self._checks.stop()
        self._own.release()

    def _on_gone(self, _: Any) -> None:
        # The collector calls this at any point in any thread, so it takes no lock and records nothing.
        # A container made only for the call to `watch` goes at once, while its layers train on.
        self._has_optimizer = bool(self.optimizers())
        if not self.optimizers() and (self.state is State.DISPLACED or self.model() is None):
            self._release()
        elif not self.optimizers():
            self._owner.expect_optimizer()

    def _check_rebinding(self) -> None:
        """With no optimizer, steps are noticed by hooks on the tensors, which new tensors do not have."""
        with suppress(RuntimeError):  # the training's thread is changing the model at this moment
            if self.state is not State.BACKWARD or not self.tree.is_rebuilt():
                return
            if (now := ModelTree(self.model()).ids()) and now.isdisjoint(map(id, self._backward.tensors)):
                self._recorder.warnings.once(
                    f"rebound {self.reporter.model_name}",
                    "The watched tensors were replaced by new ones, whose gradients are not recorded. Update "
                    "them in place, or call run.log_gradients() at each step instead of run.watch().",
                )

    def _on_backward(self, tensor: Tensor) -> None:
        with self._recorder.warnings.guard("following a backward pass"):
            if self.state is State.SEARCHING or (self.state is State.OPTIMIZER and not self._has_optimizer):
                self._search()
            if self.state is State.BACKWARD:
                self._read_at_end.request()
            elif self.state is State.OPTIMIZER and self._hooks and not self._hooks.repeating_closure():
                if self._raw.begin_backward():
                    self._measure_at_end.request()
                if not self._raw.usual.on_cpu and capturing():
                    self._backward.passes = 0  # this pass does not run
                    return
                if self.clock is None and self._owner.has_one_optimizer():
                    self._recorder.steps.claim_backward()
                if self._recorder.enabled:
                    self._checks.backward_pass(tensor)

    def _after_backward(self) -> None:
        if not self._backward.passes:
            return  # a layer that several checkpoints share has reported the same pass again
        with self._recorder.warnings.guard("recording gradients"):
            self.reporter.describe(framework="torch", clipping="before")
            self._backward.restart()
            self._read(None)
            trainable = {id(t) for t in self._own.tensors.values() if t.requires_grad and t.is_leaf}
            if trainable != set(map(id, self._backward.tensors)):
                self._backward.listen(self._own.tensors.values())

    def _before_step(self, optimizer: Optimizer, scaler: Any) -> None:
        with self._recorder.warnings.guard("recording gradients"):
            self._step_was_read = False
            if self.state is State.DISPLACED or (not self._checks.steps and self._recorder.enabled):
                self._owner.settle_name(self)
            logged, self.logged_explicitly = self.logged_explicitly, False
            step = self._recorder.steps.step if logged else self._read(optimizer, scaler)
            if step is not None and self._recorder.enabled:
                self._checks.before_step(step, self._own.tensors, self._own.held)
                self._step_was_read = True

    def _after_step(self) -> None:
        with self._recorder.warnings.guard("recording weight updates"):
            self._raw.forget()  # some optimizers clip inside their step
            if self.measurer.measuring_update and not capturing():
                self.measurer.updated(self._own.tensors, self._own.held)
            self._version = self._weights_version()
            self._owner.graph_size.stepped()
            if self._step_was_read:
                self._checks.after_step(self._own.model())

    def _read(self, optimizer: Optimizer | None, scaler: Any = None) -> int | None:
        """Record one step, and return its number."""
        raw = self._raw.take(optimizer, scaler)
        rates = [group.get("lr") for group in optimizer.param_groups] if optimizer else []
        if not self._raw.usual.on_cpu and capturing():
            self._capture(raw, rates, before_clipping=optimizer is None)
            return None
        number = self.reporter.claim(self.clock() if self.clock else None)
        if fresh := not self._own.tensors or self._own.tree.is_rebuilt():
            raw.norms = None if isinstance(raw.norms, float) else raw.norms  # it was the old layers' total
            self.refresh(number)
        if not self._recorder.enabled and not (self.measurer.shards and self.measurer.shards.working):
            self._backward.remove()
            self._raw.close()
            return None
        due = self._due(number)
        if due.sample or not self._read_usual(number, due, rates, raw, optimizer is None):
            if not fresh and (self._may_have_changed() if due.sample else self.tree.is_stale()):
                self.refresh(number)
            if self._follow_hooks():
                raw.norms, raw.unchanged = None, False  # it was taken after hooks that were not known yet
            self._read_in_full(self._step(number, due, rates, raw, optimizer is None))
        return number

    def _may_have_changed(self) -> bool:
        """Whether `refresh` could find anything new."""
        is_simple = self._owner.active() == [self] and not in_job() and not self.tree.sharded
        return not (is_simple and self._own.are_as_walked(self.optimizers()))

    def _due(self, number: int) -> Due:
        if self.measurer.measuring_update:
            self.measurer.settle(self._own.tensors)
        # Ranks must sample the same steps, and they need not agree on the run's step.
        return self.reporter.schedule.advance(None if self._own.tree.sharded else number)

    def _read_usual(self, number: int, due: Due, rates: list[Any], raw: Raw, before_clipping: bool) -> bool:
        """Record the step the short way if that applies, and say whether it did."""
        usual = self._raw.usual
        if not usual.on_cpu:
            if (norms := usual.norms()) is not None:
                measured = norms, usual.paths
                self.measurer.read(
                    Step(number, due, {}, None, self._own.tensors, (), rates, raw, before_clipping, measured)
                )
            return norms is not None
        if raw.scale is not None or raw.skipped is not None or None in rates or isinstance(raw.norms, list):
            return False
        if (total := usual.total()) is None:
            return False
        is_same = before_clipping or raw.unchanged
        before = total if is_same else raw.norms
        self.reporter.report_total(number, total, list(map(float, rates)), before, is_same or raw.at_clipping)
        return True

    def _read_in_full(self, step: Step) -> None:
        self.measurer.read(step)
        if not self.tree.sharded:
            self._raw.usual = UsualGradients(self._own.tensors, step.gradients)

    def _step(self, number: int, due: Due, rates: list[Any], raw: Raw, before_clipping: bool) -> Step:
        """All that there is to measure now."""
        gradients = gradients_of(self._own.tensors)
        missing = [p for p, t in self._own.tensors.items() if p not in gradients and t.requires_grad]
        if self.tree.flattened:
            missing = [
                path for path in missing if self._own.tensors[path].numel()
            ]  # the rest are other ranks'
        if cause := why_not_summable(self.tree, gradients.values(), self._shards, self._own.flat is not None):
            self._recorder.warnings.once(
                "partial norms", f"The model's norms are not recorded, because {cause}."
            )
            return Step(number, due, {}, [], {}, rates=rates)
        self._has_measured |= bool(gradients) and (raw.norms is not None or raw.unchanged)
        units = self.tree.unit_weights
        return Step(number, due, gradients, missing, self._own.tensors, units, rates, raw, before_clipping)

    def _capture(self, raw: Raw, rates: list[Any], *, before_clipping: bool) -> None:
        if not self._own.tensors or self.tree.is_stale():
            self.refresh(self._recorder.steps.step)
        if self._recorder.enabled or self.measurer.shards:
            self._captured.add(self.measurer, self._step(0, Due(), rates, raw, before_clipping))

    def _begin_replayed_step(self) -> tuple[Measurer, int, Due] | None:
        if not self.is_active:
            return None
        number = self.reporter.claim(self.clock() if self.clock else None)
        return self.measurer, number, self._due(number)

    def _end_replayed_step(self) -> None:
        self._raw.forget()
        self._backward.restart()
        self.measurer.updated(self._own.tensors, self._own.held)
        self._checks.replayed_step()

    def _follow_hooks(self) -> bool:
        """Returns whether the program's hooks have changed. In a job, a hook sees one rank's gradients."""
        watched = self._hooks is not None and self._recorder.enabled and not (self.tree.sharded or in_job())
        return watched and self._raw.hooked.follow(self._own.tensors or self.tree.tensors)

    def _weights_version(self) -> int | None:
        return version(self._backward.tensors[0]) if self._backward.tensors else None

    def _tensors_now(self) -> dict[str, Tensor]:
        """The parameters of this moment. Unlike `refresh`, this records nothing."""
        return {} if self.state is State.DISPLACED or self._hooks is None else self._own.now()
