"""Gathers what one model's first backward passes and steps show, and turns it into evidence."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ....core.evidence import Evidence, TransientLayers
from ....core.program_evidence import Line, Lines, Operation, Structure, TokenTargets
from ...gradients.reporter import Reporter
from ...program.batches import Batches
from ...program.source import Source, running_place
from ..hooks.optimizers import held
from ..measuring.arrivals import Arrivals
from ..model_tree import ModelTree
from .calls import CallLog
from .cuts import find_cuts
from .data import DataLook, as_array
from .forward import ForwardPass
from .gradient_use import GradientFlow, Unregistered, same
from .graph import Graph
from .lines import static_lines, untrained_layer_lines
from .losses import LossReader, Term
from .settings import frozen_layers, initial_weights, optimizer_settings
from .structure import TracedPass
from .tokens import token_targets

_MOST_KINDS = 8  # of backward pass


class Subject(Protocol):
    """What is watched, as it is at this moment."""

    reporter: Reporter

    @property
    def tree(self) -> ModelTree: ...

    def model(self) -> Any: ...

    def optimizers(self) -> list[Optimizer]: ...


class Observations:
    """`ProgramProbe` decides when to look, and this is what has been seen."""

    def __init__(
        self, subject: Subject, batches: Batches, arrivals: Arrivals, on_stored: Callable[[], None]
    ) -> None:
        self.passes = 0  # of any model
        self.stored_at = 0  # the `count` when this was last stored
        self.kinds: dict[Hashable, bool] = {}  # whether passes of this kind reach the model
        self.needs_outputs = False  # to work out the targets of a loss that is written by hand
        self.flow, self.data, self.calls = GradientFlow(arrivals), DataLook(batches, arrivals), CallLog()
        self._subject, self._arrivals, self._on_stored = subject, arrivals, on_stored
        self._recorder = subject.reporter.recorder
        self._step = self._recorder.steps.step
        self._source: Source | None = None
        self._lines: dict[str, Line | None] = {}
        self._structure: Structure | None = None
        self._held: dict[str, Evidence] = {}
        self._unregistered: Unregistered | None = None
        self._cuts: set[str] = set()  # parameters that are not in the graph, though their layers ran
        self._last_sample: Tensor | None = None

    @property
    def count(self) -> int:
        """Of the backward passes or of the optimizer's steps, whichever is greater."""
        return max(self.passes, self.flow.steps)

    @property
    def has_structure(self) -> bool:
        return self._structure is not None

    @property
    def has_cuts(self) -> bool:
        return bool(self._cuts)

    def before_backward(self, loss: Tensor, forward: ForwardPass | None) -> bool:
        """Returns whether this pass reaches the model."""
        self.passes += 1
        source = self._users_source()
        if self.passes == 1:
            self._step = self._recorder.steps.step
            samples, describe = frozen_layers(self._step, self._subject.model())
            self._arrivals.then(samples, lambda *copies: self._hold(describe(*copies)))
        place, root = running_place(), loss.grad_fn
        kind = (place, None if root is None else root.name())
        traced = self.calls.is_whole and forward is not None and bool(forward.calls)
        self.calls.add("backward")
        if kind not in self.kinds and len(self.kinds) >= _MOST_KINDS:
            return False
        wanted = traced and self._structure is None
        graph = Graph(root) if root and (kind not in self.kinds or wanted) else None
        if kind not in self.kinds:
            tree = self._subject.tree
            self.kinds[kind] = tree.sharded or bool(graph and tree.ids() & graph.leaves.keys())
        if wanted and forward is not None and (self.kinds[kind] or len(self.kinds) == 1):
            self._cuts, cut = find_cuts(forward, graph, self.calls, self._subject.tree.tensors)
            self._lines["cut"] = source.line(cut)
        if not self.kinds[kind] or root is None:
            return False
        self._lines.setdefault("backward", source.line(place))
        self._look_at_pass(loss, kind, graph, forward, traced=wanted)
        return True

    def before_step(self) -> None:
        self.flow.before_step(self._subject.optimizers()[0])
        self._users_source()
        self.calls.add("step")

    def store(self) -> None:
        """Store what has been seen, once it has arrived from its device."""
        self.stored_at = self.count
        self.flow.check()
        if self._unregistered is not None:
            self._unregistered.check(self._arrivals)
        self._arrivals.then([], self._describe)

    def _users_source(self) -> Source:
        """It is first asked for inside the user's loop, whose stack shows which files are the program's."""
        self._source = self._source or Source(self._recorder)
        return self._source

    def _look_at_pass(
        self, loss: Tensor, kind: Hashable, graph: Graph | None, forward: ForwardPass | None, *, traced: bool
    ) -> None:
        source = self._users_source()
        model, tree, given = self._subject.model(), self._subject.tree, forward.input if forward else None
        module = model if isinstance(model, nn.Module) else None
        seen = (
            TracedPass(graph, forward, self.calls, source, module) if graph and forward and traced else None
        )
        reader = LossReader(self._step, seen, forward)
        terms = reader.terms(loss.grad_fn)
        self.needs_outputs |= reader.needs_outputs
        del reader  # with the model's outputs, whose memory `_look_at_tokens` needs
        if graph and not self.flow.passes and not tree.sharded:
            samples, describe = initial_weights(self._step, graph, model, tree.tensors)
            self._arrivals.then(samples, lambda *copies: self._observe(describe(*copies)))
            self._unregistered = Unregistered(model, tree.ids(), graph)
        if graph and terms and (seen or not self.flow.passes):
            self._look_at_tokens(loss, graph, terms[0], seen)
        if seen is not None:
            self._structure = seen.describe(self._step, terms)
            self._lines |= {**seen.lines(), **{key: line for key, line in self._lines.items() if line}}
            self._lines["loss"] = terms[0].facts.line if terms else None
        if not self.flow.passes and loss.numel() == 1:
            self._arrivals.then([loss], lambda copy: setattr(self.data, "first_loss", float(copy)))
        self.data.add(kind, terms, given, traced=seen is not None)
        step, evidence = self._recorder.steps.step, self._subject.reporter.evidence
        if forward and self.flow.passes <= 2:
            if gone := forward.transient_layers():
                evidence.add(TransientLayers(step=step, layers=gone[:20]))
                self._lines.setdefault("transient", source.line(forward.first_outside))
            if given and given.sample.is_floating_point():
                layer = given.layer, given.normalized
                self._arrivals.then([given.sample], lambda x: evidence.input_scale(step, as_array(x), *layer))
        last, self._last_sample = self._last_sample, given.sample if given and not given.computed else None
        same_batch = (
            same(last, given.sample) if last is not None and given else torch.tensor(True, device="cpu")
        )
        self.flow.before_backward(step, same_batch, not self._subject.optimizers(), evidence.add)

    def _look_at_tokens(self, loss: Tensor, graph: Graph, term: Term, seen: TracedPass | None) -> None:
        # Only a traced pass shows whether the user has put hooks on tensors, which must not run twice.
        harmless = seen is not None and not self.calls.has_hooks and not self._subject.tree.sharded
        harmless &= term.facts.alone  # a variational autoencoder reads the whole sequence by right
        line = seen.joining_line() if seen else None

        def report(found: Evidence) -> None:
            self._hold(replace(found, line=line) if isinstance(found, TokenTargets) else found)

        token_targets(self._step, graph, loss, term, self._arrivals, report, may_differentiate=harmless)

    def _describe(self) -> None:
        source = self._users_source()
        step, optimizers = self._step, self._subject.optimizers()
        tensors, holds = self._subject.tree.tensors, held(optimizers)
        trainable = [path for path, t in tensors.items() if t.requires_grad and (id(t) in holds or not holds)]
        unreached = [path for path in trainable if path not in self.flow.reached]
        # Parameters inside a reentrant checkpoint are in no graph, and get gradients all the same.
        cut = [path for path in unreached if path in self._cuts and tensors[path].grad is None]
        unheld = [path for path, tensor in tensors.items() if id(tensor) not in holds]
        lines = static_lines(source, optimizers[0] if optimizers else None)
        lines |= untrained_layer_lines(source, self._subject.model(), tensors, unreached[:1] + unheld[:1])
        lines |= {key: line for key, line in (self._lines | self.calls.lines(source)).items() if line}
        self._observe(Lines(step=step, lines={key: line for key, line in lines.items() if line}))
        for evidence in self.data.describe(
            step, one_kind=len(self.kinds) == 1, short_every=self.calls.short_every
        ):
            self._observe(evidence)
        self._on_stored()
        untrained = (
            self._unregistered.never_trained(optimizers) if self._unregistered and self.passes > 2 else []
        )
        unregistered = [
            Operation(
                name=path,
                line=next((source.line(f.place) for f in source.assignments(name, inside=kind)), None),
            )
            for kind, name, path in untrained
        ]
        if self.kinds:
            structure = self._structure or Structure(step=step, traced=False)
            self._observe(
                replace(structure, unregistered=unregistered, reaches_model=any(self.kinds.values()))
            )
        self._observe(self.flow.describe(step, cut if self.passes > 2 else []))
        if order := self.calls.describe(step, source):
            self._observe(order)
        if optimizers:
            settings = optimizer_settings(step, optimizers[0], self.calls.schedule_of(optimizers))
            self._observe(replace(settings, clip=self.calls.clip, batches=self.calls.batches))
        for evidence in self._held.values():
            self._observe(evidence)

    def _hold(self, evidence: Evidence) -> None:
        """Store it with the rest. A live check would misjudge it without what the next passes show."""
        self._held[evidence.name] = evidence

    def _observe(self, evidence: Evidence) -> None:
        self._recorder.observe(replace(evidence, model=self._subject.reporter.model_name))
