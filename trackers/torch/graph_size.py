"""Tells whether the next iteration's forward pass has run, from autograd's private count of its nodes."""

from collections.abc import Callable

import torch

_node_count: Callable[[], int] = getattr(torch.autograd, "_get_sequence_nr", lambda: 0)


class GraphSize:
    def __init__(self) -> None:
        self._at_step = _node_count()
        self._usual = 0  # the nodes made between two optimizer steps

    def stepped(self) -> None:
        count = _node_count()
        self._usual, self._at_step = count - self._at_step, count

    def forward_has_run(self) -> bool:
        """Far fewer nodes are arithmetic on the last loss, and far more a validation that keeps its graph."""
        return self._usual / 2 < _node_count() - self._at_step < self._usual * 1.5
