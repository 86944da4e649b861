"""PyTorch behind the `Framework` protocol: the models that one run watches, and their names."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from ..gradients.names import prefixed
from ..gradients.reporter import Reporter, Reporters
from . import internals
from .checks.modes import ModeProbe
from .hooks.graph_size import GraphSize
from .hooks.optimizers import discover, held, uncompiled, with_inner
from .logged_gradients import resolve, variable_of
from .measuring.measurer import Measurer, Step
from .measuring.shards import in_job, pipeline_stage, ranks_per_batch
from .model_tree import ModelTree, layers, unwrapped
from .watcher import State, Watcher

_POLL_SECONDS = 2.0


class TorchFramework:
    """Makes and ends watchers, so that each model name has one and a finished run has none."""

    def __init__(self, reporters: Reporters) -> None:
        self._reporters = reporters
        self._recorder = reporters.recorder
        self._watchers: list[Watcher] = []
        self._unwatched: Measurer | None = None  # for gradients that belong to no watched model
        self._validations: dict[str, ExitStack] = {}  # what looks at each scope's latest pass
        self._any_step: RemovableHandle | None = None
        self._recorder.steps.evaluations.weights_were_loaded = lambda: any(
            w.was_loaded() for w in self.active()
        )
        self.graph_size = GraphSize()
        for warning in internals.missing() if self._recorder.enabled else ():
            self._recorder.warnings.once(warning, warning)
        updates = self._recorder.steps.follow_updates()
        updates.forward_has_run = lambda: self.has_one_optimizer() and self.graph_size.forward_has_run()
        self._recorder.life.on_flush(self._flush)
        self._recorder.life.on_finish(self._close)
        self._recorder.life.every(_POLL_SECONDS, self._poll)

    def watch(self, reporter: Reporter, model: Any, optimizer: Any) -> list[Watcher]:
        """Watch `model`: with one optimizer, with a list of them under a name each, or with those found."""
        _check_model(model)
        given = list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]
        groups = [_hookable(item) for item in given if item is not None]
        # Other ranks store nothing, but rank 0 needs the norms of their shards.
        if self._recorder.life.finished or not (
            self._recorder.enabled or (in_job() and torch.distributed.get_rank())
        ):
            return []
        with self._recorder.warnings.guard("watching a model"):
            started = self._start(reporter, model, groups or discover(ModelTree(model).tensors.values()))
            self._recorder.steps.evaluations.sees_updates = True
            if not groups and len(started) == 1:
                started[0].state = State.SEARCHING  # the optimizer that counts may not be made yet
            return started
        return []

    def log_gradients(self, reporter: Reporter, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Record one step from gradients that the user computed."""
        variables = {id(variable_of(key)) for _, key in pairs}
        active = [watcher for watcher in self.active() if not watcher.tree.sharded]
        watcher = next((w for w in active if w.tree.ids() & variables), None)
        watcher = watcher or next((w for w in active if w.reporter is reporter), None)
        if watcher is not None and watcher.tree.is_stale():
            watcher.refresh(self._recorder.steps.step)
        given = resolve(pairs, watcher.tree.tensors if watcher else {})
        if not self._recorder.is_recording:
            return
        with self._recorder.warnings.guard("recording gradients"), torch.no_grad():
            if watcher is None:
                measurer = self._unwatched = self._unwatched or Measurer(reporter)
            elif watcher.reads_itself(given.gradients):
                return
            else:
                measurer, watcher.logged_explicitly = watcher.measurer, True
            number = measurer.reporter.claim()
            due = measurer.reporter.schedule.advance(number)
            measurer.reporter.describe(framework="torch", clipping="unknown")
            if watcher is not None and due.sample:
                watcher.refresh(number)
            measurer.settle(given.weights)
            units = watcher.tree.unit_weights if watcher else ()
            rates = [
                group.get("lr")
                for o in (watcher.optimizers()[:1] if watcher else ())
                for group in o.param_groups
            ]
            measurer.read(Step(number, due, given.gradients, given.missing, given.weights, units, rates))

    def probe_modes(self, scope: str) -> Callable[[], None]:
        """Begin to look for layers in training mode, and return the function that ends it."""
        with self._recorder.warnings.guard("checking for layers in training mode"):
            if earlier := self._validations.get(scope):
                earlier.close()
            looks = self._validations[scope] = ExitStack()
            models = [watcher.model() for watcher in self.active()]
            looks.callback(ModeProbe(self._recorder, scope, models, first=earlier is None).stop)
            for watcher in self.active():
                looks.callback(watcher.look_at_validation(scope))
            return looks.close
        return lambda: None

    def has_one_optimizer(self) -> bool:
        """Whether a backward pass can stand for an iteration."""
        return (
            len(self._watchers) == 1
            or len({id(found[0]) for watcher in self.active() if (found := watcher.optimizers())}) == 1
        )

    def find_optimizers(self, watcher: Watcher) -> None:
        """Give a watcher with no living optimizer the ones that hold its parameters now, if any do."""
        others = [other for other in self.active() if other is not watcher]
        taken = {id(optimizer) for other in others for optimizer in other.optimizers()}
        groups = discover(watcher.tree.tensors.values())
        groups = [group for group in groups if id(group[0]) not in taken] or groups
        if len(groups) == 1:
            watcher.attach(groups[0])
        elif groups and (model := watcher.model()) is not None:
            self._start(watcher.reporter, model, groups)

    def expect_optimizer(self) -> None:
        """Look at every optimizer's steps: the tensors with backward hooks may be frozen or replaced."""
        if self._any_step is None and self._recorder.is_recording:
            self._any_step = register_optimizer_step_pre_hook(uncompiled(self._before_any_step))

    def _before_any_step(self, optimizer: Optimizer, *_: Any) -> None:
        with self._recorder.warnings.guard("finding the optimizer"):
            for watcher in self.active():
                watcher.consider(optimizer)

    def settle_name(self, watcher: Watcher) -> None:
        """Rename a model that trains on after another has taken its name, and a stage of a pipeline."""
        name, every = watcher.reporter.model_name, watcher.reporter.schedule.every
        if watcher.state is State.DISPLACED:
            stem = prefixed(name, type(watcher.model()).__name__.lower())
            taken = {other.reporter.model_name for other in self._watchers}
            names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            name = next(name for name in names if name not in taken)
            watcher.rename(self._reporters.get(name, every))
            self._recorder.warnings.once(
                f"shared name {name}",
                f"Two models are watched under one name, so the earlier one is recorded as {name!r}. "
                "Pass name= to run.watch() to tell them apart.",
            )
        elif name is None and (stage := pipeline_stage(watcher.model())) is not None:
            # A stage's norms must not pass for the whole model's.
            watcher.rename(self._reporters.get(f"stage_{stage}", every))

    def _start(self, reporter: Reporter, model: Any, groups: list[list[Optimizer]]) -> list[Watcher]:
        if len(groups) > 1:
            self._make_room(reporter, model, [optimizer for group in groups for optimizer in group])
            started = []
            for (name, part), group in zip(_parts(model, groups), groups, strict=True):
                own = self._reporters.get(prefixed(reporter.model_name, name), reporter.schedule.every)
                started += self._start(own, part, [group])
            return started
        reporter = self._make_room(reporter, model, groups[0] if groups else [])
        watcher = Watcher(self, reporter, model)
        if watcher.tree.sharded:
            self._recorder.steps.ranks_per_batch = ranks_per_batch(model, watcher.tree.tensors.values())
        self._watchers = [*(other for other in self._watchers if other.state is not State.CLOSED), watcher]
        if groups:
            watcher.attach(groups[0])
        else:
            self.expect_optimizer()
        return [watcher]

    def _make_room(self, reporter: Reporter, model: Any, optimizers: list[Optimizer]) -> Reporter:
        """End or set aside the watchers that a new one replaces, and give the reporter for its name."""
        parameters, updated = ModelTree(model).ids(), held(optimizers)
        for old in self._watchers:
            same_model = old.model() is unwrapped(model) or old.tree.ids() == parameters
            same_optimizer = bool(optimizers) and any(o is optimizers[0] for o in old.optimizers())
            if old.state is State.CLOSED:
                old.close()
            elif old.reporter is reporter and old.is_active:
                if same_model or not old.optimizers() or old.tree.ids() & parameters:
                    old.close()
                else:
                    old.displace()
            elif same_model and (same_optimizer or not old.is_active or not old.optimizers()):
                old.close()
            elif same_model and reporter.model_name is None and held(old.optimizers()) & updated:
                # A new optimizer for a named model: the name need not be given again.
                old.close()
                reporter = self._reporters.get(old.reporter.model_name, reporter.schedule.every)
        return reporter

    def active(self) -> list[Watcher]:
        """The watchers that record."""
        return [watcher for watcher in self._watchers if watcher.is_active]

    def _poll(self) -> None:
        for watcher in self._watchers:
            watcher.poll()

    def _flush(self) -> None:
        for watcher in self._watchers:
            watcher.flush()
        if self._unwatched is not None:
            with self._recorder.warnings.guard("recording weights"):
                self._unwatched.settle({})

    def _close(self) -> None:
        if self._any_step is not None:
            self._any_step.remove()
        for looks in self._validations.values():
            looks.close()
        for watcher in self._watchers:
            with self._recorder.warnings.guard("removing hooks"):
                watcher.close()
        self._watchers, self._unwatched = [], None


