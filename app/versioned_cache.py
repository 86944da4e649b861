"""Caches computed values until the data that they came from changes."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from cachetools import LRUCache

T = TypeVar("T")


class _Entry(NamedTuple):
    version: object
    value: Any
    renew_after: float


class VersionedCache:
    """An LRU cache that threads may share. `size` says how much of the `capacity` a value takes."""

    def __init__(self, capacity: int, size: Callable[[Any], int] = lambda _: 1) -> None:
        self._entries: LRUCache[Hashable, _Entry] = LRUCache(capacity, lambda entry: size(entry.value))
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object, compute: Callable[[], T], share: float | None = None) -> T:
        """Return the value for `key`, and compute it again if its `version` has changed.

        With a `share`, an outdated value is kept long enough that renewing it takes that share of a core.
        """
        with self._lock:
            entry = self._entries.get(key)
        if not entry or (entry.version != version and (not share or time.monotonic() >= entry.renew_after)):
            began = time.thread_time()
            value = compute()
            pause = (time.thread_time() - began) / share if share else 0
            entry = _Entry(version, value, time.monotonic() + pause)
            with self._lock, suppress(ValueError):  # raised for a value that is larger than the whole cache
                self._entries[key] = entry
        return cast(T, entry.value)
