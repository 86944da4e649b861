"""Notice which PyTorch loader a rank is reading, so that a validation pass need not be told."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..recording.patches import patch
from .job import count_collectives
from .shards import Shard, accelerate_loop, shard_of


@dataclass(frozen=True, eq=False)
class Iteration:
    """One reading of a loader from its start. It keeps neither the loader nor its workers alive."""

    shard: Shard | None
    step: int  # the run's, when it began
    collectives: int | None  # of the process group, by then
    loader: Callable[[], Any]
    iterator: Callable[[], Any]

    @property
    def is_past_first_batch(self) -> bool:
        if accelerate_loop(self.loader()) is not None:
            return False  # it reads ahead
        iterator = self.iterator()
        return iterator is None or getattr(iterator, "_num_yielded", 0) > 1

    @property
    def has_communicated(self) -> bool:
        """Whether the ranks may have gathered one another's outputs since it began."""
        return count_collectives() != self.collectives


class Loaders:
    """Stands around `DataLoader.__iter__`, which Accelerate's and Lightning's loaders go through too."""

    def __init__(self, step: Callable[[], int]) -> None:
        self.latest: Iteration | None = None
        self._step = step
        self._undo: Callable[[], None] | None = None
        self._lock = threading.Lock()

    def follow(self) -> None:
        """Begin, if the program has imported PyTorch by now."""
        loader = getattr(sys.modules.get("torch.utils.data"), "DataLoader", None)
        with self._lock:
            if self._undo is None and loader is not None:
                self._undo = patch(loader, "__iter__", self._iterate)

    def close(self) -> None:
        with self._lock:
            undo, self._undo = self._undo, lambda: None
        if undo:
            undo()

    def _iterate(self, call: Callable[[Any], Any], loader: Any) -> Any:
        iterator, self.latest = call(loader), None
        with contextlib.suppress(Exception):  # a sampler is any object of the user's
            references = weakref.ref(loader), weakref.ref(iterator)
            self.latest = Iteration(shard_of(loader), self._step(), count_collectives(), *references)
        return iterator
