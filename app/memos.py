"""Keeps the results that were used last, within a bound."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memos:
    """Safe for threads. `size` gives a value's share of `capacity`."""

    def __init__(self, capacity: int, size: Callable[[Any], int] = lambda _: 1) -> None:
        self._room = capacity
        self._size = size
        self._held: OrderedDict[Hashable, tuple[object, Any, float]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object, compute: Callable[[], T], share: float | None = None) -> T:
        """Keep one value for `key`, until its `version` changes or newer keys push it out.

        With a `share`, an outdated value is kept until renewing it takes no more than that share of a core.
        """
        with self._lock:
            held = self._held.get(key)
        if not held or (held[0] != version and (share is None or time.monotonic() >= held[2])):
            began = time.thread_time()
            value = compute()
            held = (version, value, time.monotonic() + ((time.thread_time() - began) / share if share else 0))
        with self._lock:
            if replaced := self._held.pop(key, None):
                self._room += self._size(replaced[1])
            self._held[key] = held
            self._room -= self._size(held[1])
            while self._room < 0:
                self._room += self._size(self._held.popitem(last=False)[1][1])
        kept: T = held[1]
        return kept
