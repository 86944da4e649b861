"""A cached first look at folders of event files, for deciding which of them make one run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..events import hparams
from ..events.reader import EventReader
from .discovery import Kind, kind_of, list_folder

_GLIMPSE_BYTES = 2**15
_MOST_BYTES = 2**22  # that are read in search of the first scalar, past images and histograms


@dataclass
class Preview:
    """The beginning of a folder's event files."""

    tags: set[str] = field(default_factory=set)  # of scalars
    first_time: float | None = None  # of the first scalar
    config: dict[str, Any] = field(default_factory=dict)
    attachments: list[bytes] = field(default_factory=list)
    own: bool = False
    is_trial: bool = False  # a whole HParams session at one step, as `add_hparams` writes it
    has_data: bool = False


class Previews:
    """Looks at the disk itself, so that a folder is grouped the same way whichever path was imported."""

    def __init__(self) -> None:
        self._listing = cache(_listing)
        self.event_files: Callable[[Path], list[Path]] = cache(self._event_files)
        self.preview: Callable[[Path], Preview] = cache(self._preview)
        self.children: Callable[[Path], list[Path]] = cache(self._children)

    def _children(self, folder: Path) -> list[Path]:
        """The sub-folders that hold event files."""
        return [child for child in self.folders(folder) if self.event_files(child)]

    def folders(self, folder: Path) -> list[Path]:
        return self._listing(folder)[1]

    def _event_files(self, folder: Path) -> list[Path]:
        return [path for path in self._listing(folder)[0] if "tfevents" in path.name and _holds_events(path)]

    def _preview(self, folder: Path) -> Preview:
        preview = Preview()
        for path in self.event_files(folder):
            try:
                _look(path, preview)
            except OSError:
                continue  # reported when the file is read
            if preview.tags:
                break
        return preview


def _look(path: Path, preview: Preview) -> None:
    reader, steps = EventReader(path), set()
    for stretch in reader.read(_GLIMPSE_BYTES):
        preview.tags.update(stretch.points.names)
        preview.config |= stretch.config
        preview.attachments += stretch.attachments
        preview.has_data |= bool(stretch)
        steps.update(stretch.points.steps.tolist())
        if len(stretch.points) and preview.first_time is None:
            preview.first_time = float(stretch.points.times[0])
        if preview.tags or (preview.has_data and reader.position.offset > _MOST_BYTES):
            break
    preview.own |= reader.position.own
    preview.is_trial |= hparams.SESSION_END in reader.position.plugins and len(steps) <= 1


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    try:
        return list_folder(folder)
    except OSError:
        return [], []


def _holds_events(path: Path) -> bool:
    try:
        return kind_of(path) in (Kind.EVENTS, Kind.EMPTY)  # a writer's new file is empty until it flushes
    except OSError:
        return False
