"""Follows one model through its optimizer's steps, or through its backward passes where it has none."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..gradients.measurement import Parameter
from ..gradients.reporter import Reporter
from . import interception
from .backward import AfterBackward, BackwardHooks
from .checks import LoopChecks
from .flat_shards import FlatShard, flat_shards
from .gauge import Gauge, Step
from .optimizers import StepHooks, held
from .quick import QuickTotal
from .raw_gradients import Raw, RawGradients
from .shards import Shards, in_job, obstacle
from .tensors import capturing, gradients_of
from .tree import Tree, contents, is_built, unwrapped

if TYPE_CHECKING:
    from .models import TorchFramework


class Watcher:
    """It keeps neither model nor optimizer alive: in a notebook the run may outlive both."""

    def __init__(self, models: TorchFramework, reporter: Reporter, model: Any) -> None:
        self.reporter = reporter
        self.tree = Tree(model)
        self.gauge = Gauge(reporter)
        self.closed = False
        # Another model has taken over the scope. Nothing is recorded unless this one trains on.
        self.displaced = False
        # Set by adapters: the framework's own step.
        self.clock: Callable[[], int] | None = None
        self.logged_explicitly = False
        # The optimizer was found, not given, so the one that counts may be made after the call to `watch`.
        self.search_again = False
        self._models = models
        self._recorder = reporter.recorder
        # A mapping of tensors cannot be held weakly.
        self.model: Callable[[], Any] = (
            weakref.ref(unwrapped(model), self._on_gone) if isinstance(model, nn.Module) else lambda: model
        )
        self._wrapped = model is not unwrapped(model)  # by DDP, in a job
        self._contents = contents(unwrapped(model))
        self._tensors: dict[str, Tensor] = {}
        self._held: set[int] = set()
        self._quick = QuickTotal({}, {})
        self._hooks: StepHooks | None = None
        self._strangers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._searched = False
        self._version: int | None = None  # of one weight, as the optimizer left it
        self._stepping = self._has_measured = False
        self._backward = BackwardHooks(self._on_backward)
        self._checks = LoopChecks(reporter, self._backward)
        self._shards = Shards(reporter) if in_job() else None
        self._flat: dict[str, FlatShard] | None = {}
        self._raw = RawGradients(reporter, self._tensors_now, lambda: self._quick.measure())
        self._read_at_end = AfterBackward(self._after_backward)
        self._measure_at_end = AfterBackward(self._raw.after_backward)
        if self._recorder.enabled or self.tree.sharded:
            self._backward.listen(self.tree.tensors.values())
        if self._recorder.enabled:
            self._checks.fingerprints.choose({} if self.tree.flattened else self.tree.tensors)

    def attach(self, optimizers: Sequence[Optimizer]) -> None:
        """Read at the steps of these optimizers, which all stand for one."""
        if self._hooks is not None:
            self._hooks.remove()
        interception.listen(self._raw)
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
            self.refresh(self._recorder.steps.step)
        return gradients_of(self._tensors)

    def gives_norms(self) -> bool:
        """Whether its steps have had gradients to measure. Under DeepSpeed, say, they have none."""
        return self._has_measured and (self.gauge.shards is None or self.gauge.shards.working)

    def was_loaded(self) -> bool:
        """Whether other weights have been copied into the model since its optimizer last stepped."""
        return self._version is not None and self._weights_version() not in (None, self._version)

    def reads_itself(self, gradients: dict[str, Tensor]) -> bool:
        """Whether these are the model's own `.grad` tensors, which the hooks record in any case."""
        own = self.gradients()
        return bool(gradients) and all(own.get(path) is gradient for path, gradient in gradients.items())

    def refresh(self, step: int) -> None:
        """Walk the model again, and store its parameter table if that has changed."""
        before = self.tree.tensors
        model = self.model()
        self.tree = Tree(self._contents if model is None else model)
        now, self._quick = self.tree.tensors, QuickTotal({}, {})
        replaced = [path for path, tensor in now.items() if before.get(path, tensor) is not tensor]
        if replaced and self._checks.steps and isinstance(model, nn.Module):
            self.reporter.evidence.replaced(step, replaced)
        self._held = held(self.optimizers())
        holders, elsewhere = self._models.holders(self)
        self._tensors = {path: t for path, t in now.items() if id(t) in self._held or id(t) not in elsewhere}
        if self.tree.flattened and (replaced or not self._flat or now.keys() != before.keys()):
            self._flat = flat_shards(now)
        flat = self._flat or {}
        table = [
            Parameter(
                path,
                flat[path].shape if path in flat else tuple(t.shape),
                str(t.dtype).removeprefix("torch."),
                t.requires_grad,
                holders.get(id(t)),
            )
            for path, t in self._tensors.items()
            if is_built(t)
        ]
        self.reporter.parameters(step, table, foreign=len(self._held - self._models.parameter_ids()))
        self._checks.fingerprints.choose({} if self.tree.flattened else self._tensors)
        self.reporter.may_be_local = in_job() and not (self.tree.sharded or self._wrapped)
        if self._shards is not None and self.tree.sharded and self._flat is not None:
            self._shards.follow(self._tensors, flat)
            self.gauge.shards = self._shards

    def flush(self) -> None:
        """Hand over whatever is being held back."""
        with self._recorder.warnings.guard("recording weights"), torch.no_grad():
            self.gauge.settle(self._tensors, early=True)
            self.reporter.flush()
            if not self.displaced and self._recorder.enabled:
                if self._checks.has_begun() and not (self._tensors or self.closed or self.tree.sharded):
                    self.refresh(self._recorder.steps.step)
                self._checks.flush()
                self._check_rebinding()

    def poll(self) -> None:
        """Make the checks that no hook would prompt. Runs in the background."""
        if not (self.closed or self.displaced):
            self._checks.poll()
            self._check_rebinding()

    def meet(self, optimizer: Optimizer) -> None:
        """Take up an optimizer that is about to step, if no backward pass has led to it."""
        if self.optimizers() or (self._hooks is None and self._searched) or optimizer in self._strangers:
            return
        if self.tree.is_rebuilt():
            self.refresh(self._recorder.steps.step)
        if held([optimizer]) & self.tree.ids():
            self._searched, self.search_again = True, False
            self._models.find_optimizers(self)
        if not self.optimizers():
            self._strangers.add(optimizer)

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
        self._raw.close()
        self._checks.stop()
        self.model, self._contents, self.tree = lambda: None, {}, Tree({})
        self._tensors, self._quick = {}, QuickTotal({}, {})

    def _on_gone(self, _: Any) -> None:
        # The collector calls this at any point in any thread, so it takes no lock and records nothing.
        # A container made only for the call to `watch` goes at once, while its layers train on.
        if not self.optimizers() and (self.displaced or self.model() is None):
            self._release()
        elif not self.optimizers():
            self._models.expect_optimizer()

    def _check_rebinding(self) -> None:
        """With no optimizer, steps are heard through hooks on the tensors, which new ones do not have."""
        with suppress(RuntimeError):  # the training's thread is changing the model at this moment
            if self._hooks is not None or not self._searched or not self.tree.is_rebuilt():
                return
            if (now := Tree(self.model()).ids()) and now.isdisjoint(map(id, self._backward.tensors)):
                self._recorder.warnings.once(
                    f"rebound {self.reporter.model_name}",
                    "The watched tensors were replaced by new ones, whose gradients are not recorded. Update "
                    "them in place, or call run.log_gradients() at each step instead of run.watch().",
                )

    def _on_backward(self, tensor: Tensor) -> None:
        with self._recorder.warnings.guard("following a backward pass"):
            optimizers = self.optimizers()
            if (self.search_again or not (optimizers or self._searched)) and not self.displaced:
                self._searched, self.search_again = True, False
                self._models.find_optimizers(self)
                optimizers = self.optimizers()
            if self.closed or self.displaced:
                return
            if self._hooks is None:
                self._read_at_end.request()
            elif optimizers and not self._hooks.repeating_closure():
                self._raw.restart()
                if self._raw.needs_backward:
                    self._measure_at_end.request()
                if self.clock is None and self._models.has_one_optimizer():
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
            trainable = {id(t) for t in self._tensors.values() if t.requires_grad and t.is_leaf}
            if trainable != set(map(id, self._backward.tensors)):
                self._backward.listen(self._tensors.values())

    def _before_step(self, optimizer: Optimizer, scaler: Any) -> None:
        with self._recorder.warnings.guard("recording gradients"):
            self._stepping = False
            if self.displaced:
                self._models.reinstate(self)
            if not self._checks.steps and self._recorder.enabled:
                self._models.name_stage(self)
            logged, self.logged_explicitly = self.logged_explicitly, False
            step = self._recorder.steps.step if logged else self._read(optimizer, scaler)
            if step is not None and self._recorder.enabled:
                self._checks.before_step(step, self._tensors, self._held)
                self._stepping = True

    def _after_step(self) -> None:
        with self._recorder.warnings.guard("recording weight updates"):
            self._raw.restart()  # some optimizers clip inside their step
            if self.gauge.measuring_update:
                self.gauge.updated(self._tensors, self._held)
            self._version = self._weights_version()
            self._models.graph_size.stepped()
            if self._stepping:
                self._checks.after_step(self.model())

    def _read(self, optimizer: Optimizer | None, scaler: Any = None) -> int | None:
        """Record one step, and return its number."""
        if not self._quick.usable and capturing():
            self._recorder.warnings.once(
                "cuda graph", "Optimizer steps inside a CUDA graph are not recorded."
            )
            return None
        number = self.reporter.claim(self.clock() if self.clock else None)
        raw = self._raw.take(optimizer, scaler)
        if fresh := not self._tensors or self.tree.is_rebuilt():
            raw.norms = None if isinstance(raw.norms, float) else raw.norms  # it was the old layers' total
            self.refresh(number)
        if not self._recorder.enabled and not (self.gauge.shards and self.gauge.shards.working):
            self._backward.remove()
            self._raw.close()
            return None
        # Ranks must sample the same steps, and they need not agree on the run's step.
        due = self.reporter.schedule.advance(None if self.tree.sharded else number)
        rates = [group.get("lr") for group in optimizer.param_groups] if optimizer else []
        if self.gauge.measuring_update:
            self.gauge.settle(self._tensors)
        ordinary = not due.sample and raw.scale is None and raw.skipped is None
        if ordinary and self._read_quickly(number, rates, raw, optimizer is None):
            return number
        if not fresh and (due.sample or self.tree.is_stale()):
            self.refresh(number)
        gradients = gradients_of(self._tensors)
        missing = [p for p, t in self._tensors.items() if p not in gradients and t.requires_grad]
        if self.tree.flattened:
            missing = [path for path in missing if self._tensors[path].numel()]  # the rest are other ranks'
        if cause := obstacle(self.tree, gradients.values(), self._shards, self._flat is not None):
            self._recorder.warnings.once(
                "partial norms", f"The model's norms are not recorded, because {cause}."
            )
            self.gauge.read(Step(number, due, {}, [], {}, rates=rates))
            return number
        self._has_measured |= bool(gradients) and raw.norms is not None
        units = self.tree.unit_weights
        self.gauge.read(
            Step(number, due, gradients, missing, self._tensors, units, rates, raw, not optimizer)
        )
        if not self.tree.sharded and raw.scale is None:
            self._quick = QuickTotal(self._tensors, gradients)
        return number

    def _read_quickly(self, number: int, rates: list[Any], raw: Raw, before_clipping: bool) -> bool:
        if None in rates or isinstance(raw.norms, list) or (total := self._quick.measure()) is None:
            return False
        before, exact = total if before_clipping else raw.norms, raw.at_clipping or before_clipping
        self.reporter.report_total(number, total, list(map(float, rates)), before, exact)
        return True

    def _weights_version(self) -> int | None:
        return self._backward.tensors[0]._version if self._backward.tensors else None

    def _tensors_now(self) -> dict[str, Tensor]:
        """The parameters of this moment. Unlike `refresh`, this records nothing."""
        if self.displaced or self._hooks is None:
            return {}
        if self.tree.is_rebuilt() and (model := self.model()) is not None:
            return Tree(model).tensors
        return self._tensors or self.tree.tensors
