"""The time of a point: seconds since 1970, by a clock that never jumps while a run is open."""

import time
from collections.abc import Callable
from functools import partial

# Unlike `monotonic`, Linux's boot clock goes on while a laptop sleeps.
_elapsed: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic
)
_offset = time.time() - _elapsed()


def now() -> float:
    return _offset + _elapsed()


def set_by_wall_clock() -> None:
    """Call this only while no run is open."""
    global _offset
    _offset = time.time() - _elapsed()
