"""Appends to a journal. A plain `write` hands each entry to the kernel, so it outlives the process."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from ...core.descriptors import reserve_standard_streams
from ...core.log import warn
from .format import CLOSED, HELD, Header, pack_message, points_entry, segment_path

SEGMENT_BYTES = 32 * 2**20
MAX_UNWRITTEN_BYTES = 32 * 2**20
_MAX_LAYOUT_NAMES = 2**19  # in one segment, so that ever new combinations of names cannot fill the memory

# Names, stepping, the function that packs an entry, the entry's size, and the layout's number.
_Layout = tuple[tuple[str, ...], int, Callable[..., bytes], int, int]


class _Segment:
    """A file, continued in memory by whatever the disk has refused."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.path: Path | None = None
        self.descriptor = -1
        self.reader: BinaryIO | None = None  # stays open, so that deleting the file loses nothing
        self.unwritten = bytearray()

    def create(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        reserve_standard_streams()
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        descriptor = os.open(path, flags, 0o666)
        try:
            self.reader = path.open("rb", buffering=0)
        except OSError:
            os.close(descriptor)
            raise
        self.path, self.descriptor = path, descriptor

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0 and self.reader:
            os.close(descriptor)
            self.reader.close()
            self.reader = None


class JournalWriter:
    """No method raises for a full or missing disk. Entries then wait in memory, up to a limit.

    Appending needs `lock`, which the caller holds.
    """

    def __init__(self, folders: Sequence[Path], header: Header, lock: "threading.RLock") -> None:
        self.header = header
        self.folder = folders[0]
        self.dropped = 0
        self._folders = folders
        self._lock = lock
        self._lasting: dict[Hashable, bytes] = {"header": pack_message(header.as_message())}
        self._segments: list[_Segment] = []
        self._layouts: list[dict[tuple[str, ...], _Layout]] = []
        self._latest_layout: _Layout | None = None
        self._layout_count = self._layout_names = self._room = 0
        self._reported_dropped = 0
        self._holds: deque[int] = deque()  # the segment of each held entry that is not settled yet
        self._warned = self._ended = False
        self.begin_segment()

    def points(
        self, names: tuple[str, ...], stepping: int, step: int, time: float, values: Iterable[Any]
    ) -> None:
        """Each `log` comes through here, so the usual case calls nothing but `pack` and `write`."""
        if self._room <= 0:
            self.begin_segment()
        layout = self._latest_layout
        if layout is None or layout[0] != names or layout[1] != stepping:
            layout = self._layouts[stepping].get(names) or self._declare(names, stepping)
            if layout is None:
                self.dropped += len(names)
                return
            self._latest_layout = layout
        _, _, pack, size, number = layout
        entry, segment = pack(size, number, step, time, *values), self._segments[-1]
        if not segment.unwritten:
            try:
                if (written := os.write(segment.descriptor, entry)) < size:
                    segment.unwritten += entry[written:]
                self._room -= size
                return
            except OSError:
                pass  # `_append` meets the same error, and deals with it
        if not self._append(entry):
            self.dropped += len(names)

    def message(self, message: Mapping[str, Any], blob: bytes = b"", *, lasting: Hashable = None) -> None:
        """A `lasting` message is repeated in each later segment, until one with the same key replaces it.

        A key such as `("config", name)` is part of the key `"config"`, which replaces it too.
        """
        entry = pack_message(message, blob)
        if self._room <= 0:
            self.begin_segment()
        if lasting is None:
            self.dropped += not self._append(entry)
        elif self._forget_parts(lasting) or self._lasting.get(lasting) != entry:
            self._lasting[lasting] = entry
            self._append(entry, essential=lasting in ("ending", "rewind", "dropped"))

    def hold(self, append: Callable[[], object]) -> Callable[[], None]:
        """`append` adds a held entry. Its file is kept until the function that this returns is called."""
        number = self._segments[-1].number
        if not self._segments[-1].unwritten:  # in memory it would outlive nothing
            append()
        self._holds.append(number)
        return partial(self._holds.remove, number)

    def _forget_parts(self, lasting: Hashable) -> bool:
        if isinstance(lasting, tuple):
            return False
        parts = [key for key in self._lasting if isinstance(key, tuple) and key[0] == lasting]
        for key in parts:
            del self._lasting[key]
        return bool(parts)

    def begin_segment(self) -> None:
        segment = _Segment(self._segments[-1].number + 1 if self._segments else 0)
        preamble = b"".join(self._lasting.values())
        segment.unwritten += preamble
        self._write_out(segment)
        self._layouts, self._latest_layout = [{} for _ in range(2 * HELD)], None
        self._layout_count = self._layout_names = 0
        self._room = SEGMENT_BYTES
        self._segments.append(segment)

    def end(self) -> None:
        """No entry will follow."""
        self._ended = True

    def hand_over(self) -> None:
        """Give up on delivering, and say so: another process may then deliver and delete the files."""
        with self._lock:
            self._append(CLOSED, essential=True)

    def retry(self, *, final: bool = False) -> None:
        """Offer the disk what it refused, replace a file that was deleted, and report what was dropped."""
        if (path := self._segments[-1].path) and not self._ended and not os.path.exists(path):  # noqa: PTH110
            with self._lock:
                if not self._ended:
                    self.begin_segment()
        if self.dropped == self._reported_dropped and not any(s.unwritten for s in self._segments):
            return
        with self._lock:
            for segment in self._segments:
                self._write_out(segment)
            if self.dropped > self._reported_dropped and (final or self._has_room(0)):
                self._reported_dropped = self.dropped
                self.message({"type": "dropped", "count": self.dropped}, lasting="dropped")
            if len(self._segments) == 1 and self._segments[0].unwritten and not (final or self._ended):
                # The database may still work. Memory is only freed a whole segment at a time.
                self.begin_segment()

    def numbers(self) -> list[int]:
        return [segment.number for segment in self._segments]

    def read(self, number: int, offset: int, limit: int) -> bytes:
        segment = self._segments[number - self._segments[0].number]
        if not segment.unwritten:
            # No lock here: a SIGTERM handler may be waiting for this read while its thread holds it.
            return _read_file(segment, offset, limit)
        with self._lock:
            data = _read_file(segment, offset, limit)
            start = max(0, offset - (os.fstat(segment.descriptor).st_size if segment.reader else 0))
            return data + segment.unwritten[start : start + limit - len(data)]

    def release(self, before: int | None = None) -> None:
        """Delete the segments before that number, or all of them, once they are in the database."""
        before = None if before is None else min([before, *self._holds])
        for segment in [each for each in self._segments if before is None or each.number < before]:
            # A signal handler may have finished the run inside `points`.
            if segment is not self._segments[-1]:
                self._segments.remove(segment)
            segment.close()
            if segment.path:
                with suppress(OSError):
                    segment.path.unlink()

    def close_full_segments(self) -> None:
        """For a journal that others deliver: let go of the earlier files, and retry what the disk refused."""
        self._write_out(self._segments[0])
        if len(self._segments) > 1 and not self._segments[0].unwritten:
            self._segments.pop(0).close()

    def is_on_disk(self) -> bool:
        return not any(segment.unwritten for segment in self._segments)

    def close(self) -> None:
        """Close the files, and leave them for a later delivery."""
        for segment in self._segments:
            segment.close()

    def _declare(self, names: tuple[str, ...], stepping: int) -> _Layout | None:
        if self._layout_names > _MAX_LAYOUT_NAMES:
            self.begin_segment()
        self._layout_count += 1
        self._layout_names += len(names) + 8
        number = self._layout_count
        if not self._append(
            pack_message({"type": "layout", "number": number, "names": names, "stepping": int(stepping)})
        ):
            self._layout_names -= len(names) + 8
            return None
        entry = points_entry(len(names))
        layout = self._layouts[stepping][names] = (names, stepping, entry.pack, entry.size, number)
        return layout

    def _append(self, entry: bytes, essential: bool = False) -> bool:
        segment = self._segments[-1]
        if segment.unwritten:
            if not (essential or self._has_room(len(entry))):
                return False
            segment.unwritten += entry
        else:
            try:
                written = os.write(segment.descriptor, entry)
            except OSError as error:
                self._warn(error)
                written = 0
            if written < len(entry):
                segment.unwritten += entry[written:]
        self._room -= len(entry)
        return True

    def _has_room(self, size: int) -> bool:
        return sum(len(segment.unwritten) for segment in self._segments) + size < MAX_UNWRITTEN_BYTES

    def _write_out(self, segment: _Segment) -> None:
        try:
            if segment.path is None:
                self._create(segment)
            while segment.unwritten:
                del segment.unwritten[: os.write(segment.descriptor, segment.unwritten)]
        except OSError as error:
            self._warn(error)

    def _create(self, segment: _Segment) -> None:
        # Once a segment has found a folder, the rest follow it there.
        folders = [self.folder] if any(other.path for other in self._segments) else self._folders
        for folder in folders:
            try:
                segment.create(segment_path(folder, self.header.token, segment.number))
            except OSError:
                if folder == folders[-1]:
                    raise
            else:
                self.folder = folder
                return

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"the journal in {self.folder} cannot be written ({error.strerror or error}). Training goes "
                f"on. Values wait in memory, up to {MAX_UNWRITTEN_BYTES // 2**20} MB; any beyond that are "
                "dropped, and counted on the run."
            )


def _read_file(segment: _Segment, offset: int, limit: int) -> bytes:
    if segment.reader is None:
        return b""
    available = os.fstat(segment.descriptor).st_size - offset
    segment.reader.seek(offset)
    return segment.reader.read(max(0, min(limit, available)))
