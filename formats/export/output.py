"""Write an export's file whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path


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
