"""Messages between ranks, through the key-value store that PyTorch sets up a process group with.

It is no process group, so a message here cannot be mistaken for, reorder or stall a collective of the
training. No call blocks on a peer: waiting is done by asking again.
"""

import os
import sys
import threading
from datetime import timedelta
from typing import Any

from .torch_internals import default_store

_PIECE = 4 << 20  # a TCPStore refuses values over 8 MiB
_CONNECT_TIMEOUT = timedelta(seconds=20)


class StoreError(Exception):
    """The store is gone, usually because the process that hosted it has ended."""


class JobStore:
    """The keys of one run. `put` and `read` are for a few bytes; `send` and `receive` take any size."""

    def __init__(self, prefix: str) -> None:
        self._root = self._prefix = prefix
        self._try: int | None = None
        self._lock = threading.Lock()
        self._client: Any = None
        self._lost = False

    def reachable(self) -> bool:
        """Say whether the store can be used just now."""
        return self._torch_store() is not None

    def join_latest_try(self, rank: int) -> bool:
        """Move to the keys of the job's present try, and say whether those are other keys than before.

        torchrun's store outlives a restart, which the machines of a job count differently. So each rank takes
        its place in the latest try, and a place that is taken already shows that a new try has begun.
        """
        if not _launcher_hosts_store():
            return False
        key, before = f"{self._root}try", self._try
        while (latest := int(self._call("add", key, 0))) != self._try:
            if self._call("add", f"{self._root}{latest}/place/{rank}", 1) == 1:
                self._try, self._prefix = latest, f"{self._root}{latest}/"
            else:
                self._call("compare_set", key, str(latest), str(latest + 1))
        return self._try != before

    def put(self, key: str, value: bytes) -> None:
        self._call("set", self._prefix + key, value)

    def has(self, key: str) -> bool:
        return bool(self._call("check", [self._prefix + key]))

    def read(self, key: str) -> bytes | None:
        return bytes(self._call("get", self._prefix + key)) if self.has(key) else None

    def count(self, key: str, amount: int = 0) -> int:
        """Add to a counter that starts at 0, and return its value."""
        return int(self._call("add", self._prefix + key, amount))

    def remove(self, key: str) -> None:
        self._call("delete_key", self._prefix + key)

    def send(self, key: str, value: bytes) -> None:
        starts = range(0, len(value), _PIECE)
        for number, start in enumerate(starts):
            self.put(f"{key}/{number}", value[start : start + _PIECE])
        self.put(key, b"%d" % len(starts))  # last, so that a reader never finds half a message

    def receive(self, key: str) -> bytes | None:
        pieces = self.read(key)
        if pieces is None:
            return None
        return b"".join(self.read(f"{key}/{number}") or b"" for number in range(int(pieces)))

    def discard(self, key: str) -> None:
        """Remove what `send` left."""
        for number in range(int(self.read(key) or 0)):
            self.remove(f"{key}/{number}")
        self.remove(key)

    def close(self) -> None:
        self._lost, self._client = True, None

    def _call(self, method: str, *arguments: Any) -> Any:
        store = self._torch_store()
        if store is None:
            raise StoreError("the process group has been shut down")
        try:
            return getattr(store, method)(*arguments)
        except RuntimeError as error:
            self.close()  # each further attempt would print a C++ stack trace
            raise StoreError(str(error).partition("\n")[0]) from error

    def _torch_store(self) -> Any:
        distributed = sys.modules.get("torch.distributed")
        # The last name tells a module that another thread is still importing, or a build without it.
        if self._lost or distributed is None or not hasattr(distributed, "is_initialized"):
            return None
        if _launcher_hosts_store():
            return self._connect(distributed)
        # Never kept: a reference would hold the server, and its stale keys, past destroy_process_group.
        return default_store()

    def _connect(self, distributed: Any) -> Any:
        with self._lock:
            if self._client is None and not self._lost:
                host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
                try:
                    self._client = distributed.TCPStore(host, port, is_master=False, timeout=_CONNECT_TIMEOUT)
                except RuntimeError:
                    self._lost = True
            return self._client


def _launcher_hosts_store() -> bool:
    """torchrun's own store is up before the process group is made, and outlives it."""
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
