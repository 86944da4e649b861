"""Write one event file."""

import itertools
import os
import socket
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from ...db.model import Points, Record
from . import hparams, summaries
from .framing import frame

OWN_WRITER = "gradwatch"
OWN_PLUGIN = "gradwatch"
_TIME = struct.Struct("<Bd")
_TIME_KEY, _STEP_KEY = 0x09, b"\x10"  # of `Event.wall_time` and `Event.step`
_SLICE = 65_536  # points encoded at a time


class EventWriter:
    """A new event file in `folder`, named so that it sorts after those already there."""

    def __init__(self, folder: Path, started: float | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = _next_name(folder)
        self._file = self.path.open("xb")
        self._prefixes: dict[str, bytes] = {}
        header = Event(wall_time=started or time.time(), file_version="brain.Event:2")
        header.source_metadata.writer = OWN_WRITER
        self._write(header)

    def write_points(self, points: Points) -> None:
        """Write scalars as `simple_value`, the float32 encoding that every reader knows."""
        prefixes = [self._prefix(name) for name in points.names]
        for start in range(0, len(points), _SLICE):
            part = slice(start, start + _SLICE)
            with np.errstate(over="ignore", invalid="ignore"):  # past float32's range is infinity
                values = points.values[part].astype("<f4").view("V4").tolist()
            steps = points.steps[part].tolist()
            encoded = {step: _STEP_KEY + _varint(step) for step in set(steps)}
            rows = zip(points.times[part].tolist(), steps, points.series[part].tolist(), values, strict=True)
            self._file.writelines(
                frame(_TIME.pack(_TIME_KEY, moment) + encoded[step] + prefixes[series] + value)
                for moment, step, series, value in rows
            )

    def write_record(self, record: Record) -> bool:
        """Write a histogram, an image or text. Return False for any other kind."""
        value = summaries.value_of(record)
        if value is not None:
            self._write_value(value, record.step, record.time)
        return value is not None

    def write_config(self, config: Mapping[str, Any], moment: float) -> None:
        self._write_value(hparams.value_of(config), 0, moment)

    def write_attachment(self, content: bytes, moment: float) -> None:
        """Carry data that TensorBoard has no place for, under a plugin that it does not know."""
        value = Summary.Value(tag=f"_{OWN_PLUGIN}_")
        value.metadata.plugin_data.plugin_name = OWN_PLUGIN
        value.metadata.plugin_data.content = content
        self._write_value(value, 0, moment)

    def write_restart(self, step: int) -> None:
        """Have readers drop what came before, from `step` on."""
        event = Event(wall_time=time.time(), step=step, session_log=SessionLog(status=SessionLog.START))
        for _ in range(2):  # TensorBoard takes the first one in a folder for the run's start, and ignores it
            self._write(event)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _write_value(self, value: Any, step: int, moment: float) -> None:
        self._write(Event(wall_time=moment, step=step, summary=Summary(value=[value])))

    def _write(self, event: Any) -> None:
        self._file.write(frame(event.SerializeToString()))

    def _prefix(self, name: str) -> bytes:
        """A scalar's summary up to its last four bytes, which are the value."""
        if name not in self._prefixes:
            value = Summary.Value(tag=name.encode(errors="replace").decode(), simple_value=0)
            self._prefixes[name] = Event(summary=Summary(value=[value])).SerializeToString()[:-4]
        return self._prefixes[name]


def _next_name(folder: Path) -> Path:
    last = max((path.name for path in folder.glob("events.out.tfevents.[0-9]*")), default="")
    stamp = last.split(".")[3] if last else ""
    first = max(int(time.time()), int(stamp) + 1 if stamp.isdecimal() else 0)
    names = (f"events.out.tfevents.{n}.{socket.gethostname()}.{os.getpid()}" for n in itertools.count(first))
    return next(folder / name for name in names if not (folder / name).exists())


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)
