"""The input of every rule: what a run has logged so far, from a database or from memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from ...core.evidence import Evidence
from .curve import Curve
from .finding import NotChecked
from .roles import Roles, assign_roles
from .watched import StoredRecord, Watched, find_watched

_MOST_UPDATES_A_POINT = 100  # assumed of a loss that is logged rarely, in a run with no watched model

E = TypeVar("E", bound=Evidence)


class SeriesSummary(NamedTuple):
    """What is known of a series without reading it."""

    last: float
    nonfinite: int


@dataclass(frozen=True)
class Start:
    """One attempt of the run."""

    time: float
    step: int | None  # its first


def _empty(name: str) -> Curve:
    return Curve.of(name, (), (), ())


@dataclass(frozen=True)
class History:
    """A run as the rules see it. Series are read on demand, since few of a large model's matter."""

    series: Mapping[str, SeriesSummary] = field(default_factory=dict)
    read: Callable[[str], Curve] = _empty
    status: str = "finished"
    now: float = 0.0
    last_step: int | None = None
    error: str | None = None
    meta: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    records: Mapping[str, Sequence[StoredRecord]] = field(default_factory=dict)  # by kind, in step order
    config: Mapping[str, Any] = field(default_factory=dict)
    attempts: Sequence[Start] = ()
    memory_limit: float | None = None  # bytes
    _curves: dict[str, Curve] = field(default_factory=dict, init=False, repr=False)
    _evidence: dict[str, dict[str | None, list[Any]]] = field(default_factory=dict, init=False, repr=False)

    @property
    def running(self) -> bool:
        """Whether more may come. What could yet turn out well is then given more time."""
        return self.status == "running"

    def curve(self, name: str) -> Curve:
        """A series, which is empty if the run has none of that name."""
        if name not in self._curves:
            self._curves[name] = self.read(name) if name in self.series else _empty(name)
        return self._curves[name]

    @cached_property
    def roles(self) -> Roles:
        return assign_roles(self.series, self.meta, self.config)

    @cached_property
    def watched(self) -> list[Watched]:
        return find_watched(self.series, self.records)

    @cached_property
    def stride(self) -> float:
        """The steps that one update takes, which are many where steps count tokens or an environment's."""
        watched = [self.curve(model.series("grad_norm")) for model in self.watched[:2] if model.tables]
        strides = [curve.span / (curve.total - 1) for curve in watched if curve.total > 1]
        losses = [self.curve(name) for name in self.roles.losses[:1]]
        strides = strides or [c.span / (c.total - 1) / _MOST_UPDATES_A_POINT for c in losses if c.total > 1]
        return max(1.0, min(strides, default=1.0))

    def updates(self, steps: float | None) -> float:
        """A number of steps as optimizer updates, in which the rules measure how long they wait."""
        return (steps or 0) / self.stride

    def losses(self) -> list[Curve]:
        """The finite values of each training loss."""
        curves = [self.curve(name).finite for name in self.roles.losses]
        if not any(map(len, curves)):
            raise NotChecked('No training loss was logged. run.define(name, role="loss") names one.')
        return [curve for curve in curves if len(curve)]

    @property
    def loss(self) -> Curve:
        """The finite values of the first training loss. Empty if there is none."""
        return self.curve(next(iter(self.roles.losses), "")).finite

    @property
    def held_out_loss(self) -> Curve:
        return self.curve(next(iter(self.roles.held_out_losses), "")).finite

    def learning_rates(self) -> list[Curve]:
        """The finite values of the first few learning rates."""
        names = [name for name in self.series if name.startswith("optim/") and "lr" in name.split("/")]
        return [curve for name in names[:8] if len(curve := self.curve(name).finite)]

    def models(self) -> list[Watched]:
        """The models with series or records for each parameter."""
        if models := [model for model in self.watched if model.parameters]:
            return models
        raise NotChecked("No model was watched.")

    def model(self, name: str | None) -> Watched:
        """The model of that name, which has no parameters if only evidence tells of it."""
        return next((each for each in self.watched if each.name == name), Watched(name, (), (), ()))

    def evidence(self, kind: type[E]) -> dict[str | None, list[E]]:
        """The trackers' observations of one kind, by the name of their model.

        Those of earlier attempts are left out, since the script may have been mended in between.
        """
        if kind.name not in self._evidence:
            resumed = (self.attempts[-1].step or 0) if len(self.attempts) > 1 else None
            found: dict[str | None, list[E]] = {}
            for note in self.records.get("evidence", ()):
                if note.name == kind.name and (resumed is None or note.step >= resumed):
                    seen = kind.from_data(note.step, note.data)
                    found.setdefault(seen.model, []).append(seen)
            self._evidence[kind.name] = found
        return self._evidence[kind.name]

    def setting(self, *parts: str) -> float | None:
        """The first number in the config whose key contains one of `parts`."""
        for key, value in self.config.items():
            if type(value) in (int, float) and any(part in key.lower() for part in parts):
                return float(value)
        return None
