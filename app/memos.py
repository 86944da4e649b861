"""Keeps the results that were used last, within a bound."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memos:
    """Safe for threads. `size` gives a value's share of `capacity`."""

    def __init__(self, capacity: int, size: Callable[[Any], int] = lambda _: 1) -> None:
        self._room = capacity
        self._size = size
        self._held: OrderedDict[Hashable, tuple[object, Any]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object, compute: Callable[[], T]) -> T:
        """Keep one value for `key`, until its `version` changes or newer keys push it out."""
        with self._lock:
            held = self._held.get(key)
        value: T = held[1] if held and held[0] == version else compute()
        with self._lock:
            if replaced := self._held.pop(key, None):
                self._room += self._size(replaced[1])
            self._held[key] = (version, value)
            self._room -= self._size(value)
            while self._room < 0:
                self._room += self._size(self._held.popitem(last=False)[1][1])
        return value
