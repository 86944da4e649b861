"""The models of a run, from their parameter tables or else from the names of their series."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .history import Note

_RECURRENT = re.compile(r"weight_hh|recurrent_kernel|rnn|lstm|gru(?![a-z])|w_?hh|h2h", re.IGNORECASE)
_BIAS = re.compile(r"(?:^|[/_])(?:bias|beta)(?:_\w+)?$")
_MATRIX = re.compile(r"(?:^|/)(?:weight|kernel)$")

Row = Mapping[str, Any]  # of a parameter table


@dataclass(frozen=True)
class Watched:
    scope: str | None
    parameters: Sequence[Row]  # in the model's order; an imported run has only their paths
    tables: Sequence[Note]  # the parameter table, each time that it changed
    states: Sequence[Note]  # which parameters lack a gradient, each time that this changed

    def subject(self, path: str) -> str:
        return path if self.scope is None else f"{self.scope}/{path}"

    def series(self, section: str, path: str = "total") -> str:
        return f"{section}/{self.subject(path)}"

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
        if not (self.strays or any(row.get("optimizer") for row in self.parameters)):
            return []
        return [row["path"] for row in self.parameters if row["trainable"] and not row["optimizer"]]

    @property
    def strays(self) -> int:
        """How many tensors the optimizer holds that are in no watched model."""
        return int(self.tables[-1].data.get("strays", 0)) if self.tables else 0

    @cached_property
    def recurrent(self) -> list[str]:
        return [path for path in self.trainable if _RECURRENT.search(path)]


def find_watched(names: Collection[str], records: Mapping[str, Sequence[Note]]) -> list[Watched]:
    tables, states = records.get("parameters", ()), records.get("gradient_state", ())
    norms = [name.removeprefix("grad_norm/") for name in names if name.startswith("grad_norm/")]
    wholes = [norm.rpartition("/") for norm in norms if norm.endswith(("total", "unclipped"))]
    idle = [note for note in records.get("evidence", ()) if note.name == "optimizer_idle"]
    scopes = [note.data.get("scope") for note in (*tables, *states, *idle)]
    scopes += [scope or None for scope, _, last in wholes if last in ("total", "unclipped")]
    found = []
    for scope in dict.fromkeys(scopes):
        own = [note for note in tables if note.data.get("scope") == scope]
        rows = (
            own[-1].data["parameters"] if own else [{"path": path} for path in _paths(norms, scope, scopes)]
        )
        found.append(Watched(scope, rows, own, [note for note in states if note.data.get("scope") == scope]))
    return found


def is_bias(path: str) -> bool:
    return _BIAS.search(path) is not None


def layer_of(path: str) -> str:
    return path.rpartition("/")[0]


def _paths(norms: Sequence[str], scope: str | None, scopes: Collection[str | None]) -> list[str]:
    if scope is None:
        others = tuple(f"{other}/" for other in set(scopes) if other)
        paths = [norm for norm in norms if not norm.startswith(others)]
    else:
        paths = [norm.removeprefix(f"{scope}/") for norm in norms if norm.startswith(f"{scope}/")]
    return [path for path in paths if path not in ("total", "unclipped")]
