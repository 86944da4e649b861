"""The formats that runs can be exported in."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from . import csv_file, event_folder, json_file
from .snapshot import Snapshot

EXPORTERS: Mapping[str, Callable[[Iterable[Snapshot], Path], None]] = {
    "tensorboard": event_folder.write,
    "csv": csv_file.write,
    "json": json_file.write,
}
