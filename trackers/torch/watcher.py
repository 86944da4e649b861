"""Follows one model through its optimizer's steps, or through its backward passes where it has none."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..gradients.measurement import Parameter
from ..gradients.reporter import Reporter
from .backward import BackwardHooks, after_backward
from .checks import LoopChecks
from .gauge import Gauge, Step
from .optimizers import StepHooks, held
from .shards import Shards, in_job
from .tensors import capturing, is_distributed
from .tree import Tree, is_built, unwrapped

if TYPE_CHECKING:
    from .models import WatchedModels


class Watcher:
    """It keeps neither model nor optimizer alive: in a notebook the run may outlive both."""

    def __init__(self, models: WatchedModels, reporter: Reporter, model: Any) -> None:
        self.reporter = reporter
        self.tree = Tree(model)
        self.gauge = Gauge(reporter)
        self.closed = False
        # Another model has taken over the scope. Nothing is recorded unless this one trains on.
        self.displaced = False
        # Set by adapters: the framework's own step, and the norm before clipping, for the next step.
        self.clock: Callable[[], int] | None = None
        self.unclipped: Tensor | float | None = None
        self.logged_explicitly = False
        self._models = models
        self._recorder = reporter.recorder
        # A mapping of tensors cannot be held weakly.
        self.model: Callable[[], Any] = (
            weakref.ref(unwrapped(model), self._on_gone) if isinstance(model, nn.Module) else lambda: model
        )
        self._tensors: dict[str, Tensor] = {}
        self._held: set[int] = set()
        self._hooks: StepHooks | None = None
        self._searched = False
        self._stepping = False
        self._backward = BackwardHooks(self._on_backward)
        self._checks = LoopChecks(reporter, self._backward)
        self._shards = Shards(reporter) if in_job() else None
        if self._recorder.enabled:
            self._backward.listen(self.tree.tensors.values())
            self._checks.fingerprints.choose(self.tree.tensors)
            self._checks.poll()

    def attach(self, optimizers: Sequence[Optimizer]) -> None:
        """Read at the steps of these optimizers, which all stand for one."""
        if self._hooks is not None:
            self._hooks.remove()
        self._hooks = StepHooks(optimizers, self._before_step, self._after_step, self._on_gone)
        self._searched = False
        self._checks.optimizer = type(optimizers[0]).__name__
        self.reporter.describe(framework="torch", clipping="after", optimizer=self._checks.optimizer)

    def optimizers(self) -> list[Optimizer]:
        """The watched optimizer and those inside it, if it is alive."""
        return self._hooks.optimizers() if self._hooks else []

    def rename(self, reporter: Reporter) -> None:
        """Go on under another scope."""
        self.reporter, self.gauge, self.displaced = reporter, Gauge(reporter), False
        self._checks.stop()
        self._checks = LoopChecks(reporter, self._backward)
        self._checks.optimizer = type(self.optimizers()[0]).__name__
        reporter.describe(framework="torch", clipping="after", optimizer=self._checks.optimizer)

    def gradients(self) -> dict[str, Tensor]:
        """The gradients that there are now, in the model's order."""
        if not self._tensors or self.tree.is_stale():
            self.refresh(self._recorder.step)
        return {p: g for p, t in self._tensors.items() if t.is_leaf and (g := t.grad) is not None}

    def reads_itself(self, gradients: dict[str, Tensor]) -> bool:
        """Whether these are the model's own `.grad` tensors, which the hooks record in any case."""
        own = self.gradients()
        return bool(gradients) and all(own.get(path) is gradient for path, gradient in gradients.items())

    def refresh(self, step: int) -> None:
        """Walk the model again, and store its parameter table if that has changed."""
        before = self.tree.tensors
        if (model := self.model()) is not None:
            self.tree = Tree(model)
        now = self.tree.tensors
        replaced = [path for path, tensor in now.items() if before.get(path, tensor) is not tensor]
        if replaced and self._checks.steps and isinstance(model, nn.Module):
            self.reporter.evidence.replaced(step, replaced)
        self._held = held(self.optimizers())
        holders, elsewhere = self._models.holders(self)
        self._tensors = {path: t for path, t in now.items() if id(t) in self._held or id(t) not in elsewhere}
        table = [
            Parameter(
                path, tuple(t.shape), str(t.dtype).removeprefix("torch."), t.requires_grad, holders.get(id(t))
            )
            for path, t in self._tensors.items()
            if is_built(t)
        ]
        self.reporter.parameters(step, table)
        self._checks.fingerprints.choose(self._tensors)
        if self._shards is not None and self.tree.sharded:
            self._shards.follow(self._tensors)
            self.gauge.shards = self._shards

    def flush(self) -> None:
        """Hand over whatever is being held back."""
        with self._recorder.guard("recording weights"), torch.no_grad():
            self.gauge.settle(self._tensors, early=True)
            if not self.displaced and self._recorder.enabled:
                if not self._tensors and not self.closed and not self.tree.sharded:
                    self.refresh(self._recorder.step)
                self._checks.flush()

    def poll(self) -> None:
        """Make the checks that no hook would prompt. Runs in the background."""
        if not (self.closed or self.displaced):
            self._checks.poll()

    def close(self) -> None:
        """Stop watching, and leave nothing attached."""
        self.flush()
        self._release()
        if self._shards is not None:
            self._shards.close()
            self._shards = None

    def _release(self) -> None:
        self.closed = True
        if self._hooks is not None:
            self._hooks.remove()
        self._backward.remove()
        self._checks.stop()
        self.tree, self._tensors, self.model = Tree({}), {}, lambda: None

    def _on_gone(self, _: Any) -> None:
        # The collector calls this at any point in any thread, so it takes no lock and records nothing.
        # A container made only for the call to `watch` goes at once, while its layers train on.
        if not self.optimizers() and (self.displaced or self.model() is None):
            self._release()

    def _on_backward(self, tensor: Tensor) -> None:
        with self._recorder.guard("following a backward pass"), torch.no_grad():
            if self.displaced or capturing():
                return
            if not self._searched and not self.optimizers():
                self._searched = True
                self._models.find_optimizers(self)
            if self.closed:
                return
            if self._hooks is None:
                after_backward(self._after_backward)
            elif self.optimizers() and not self._hooks.repeating_closure():
                if self.clock is None and self._models.has_one_optimizer():
                    self._recorder.claim_backward()
                self._checks.backward_pass(tensor)

    def _after_backward(self) -> None:
        with self._recorder.guard("recording gradients"), torch.no_grad():
            self.reporter.describe(framework="torch", clipping="before")
            self._read(None)
            self._backward.restart()
            if self._listening_is_stale():
                self._backward.listen(self._tensors.values())

    def _listening_is_stale(self) -> bool:
        trainable = {id(t) for t in self._tensors.values() if t.requires_grad and t.is_leaf and is_built(t)}
        return trainable != set(map(id, self._backward.tensors))

    def _before_step(self, optimizer: Optimizer) -> None:
        with self._recorder.guard("recording gradients"), torch.no_grad():
            self._stepping = False
            if self.displaced:
                self._models.reinstate(self)
            if self.logged_explicitly:
                self.logged_explicitly = False
                self._checks.steps += 1
            elif (step := self._read(optimizer)) is not None and self._recorder.enabled:
                self._checks.before_step(step.number, step.gradients, self._tensors)
                self._stepping = True

    def _after_step(self) -> None:
        with self._recorder.guard("recording weight updates"), torch.no_grad():
            self.gauge.updated(self._tensors, self._held)
            if self._stepping:
                self._checks.after_step(self.model())

    def _read(self, optimizer: Optimizer | None) -> Step | None:
        if capturing():
            self._recorder.warn_once("cuda graph", "Optimizer steps inside a CUDA graph are not recorded.")
            return None
        number = self.clock() if self.clock else self.reporter.claim()
        if fresh := not self._tensors or self.tree.is_stale():
            self.refresh(number)
        if not self._recorder.enabled and not (self.gauge.shards and self.gauge.shards.working):
            return None
        # Ranks must sample the same steps, and they need not agree on the run's step.
        due = self.reporter.schedule.advance(None if self.tree.sharded else number)
        if due.sample and not fresh:
            self.refresh(number)
        self.gauge.settle(self._tensors)
        gradients = {p: g for p, t in self._tensors.items() if t.is_leaf and (g := t.grad) is not None}
        missing = [p for p, t in self._tensors.items() if p not in gradients and t.requires_grad]
        singles = {name: getattr(optimizer, name, None) for name in ("grad_scale", "found_inf")}
        singles["unclipped"], self.unclipped = self.unclipped, None
        rates = [group.get("lr") for group in optimizer.param_groups] if optimizer else []
        step = Step(number, due, gradients, missing, self._tensors, self.tree.unit_weights, rates, singles)
        if self._has_partial_norms(gradients):
            step = Step(number, due, {}, [], {}, rates=rates)
        self.gauge.read(step)
        return step

    def _has_partial_norms(self, gradients: dict[str, Tensor]) -> bool:
        """Whether this rank holds only part of the gradients, in a way that cannot be added up."""
        if not (self.tree.sharded or self.tree.flattened) or not in_job():
            return False
        spread: list[Any] = [gradient for gradient in gradients.values() if is_distributed(gradient)]
        if self.tree.flattened:
            cause = "it uses FullyShardedDataParallel. Shard it with fully_shard instead"
        elif self._shards is None:
            cause = "it was watched before init_process_group(). Call run.watch() after that"
        elif any(placement.is_partial() for gradient in spread for placement in gradient.placements):
            cause = "some of its gradients are unreduced sums. Redistribute them before the step"
        else:
            return False
        self._recorder.warn_once("partial norms", f"The model's norms are not recorded, because {cause}.")
        return True
