"""The models of a run, from their parameter tables or else from the names of their series."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from ...core.evidence import OptimizerIdle
from ...core.names import TOTAL, UNCLIPPED

_RECURRENT = re.compile(r"weight_hh|recurrent_kernel|rnn|lstm|gru(?![a-z])|w_?hh|h2h", re.IGNORECASE)
_BIAS = re.compile(r"(?:^|[/_])(?:bias|beta)(?:_\w+)?$")
_MATRIX = re.compile(r"(?:^|/)(?:weight|kernel)$")

Row = Mapping[str, Any]  # of a parameter table


class StoredRecord(Protocol):
    """A stored record."""

    @property
    def name(self) -> str: ...
    @property
    def step(self) -> int: ...
    @property
    def data(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Watched:
    name: str | None  # as given to `watch`
    parameters: Sequence[Row]  # in the model's order; an imported run has only their paths
    tables: Sequence[StoredRecord]  # the parameter table, each time that it changed
    states: Sequence[StoredRecord]  # which parameters lack a gradient, each time that this changed

    def subject(self, path: str) -> str:
        return path if self.name is None else f"{self.name}/{path}"

    def series(self, scope: str, path: str = TOTAL) -> str:
        return f"{scope}/{self.subject(path)}"

    @cached_property
    def trainable(self) -> list[str]:
        return [row["path"] for row in self.parameters if row.get("trainable", True)]

    @cached_property
    def matrices(self) -> list[str]:
        """The trainable weights of dense, convolutional, recurrent and embedding layers."""
        return [
            row["path"]
            for row in self.parameters
            if row.get("trainable", True)
            and (len(row["shape"]) > 1 if "shape" in row else _MATRIX.search(row["path"]))
        ]

    @cached_property
    def unheld(self) -> list[str]:
        """The trainable parameters that no optimizer holds, where one is known to hold others."""
        if not (self.foreign_tensors or any(row.get("optimizer") for row in self.parameters)):
            return []
        return [row["path"] for row in self.parameters if row["trainable"] and not row["optimizer"]]

    @property
    def foreign_tensors(self) -> int:
        """How many tensors the optimizer holds that are in no watched model."""
        return int(self.tables[-1].data.get("strays", 0)) if self.tables else 0

    @cached_property
    def recurrent(self) -> list[str]:
        return [path for path in self.trainable if _RECURRENT.search(path)]


def find_watched(names: Collection[str], records: Mapping[str, Sequence[StoredRecord]]) -> list[Watched]:
    tables, states = records.get("parameters", ()), records.get("gradient_state", ())
    norms = [name.removeprefix("grad_norm/") for name in names if name.startswith("grad_norm/")]
    wholes = [norm.rpartition("/") for norm in norms if norm.endswith((TOTAL, UNCLIPPED))]
    idle = [note for note in records.get("evidence", ()) if note.name == OptimizerIdle.name]
    models = [note.data.get("scope") for note in (*tables, *states, *idle)]
    models += [model or None for model, _, last in wholes if last in (TOTAL, UNCLIPPED)]
    found = []
    for model in dict.fromkeys(models):
        own = [note for note in tables if note.data.get("scope") == model]
        rows = (
            own[-1].data["parameters"] if own else [{"path": path} for path in _paths(norms, model, models)]
        )
        found.append(Watched(model, rows, own, [note for note in states if note.data.get("scope") == model]))
    return found


def is_bias(path: str) -> bool:
    return _BIAS.search(path) is not None


def layer_of(path: str) -> str:
    return path.rpartition("/")[0]


def _paths(norms: Sequence[str], model: str | None, models: Collection[str | None]) -> list[str]:
    if model is None:
        others = tuple(f"{other}/" for other in set(models) if other)
        paths = [norm for norm in norms if not norm.startswith(others)]
    else:
        paths = [norm.removeprefix(f"{model}/") for norm in norms if norm.startswith(f"{model}/")]
    return [path for path in paths if path not in (TOTAL, UNCLIPPED)]
