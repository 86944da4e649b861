"""Keeps the tracker's own failures away from the training."""

import logging
from types import TracebackType

from ...core.log import warn

_log = logging.getLogger("gradwatch")


class Warnings:
    """Says each thing once for a run."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def once(self, key: str, message: str) -> None:
        if key not in self._said:
            self._said.add(key)
            warn(message.removeprefix("gradwatch: "))

    def guard(self, doing: str) -> "Guard":
        return Guard(self, doing)


class Guard:
    """Turns an exception in its block into one warning. Ctrl-C and exits pass."""

    __slots__ = ("_doing", "_warnings")

    def __init__(self, warnings: Warnings, doing: str) -> None:
        self._warnings = warnings
        self._doing = doing

    def __enter__(self) -> None:
        return None

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        self._warnings.once(
            f"guard {self._doing}",
            f"{self._doing} failed ({type(error).__name__}: {error}). Training goes on.",
        )
        _log.debug("gradwatch: where it failed", exc_info=error)
        return True
