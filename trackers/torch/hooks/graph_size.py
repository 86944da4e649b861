"""Tells whether the next iteration's forward pass has run, from autograd's count of its nodes."""

from ..internals import graph_node_count


class GraphSize:
    def __init__(self) -> None:
        self._at_step = graph_node_count()
        self._usual = 0  # the nodes made between two optimizer steps

    def stepped(self) -> None:
        count = graph_node_count()
        self._usual, self._at_step = count - self._at_step, count

    def forward_has_run(self) -> bool:
        """Whether about as many nodes were made since the last step as in a whole iteration.

        Far fewer come from arithmetic on the last loss, and far more from a validation that keeps its graph.
        """
        return self._usual / 2 < graph_node_count() - self._at_step < self._usual * 1.5
