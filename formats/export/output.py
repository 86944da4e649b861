"""Write an export's file whole or not at all."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

# How each kind of export begins, and the start of its lines that give a run's id.
_RUN_LINES = {
    b'{"format":"gradwatch"': re.compile(rb'\{"id":"(\w+)"'),
    b"run_id,run,series,": re.compile(rb"([0-9a-f]{12}),"),
}


def runs_in(out: Path) -> set[str]:
    """The ids of the runs in an earlier export. Any other file has none."""
    if not out.is_file():
        return set()
    with out.open("rb") as file:
        first = file.readline(100)
        lines = [pattern for start, pattern in _RUN_LINES.items() if first.startswith(start)]
        return {found[1].decode() for pattern in lines for line in file if (found := pattern.match(line))}


def write_text(out: Path, pieces: Iterable[str]) -> None:
    is_stream = out.exists() and not out.is_file()  # a pipe, or /dev/stdout
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out if is_stream or out.is_symlink() else out.with_name(f".{out.name[:100]}.{os.getpid()}")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.writelines(pieces)
        if partial != out:
            partial.replace(out)
    finally:
        if partial != out:
            partial.unlink(missing_ok=True)
