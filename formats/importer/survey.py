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
_PATIENCE_BYTES = 2**22  # of images or histograms, before the first scalar


@dataclass
class Glimpse:
    """The beginning of a folder's event files."""

    tags: set[str] = field(default_factory=set)  # of scalars
    first_time: float | None = None  # of the first scalar
    config: dict[str, Any] = field(default_factory=dict)
    attachments: list[bytes] = field(default_factory=list)
    own: bool = False
    is_trial: bool = False  # a whole HParams session at one step, as `add_hparams` writes it
    has_data: bool = False


class Survey:
    """Looks at the disk itself, so that a folder is grouped the same way whichever path was imported."""

    def __init__(self) -> None:
        self._listing = cache(_listing)
        self.event_files: Callable[[Path], list[Path]] = cache(self._event_files)
        self.glimpse: Callable[[Path], Glimpse] = cache(self._glimpse)
        self.children: Callable[[Path], list[Path]] = cache(self._children)

    def _children(self, folder: Path) -> list[Path]:
        """The sub-folders that hold event files."""
        return [child for child in self.folders(folder) if self.event_files(child)]

    def folders(self, folder: Path) -> list[Path]:
        return self._listing(folder)[1]

    def _event_files(self, folder: Path) -> list[Path]:
        return [path for path in self._listing(folder)[0] if "tfevents" in path.name and _holds_events(path)]

    def _glimpse(self, folder: Path) -> Glimpse:
        glimpse = Glimpse()
        for path in self.event_files(folder):
            try:
                _look(path, glimpse)
            except OSError:
                continue  # reported when the file is read
            if glimpse.tags:
                break
        return glimpse


def _look(path: Path, glimpse: Glimpse) -> None:
    reader, steps = EventReader(path), set()
    for stretch in reader.read(_GLIMPSE_BYTES):
        glimpse.tags.update(stretch.points.names)
        glimpse.config |= stretch.config
        glimpse.attachments += stretch.attachments
        glimpse.has_data |= bool(stretch)
        steps.update(stretch.points.steps.tolist())
        if len(stretch.points) and glimpse.first_time is None:
            glimpse.first_time = float(stretch.points.times[0])
        if glimpse.tags or (glimpse.has_data and reader.position.offset > _PATIENCE_BYTES):
            break
    glimpse.own |= reader.position.own
    glimpse.is_trial |= hparams.SESSION_END in reader.position.plugins and len(steps) <= 1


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
