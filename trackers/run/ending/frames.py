"""What Python's frames tell of where a program is, and of how it ended."""

import dis
import inspect
from collections.abc import Iterator
from types import FrameType


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The frames from `frame`, or else from the caller's, to the outermost."""
    frame = frame or inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def last_instruction(frame: FrameType) -> str:
    """That of a frame that has ended begins with "RETURN", unless an exception ended it."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]
