"""Measures spans of time as the device lives them.

The host only queues an accelerator's work. Its own clock sees a step as short, and whichever call happens to
wait for the queue, such as a loader's copy, as long. A `Moment` therefore stands for the time at which the
device has finished all that was queued before it. With no device, or an idle one, that is the host's time.
"""

import sys
from typing import Any, NamedTuple

from .awaited import JaxValues
from .cuda_graphs import capturing

_SEARCH_EVERY = 0.25  # seconds


class Moment(NamedTuple):
    host: float
    event: Any = None  # a CUDA event, queued at that time
    values: JaxValues | None = None  # the last that were logged before it, if they were not finished yet


class DeviceTime:
    """Never waits, and never initializes CUDA or a card that the program does not use."""

    def __init__(self) -> None:
        self.latest_values: JaxValues | None = None
        self._card: int | None = None
        self._next_search = 0.0

    @property
    def is_ahead(self) -> bool:
        """Whether the host may be ahead of a device."""
        return self._card is not None or self.latest_values is not None

    def past(self, host: float, values: JaxValues | None) -> Moment | None:
        """A moment for which no event was queued, if it can do without one."""
        return Moment(host, None, values) if self._card is None else None

    def moment(self, now: float) -> Moment:
        values = self.latest_values
        if values is not None and values.ready():
            values = self.latest_values = None
        if self._card is None and now < self._next_search:
            return Moment(now, None, values)
        try:
            return Moment(now, self._event(now), values)
        except Exception:  # noqa: BLE001  # the card has failed, which the program's own next call will say
            self._card, self._next_search = None, float("inf")
            return Moment(now, None, values)

    def between(self, start: Moment, end: Moment) -> float | None:
        """The seconds from one moment to a later one, or None while the device has not reached that."""
        if start.event is not None and end.event is not None:
            try:
                if capturing() or not (end.event.query() and start.event.query()):
                    return None
                return max(float(start.event.elapsed_time(end.event)) / 1000, 0.0)
            except RuntimeError:  # as above
                return end.host - start.host
        if end.values is not None and not end.values.ready():
            return None
        return max(_finished(end) - _finished(start), 0.0)

    def _event(self, now: float) -> Any:
        cuda: Any = sys.modules.get("torch.cuda")  # of which another thread may have imported only a part
        if self._card is None:
            self._next_search = now + _SEARCH_EVERY
            self._card = _card_in_use(cuda) if getattr(cuda, "is_initialized", bool)() else None
        if self._card is None or capturing():
            return None
        event = cuda.Event(enable_timing=True)
        event.record(cuda.current_stream(self._card))
        return event


def _card_in_use(cuda: Any) -> int | None:
    """The card that holds the most tensors. The current one may be another, as after `to("cuda:1")`."""
    try:
        held = {card: cuda.memory_allocated(card) for card in range(cuda.device_count())}
    except RuntimeError:  # a pluggable allocator keeps no statistics
        return None
    return max(held, key=held.__getitem__) if any(held.values()) else None


def _finished(moment: Moment) -> float:
    return moment.host if moment.values is None else max(moment.host, moment.values.finished_at)
