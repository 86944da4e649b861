"""Keeps the user's own source files, and the versions of the installed packages, with a run."""

import json
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from ...core.limits import MAX_CODE_BYTES, MAX_SOURCE_BYTES, MAX_SOURCE_FILES
from ...core.own_files import OwnFiles
from ...core.secrets import mask_source, secrets_of_process
from ...db.model import Stepping
from ..recording import clock
from ..recording.recorder import Recorder

_POLL_SECONDS = 10.0
_LONGEST_WAIT = 3.0

Send = Callable[[Mapping[str, Any], bytes], object]  # appends a message to a journal


def keep_code(recorder: Recorder) -> None:
    """Files are read in the background as soon as they are seen, since the user may soon edit them."""

    def send(message: Mapping[str, Any], blob: bytes) -> None:
        with recorder.writer.lock:
            recorder.writer.message(message, blob)

    keeper = CodeKeeper(send, lambda text: recorder.warnings.once("code", text))
    own, lock = OwnFiles(), threading.RLock()

    def look() -> None:
        if not lock.acquire(timeout=_LONGEST_WAIT):  # the background may be reading from a disk that hangs
            return
        try:
            with recorder.warnings.guard("keeping the source files"):
                keeper.keep_packages()
                if recorder.keeps_source:
                    keeper.keep_files(own.new(), recorder.secrets)
        finally:
            lock.release()

    recorder.life.every(_POLL_SECONDS, look)
    recorder.life.on_flush(look)


class CodeKeeper:
    """Writes the records of one attempt."""

    def __init__(self, send: Send, warn: Callable[[str], object]) -> None:
        self._send = send
        self._warn = warn
        self._files = self._bytes = 0
        self._has_packages = False

    def keep_packages(self) -> None:
        if not self._has_packages:
            self._has_packages = True
            self._record("packages", "packages", json.dumps(installed_packages(), sort_keys=True))

    def keep_files(self, files: Mapping[str, str], secrets: Iterable[str]) -> None:
        """`files` gives each one's place on the disk by its relative path."""
        known = frozenset({*secrets, *secrets_of_process()} if files else ())
        for path, place in files.items():
            with suppress(OSError, SyntaxError, ValueError), Path(place).open("rb") as file:
                content = file.read(MAX_SOURCE_BYTES + 1)
                if self._has_room(path, len(content)):
                    self._record("source", path, _masked(content, known))

    def _has_room(self, path: str, size: int) -> bool:
        if size > MAX_SOURCE_BYTES or self._files == MAX_SOURCE_FILES or self._bytes + size > MAX_CODE_BYTES:
            self._warn(
                f"{path} is not kept with the run, which keeps {MAX_SOURCE_FILES:,} source files of up to "
                f"{MAX_SOURCE_BYTES >> 20} MB each, and {MAX_CODE_BYTES >> 20} MB in all."
            )
            return False
        self._files, self._bytes = self._files + 1, self._bytes + size
        return True

    def _record(self, kind: str, path: str, text: str) -> None:
        where = {"step": 0, "time": clock.now(), "stepping": int(Stepping.SAMPLED)}
        message = {"type": "record", "kind": kind, "name": kind, "data": {"path": path}, **where}
        self._send(message, zlib.compress(text.encode(errors="replace")))


@lru_cache(maxsize=MAX_SOURCE_FILES)  # a sweep's runs all have the same files, and masking them is slow
def _masked(content: bytes, secrets: frozenset[str]) -> str:
    return mask_source(decode_source(content), secrets)


def installed_packages() -> dict[str, str]:
    """By distribution name. `importlib.metadata` would parse each whole description, which is slow."""
    found: dict[str, str] = {}
    for folder in list(sys.path):
        with suppress(OSError, TypeError, ValueError):
            place = Path(folder).absolute()
            found = _packages_in(place, place.stat().st_mtime_ns) | found  # the first on the path counts
    return found


@lru_cache
def _packages_in(folder: Path, changed: int) -> dict[str, str]:
    """Installing or removing a package changes the folder's time, so a sweep's runs can share one reading."""
    found: dict[str, str] = {}
    for name in os.listdir(folder):  # noqa: PTH208
        if name.endswith((".dist-info", ".egg-info")):
            found = _name_and_version(folder / name) | found
    return found


def _name_and_version(entry: Path) -> dict[str, str]:
    for path in (entry / "METADATA", entry / "PKG-INFO", entry):
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as lines:
            fields: dict[str, str] = {}
            for key, _, value in (line.partition(":") for line in lines):
                fields.setdefault(key, value.strip())
                if "Name" in fields and "Version" in fields:
                    return {fields["Name"]: fields["Version"]}
    return {}
