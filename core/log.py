"""Warnings on the `gradwatch` logger."""

import logging
from contextlib import suppress

_log = logging.getLogger("gradwatch")


def warn(message: str, level: int = logging.WARNING) -> None:
    """Say one line. It is dropped if the program has closed `sys.stderr`, where `logging` would raise."""
    with suppress(ValueError):
        _log.log(level, "gradwatch: %s", message)
