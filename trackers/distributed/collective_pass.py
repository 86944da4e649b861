"""One collective validation pass: every rank sends its tallies to rank 0, which answers with the result."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator

from ...core.errors import GradwatchError
from .job import Job
from .job_store import JobStore, StoreError

FINISHED = b"finished"

_DEFAULT_TIMEOUT = 60.0
# Rank 0 is often late for a good reason, such as a checkpoint. A rank that has begun the pass is not
# missing at all, only slow or given a larger shard.
_TIMEOUTS_FOR_RANK_ZERO = 5
_TIMEOUTS_ONCE_ENTERED = 30

_PAYLOAD, _FAILURE, _ALONE = b"p", b"f", b"a"


class RankError(GradwatchError, RuntimeError):
    """A collective validation cannot be completed, because a rank is missing or has failed."""


def rank_timeout() -> float:
    """Give the seconds for which a missing rank is awaited."""
    text = os.environ.get("GRADWATCH_RANK_TIMEOUT") or str(_DEFAULT_TIMEOUT)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"GRADWATCH_RANK_TIMEOUT must be a positive number of seconds, but is {text!r}.")


def poll_times() -> Iterator[float]:
    """Yield the seconds waited so far, without end, sleeping a little longer each time."""
    started, pause = time.monotonic(), 0.001
    while True:
        yield time.monotonic() - started
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)


class CollectivePass:
    """This rank's part in one pass. Making it tells the others that this rank has entered."""

    def __init__(self, store: JobStore, job: Job, scope: str, number: int, alone: Callable[[], bool]) -> None:
        self._store, self._job, self._scope, self._alone = store, job, scope, alone
        self._key = f"pass/{number}/{scope}"
        self._timeout = rank_timeout()
        with contextlib.suppress(StoreError):  # `combine` reports it
            store.put(self._entered(job.rank), b"1")

    def combine(
        self, payload: Callable[[], bytes], merge: Callable[[Iterator[bytes]], bytes]
    ) -> bytes | None:
        """Return, on every rank, what rank 0 makes of the other ranks' payloads, which it gets in rank order.

        Returns None when rank 0 found that it was the only rank to have started the run.
        """
        try:
            return (
                self._combine_on_rank_zero(merge) if self._job.rank == 0 else self._send_to_rank_zero(payload)
            )
        except StoreError as error:
            raise RankError(
                f"The {self._scope!r} pass lost contact with the other ranks ({error}). "
                'If only this rank validates, pass ranks="local" to validation().'
            ) from error

    def leave(self, reason: str) -> None:
        """Tell the others that this rank will send nothing, so that they need not wait."""
        with contextlib.suppress(StoreError):
            self._store.send(self._message(self._job.rank), _FAILURE + reason.encode(errors="replace"))

    @contextlib.contextmanager
    def leaving_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.leave(f"{type(error).__name__}: {error}")
            raise

    def _combine_on_rank_zero(self, merge: Callable[[Iterator[bytes]], bytes]) -> bytes | None:
        store, others = self._store, range(1, self._job.size)
        if self._alone():
            store.send(self._message(0), _ALONE)
            return None
        with self.leaving_on_error():
            result = merge(self._await(rank, self._timeout)[1:] for rank in others)
        store.send(self._message(0), _PAYLOAD + result)
        # This process may host the store, so it stays until all have read. Then the keys can go.
        for waited in poll_times():
            if store.count(f"{self._key}/read") == len(others):
                break
            if waited > self._timeout:
                return result
        for rank in range(self._job.size):
            store.discard(self._message(rank))
            store.remove(self._entered(rank))
        store.remove(f"{self._key}/read")
        return result

    def _send_to_rank_zero(self, payload: Callable[[], bytes]) -> bytes | None:
        with self.leaving_on_error():
            self._store.send(self._message(self._job.rank), _PAYLOAD + payload())
            answer = self._await(0, self._timeout * _TIMEOUTS_FOR_RANK_ZERO)
        if answer == _ALONE:
            return None
        with contextlib.suppress(StoreError):  # rank 0 may be gone the moment that it has this
            self._store.count(f"{self._key}/read", 1)
        return answer[1:]

    def _await(self, rank: int, timeout: float) -> bytes:
        store = self._store
        for waited in poll_times():
            finished = store.read(f"rank/{rank}") == FINISHED  # before the message, which precedes it
            message = store.receive(self._message(rank))
            if message is not None:
                break
            if finished:
                raise self._missing(f"rank {rank} finished the run without it")
            if waited > timeout and not store.has(self._entered(rank)):
                raise self._missing(f"rank {rank} did not begin it within {timeout:g} s")
            if waited > self._timeout * _TIMEOUTS_ONCE_ENTERED:
                raise self._missing(f"rank {rank} began it and was not done {waited:.0f} s after this rank")
        assert message is not None
        if message.startswith(_FAILURE):
            reason = message[1:].decode()
            raise RankError(f"The {self._scope!r} pass has no result, as rank {rank} left it: {reason}")
        return message

    def _missing(self, what: str) -> RankError:
        return RankError(
            f'The {self._scope!r} pass needs all {self._job.size} ranks (ranks="all"), but {what}. '
            'If only some ranks validate, pass ranks="local" to validation(); '
            "for a slow rank, raise GRADWATCH_RANK_TIMEOUT."
        )

    def _entered(self, rank: int) -> str:
        return f"{self._key}/entered/{rank}"

    def _message(self, rank: int) -> str:
        return f"{self._key}/from/{rank}"
