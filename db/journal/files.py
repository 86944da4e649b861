"""Journals as they lie on disk, for a process that did not write them."""

import os
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.log import warn
from .crash_report import CrashReport, read_crash_report
from .format import CLOSED, ENTRY, Header, crash_path, segment_path, unpack_message

_SEGMENT_NAME = re.compile(r"([0-9a-f-]+)\.(\d+)\.journal")


@dataclass(frozen=True)
class JournalFiles:
    folder: Path
    token: str
    segments: tuple[int, ...]

    def numbers(self) -> list[int]:
        return list(self.segments)

    def read(self, number: int, offset: int, limit: int) -> bytes:
        # Not suppressed: a segment that has just gone must not be mistaken for one read to its end.
        with segment_path(self.folder, self.token, number).open("rb") as file:
            file.seek(offset)
            return file.read(limit)

    def header(self) -> Header | None:
        """None while the writer has not got that far, or if the files cannot be read."""
        for number in self.segments:
            try:
                size = ENTRY.unpack(self.read(number, 0, ENTRY.size))[0]
                if len(data := self.read(number, 0, min(size, 2**26))) == size:
                    return Header.from_message(unpack_message(data, 0)[0])
            except (OSError, struct.error):
                continue
            except (ValueError, KeyError, TypeError) as error:
                path = segment_path(self.folder, self.token, number)
                warn(f"the journal {path} cannot be read, and is left alone: {error}.")
                return None
        return None

    def state(self) -> tuple[int, int, float]:
        """The last segment with its size and its time, which change whenever the journal does."""
        status = segment_path(self.folder, self.token, self.segments[-1]).stat()
        return self.segments[-1], status.st_size, status.st_mtime

    def is_closed(self) -> bool:
        """Whether the writer has said that it will add nothing."""
        with suppress(OSError):
            number, size, _ = self.state()
            return self.read(number, max(0, size - len(CLOSED)), len(CLOSED)) == CLOSED
        return False

    def crash_report(self) -> CrashReport:
        return read_crash_report(crash_path(self.folder, self.token))

    def delete(self) -> None:
        paths = [segment_path(self.folder, self.token, number) for number in self.segments]
        for path in (*paths, crash_path(self.folder, self.token)):
            with suppress(OSError):
                path.unlink()

    def delete_before(self, segment: int) -> None:
        """Delete the segments of a live writer that have been folded."""
        for number in self.segments:
            if number < segment:
                with suppress(OSError):
                    segment_path(self.folder, self.token, number).unlink()


def find_journals(folders: Iterable[Path], prefix: str = "") -> list[JournalFiles]:
    """The journals in these folders whose tokens begin with `prefix`."""
    found: dict[tuple[str, Path], list[int]] = {}
    for folder in folders:
        with suppress(OSError):
            for name in os.listdir(folder):  # noqa: PTH208
                if name.startswith(prefix) and (match := _SEGMENT_NAME.fullmatch(name)):
                    found.setdefault((match[1], folder), []).append(int(match[2]))
    return [
        JournalFiles(folder, token, tuple(sorted(found[token, folder]))) for token, folder in sorted(found)
    ]