def _hookable(optimizer: Any) -> list[Optimizer]:
    if found := with_inner(optimizer):
        return found
    raise TypeError(
        f"watch() needs a torch.optim.Optimizer as `optimizer`, but got {type(optimizer).__name__}. "
        "If you update the weights yourself, leave it out."
    )


def _check_model(model: Any) -> None:
    if isinstance(model, nn.Module):
        return
    if not isinstance(model, Mapping):
        raise TypeError(
            "watch() needs a torch.nn.Module or a mapping of names to tensors as `model`, "
            f"but got {type(model).__name__}. The model comes first, and then its optimizer."
        )
    for name, value in model.items():
        if not isinstance(value, Tensor | nn.Module | Mapping):
            raise TypeError(
                f"watch() needs a mapping of names to tensors as `model`, but {name!r} is "
                f"{type(value).__name__}. Pass dict(model.named_parameters()), or the model itself."
            )


def _parts(model: Any, groups: list[list[Optimizer]]) -> list[tuple[str, Any]]:
    """A name and a part of the model for each optimizer: the layer that it trains, where there is one."""
    whole = ModelTree(model).ids()
    children = [(prefix[:-1], layer) for prefix, layer in layers(model) if prefix.count("/") == 1]
    parts = []
    for group in groups:
        own = held(group) & whole
        parts.append(
            next(((n, c) for n, c in children if own <= ModelTree(c).ids() and not n.isdigit()), None)
        )
    named = [part for part in parts if part is not None]
    if len({name for name, _ in named}) == len(groups):
        return named
    classes = [type(group[0]).__name__.lower() for group in groups]
    distinct = len(set(classes)) == len(classes)
    return [(name if distinct else f"optimizer_{index}", model) for index, name in enumerate(classes)]
