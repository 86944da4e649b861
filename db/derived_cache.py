"""Keeps what is costly to work out from runs, in the user's own folder.

It is not kept in the database: a reader that wrote there could damage a newer copy as that arrives.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .engine.location import Location


class DerivedCache:
    """JSON values by run id. Failing to keep them is no error."""

    def __init__(self, location: Location, name: str) -> None:
        self._path = location.state_folder / f"{name}.json"

    def read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self._path.read_bytes()))
        return {}

    def add(self, entries: Mapping[str, Any]) -> None:
        partial = self._path.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            if entries:
                partial.parent.mkdir(parents=True, exist_ok=True)
                partial.touch(0o600)
                partial.write_text(json.dumps(self.read() | dict(entries)))
                partial.replace(self._path)
