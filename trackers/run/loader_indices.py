"""Learns which examples a PyTorch `DataLoader` puts in each batch, by listening to its sampler.

The sampler runs in the training process, also when workers load the examples. It is asked for exactly what
it would have been asked, so the order of the data and the random generators are as they would have been.
"""

import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from ..recording.patches import patch, replaced

_MOST_AHEAD = 4096  # batches that workers may have been asked for


class _Listener:
    """Stands for a sampler. A loader with persistent workers keeps it for all its epochs."""

    def __init__(self, sampler: Any) -> None:
        self.sampler_heard = sampler
        self.unread: deque[Any] = deque()

    def __iter__(self) -> Iterator[Any]:
        unread = self.unread = deque(maxlen=_MOST_AHEAD)

        def note(indices: Any) -> Any:
            # A sampler may reuse its list.
            unread.append(indices.copy() if type(indices) is list else indices)
            return indices

        return map(note, self.sampler_heard)

    def __len__(self) -> int:
        return len(self.sampler_heard)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "sampler_heard"), name)


_listeners: weakref.WeakKeyDictionary[Any, _Listener] = weakref.WeakKeyDictionary()


def listening(source: Any) -> AbstractContextManager[None]:
    """Start reading `source` within this block. It is left alone unless it is a map-style loader."""
    with suppress(Exception):  # a source is any object of the user's
        if (loader := _loader_of(source)) is not None:
            name = "sampler" if loader.batch_sampler is None else "batch_sampler"
            sampler, listener = getattr(loader, name), _listeners.get(loader)
            if sampler is not listener:
                if listener is None or listener.sampler_heard is not sampler:
                    listener = _listeners[loader] = _Listener(sampler)
                return replaced(loader, name, listener)
    return nullcontext()


def unread_indices(source: Any) -> deque[Any]:
    """Of the reading that began last: the indices of each batch in order, for the caller to take."""
    with suppress(Exception):
        return _listeners[_loader_of(source)].unread
    return deque()


def listen_to_every_loader() -> Callable[[], None]:
    """For a trainer, which starts its loaders itself. Returns the function that ends it."""
    return patch(sys.modules["torch.utils.data"].DataLoader, "__iter__", _start)


def _start(start: Callable[[Any], Any], loader: Any) -> Any:
    with listening(loader):
        return start(loader)


def _loader_of(source: Any) -> Any:
    """The loader whose batches `source` yields, all of them and in the sampler's order."""
    data = sys.modules.get("torch.utils.data")
    if type(source).__module__.partition(".")[0] == "tqdm":
        source = source.iterable
    if type(source).__name__ == "DataLoaderShard" and not source.skip_batches:  # Accelerate's
        source = source.base_dataloader
    is_plain = data is not None and type(source).__iter__ is data.DataLoader.__iter__
    if not (data and is_plain) or isinstance(source.dataset, data.IterableDataset):
        return None
    return source if getattr(source, "in_order", True) or not source.num_workers else None
